// Changes one token of a run, and continues from there as a branch.
import { chosenText } from "../../../runs/viewer/candidates.js";
import { setText } from "../../../runs/viewer/dom.js";
import { config, find } from "./host.js";

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

export class Steering {
  // `start(run, request)` asks for a branch of that run.
  constructor(start) {
    this.start = start;
    find("steering").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#pinTyped(find("own-token").value);
    });
    find("reopen").addEventListener("click", () => {
      this.#branch({ step: this.count, reopen: [this.position] });
    });
    find("ban").addEventListener("click", () => this.#ban());
  }

  // `token` is {run, state, position}, or null if it cannot be changed.
  show(token) {
    find("steering").hidden = !token;
    if (!token) return;
    const { run, state, position } = token;
    const cell = state.cells[position];
    const isAnother = run !== this.run || position !== this.position || cell.step !== this.written;
    Object.assign(this, { run, position, count: state.count, written: cell.step });
    this.text = cell.text ?? (cell.prediction ? chosenText(cell.prediction) : " ");
    const texts = state.cells.map((one, at) => (at === position ? this.text : one.text));
    this.word = wordAt(texts, position);

    const [before, here] = find("from").options;
    before.disabled = before.hidden = cell.step < 0;
    setText(before, `before step ${cell.step + 1}, and redo the rest`);
    setText(here, `after step ${state.count}, and keep the rest`);
    // At the end of a run nothing is left to write, so the default goes back to the token's step.
    const over = state.count === run.steps.length && run.data.result;
    if (isAnother || before.disabled)
      find("from").value = over && !before.disabled ? "before" : "here";
    find("reopen").disabled = cell.text === null;
    find("ban").disabled = !this.word;
    find("ban").title = this.word ? `Keep the word “${this.word}” out of the answer` : "";
  }

  get #step() {
    return find("from").value === "before" ? this.written : this.count;
  }

  // `pin` is a text or a token's id.
  pin(pin) {
    this.#branch({ step: this.#step, pins: { [this.position]: pin } });
  }

  // A word's token holds the space before it, which nobody would think to type.
  #pinTyped(text) {
    if (!text) return find("own-token").focus();
    this.pin(this.text.startsWith(" ") && /^[\p{L}\p{N}]/u.test(text) ? ` ${text}` : text);
    find("own-token").select();
  }

  #ban() {
    const ban = [...this.run.data.settings.ban, this.word];
    this.#branch({ step: this.#step, settings: { ban } });
  }

  #branch(changes) {
    this.start(this.run, { do: "branch", run: slimmed(this.run), ...changes });
  }

  // Lets an answer that was cut off go on, to twice its length.
  continue(run) {
    const max_length = Math.min(config.limits.length, Math.max(2 * lengthOf(run), 16));
    this.start(run, { do: "branch", run: slimmed(run), settings: { max_length } });
  }
}

const lengthOf = (run) =>
  run.steps.findLast((step) => step.length)?.length ?? run.data.pieces.length;

export function canContinue(run) {
  const { result, infill, settings } = run.data;
  const isFreeText = ["regex", "json_schema", "one_of"].every((name) => settings[name] === null);
  const hasRoom = result?.finish_reason === "length" && lengthOf(run) < config.limits.length;
  return infill === null && isFreeText && (hasRoom || result?.finish_reason === "time");
}

// The whole word that the token at that position is, or is a part of.
function wordAt(texts, position) {
  const pieces = texts.map((text) => text ?? "\n");
  const inside = pieces[position].search(/[\p{L}\p{N}]/u);
  if (inside < 0) return null;
  const offset = pieces.slice(0, position).join("").length + inside;
  return segmenter.segment(pieces.join("")).containing(offset).segment;
}

// The run without its predictions, which are most of its size. A step of an older trace has no
// `progress`, and then the server needs those that were written.
function slimmed({ data }) {
  const steps = data.steps.map((step) => {
    const written = new Set([...step.committed, ...step.edited]);
    const predictions = step.predictions
      .filter((one) => !step.progress && written.has(one.position))
      .map((one) => ({ ...one, candidates: one.candidates.filter(([id]) => id === one.token_id) }));
    return { ...step, predictions };
  });
  return { ...data, steps, parent: null };
}
