// Edit: rewrite words, proofread, and fill holes, all in place.
import { setText } from "../../../runs/viewer/dom.js";
import { counted } from "../../../runs/viewer/words.js";
import { asMessages } from "./chat.js";
import { fromCharacters, toCharacters } from "./draft.js";
import { Editor } from "./editor.js";
import { config, find } from "./host.js";
import { settingEntries } from "./summary.js";
import { Tab } from "./tab.js";

const KEPT_CHANGES = 30; // through a reload
const CHANGED_MEANWHILE =
  "You changed those words while the model worked, so they were left alone.";
const NEEDS_CONTEXT = "This model cannot see the text to the right of a word.";
const START = config.seesAhead
  ? "Select words and press Rewrite, or press Proofread."
  : `${NEEDS_CONTEXT} It can only fill a hole at the end.`;

export class EditTab extends Tab {
  emptyText = "The steps of a rewrite or a fill appear here.";
  editor = new Editor(() => this.#changed());
  #sentText = "";
  #resolvedFor = null; // the text that the panel of settings was last told of
  #onResult = null; // for the request that is under way

  constructor(page) {
    super(page);
    const { editor } = this;
    const actions = {
      rewrite: () => this.rewrite(),
      proofread: () => this.proofread(),
      hole: () => editor.insertHole(),
      fill: () => this.generate(),
      next: () => editor.openNext(),
      undo: () => editor.travel("undo"),
      again: () => editor.travel("redo"),
      "edit-stop": () => page.stop(),
    };
    for (const [id, action] of Object.entries(actions)) {
      find(id).addEventListener("click", action);
      // The selection stays in view.
      find(id).addEventListener("mousedown", (event) => event.preventDefault());
    }
    for (const id of config.seesAhead ? [] : ["rewrite", "proofread"]) {
      Object.assign(find(id), { disabled: true, title: NEEDS_CONTEXT });
    }
  }

  get examples() {
    return config.edits.map(({ title, text, action, words }) => {
      const run = () => {
        this.editor.setText(text);
        if (words)
          this.editor.select({
            start: text.indexOf(words),
            end: text.indexOf(words) + words.length,
          });
        this[action]();
      };
      return { title, run };
    });
  }

  get summary() {
    return settingEntries(this.page.controls);
  }

  get infill() {
    const { text, holes } = this.editor.draft;
    return holes.length ? text : "It [MASK*12]";
  }

  // Fills the holes.
  generate() {
    const { draft } = this.editor;
    const { holes, text } = draft;
    if (!holes.length)
      return this.#say("There is no hole yet. Place the cursor, and press Insert hole.", true);
    this.#start(
      "Filling the holes…",
      { do: "generate", infill: text },
      holes,
      ({ holes: fills }) => {
        const open = holes.filter((hole) => draft.nowAt(hole));
        if (open.length) draft.checkpoint();
        for (const hole of open) this.#write(draft.nowAt(hole), fills[holes.indexOf(hole)]);
        if (open.length < holes.length) return CHANGED_MEANWHILE;
        const more = fills.some((fill) => fill.alternatives.length);
        return `Filled ${counted(holes.length, "hole")}.${more ? " Click the new words for other fills." : ""}`;
      },
    );
  }

  #write({ start, end }, { text, alternatives }) {
    const { draft } = this.editor;
    const space = !text && draft.text[start - 1] === " " ? 1 : 0; // an empty fill takes it along
    const placed = draft.replace({ start: start - space, end }, text);
    const options = alternatives.map((one) => one.text);
    if (text) draft.marks = [...draft.marks, { ...placed, kind: "written", options }];
  }

  rewrite() {
    const { draft, selectedWords: range } = this.editor;
    if (!range) return this.#say("Select the words to rewrite first.", true);
    const { text } = draft;
    const [start, end] = [range.start, range.end].map((offset) => toCharacters(text, offset));
    this.#start(
      "Looking for other words…",
      { do: "rewrite", text, start, end },
      [range],
      ({ versions }) => {
        const now = draft.nowAt(range);
        if (!now) return CHANGED_MEANWHILE;
        if (!versions.length)
          return "The model found no other words. Try a longer selection, or a temperature.";
        const after = text.length - range.end;
        const options = versions.map((one) => one.text.slice(range.start, one.text.length - after));
        const apart = draft.marks.filter((one) => one.end <= now.start || one.start >= now.end);
        draft.marks = [...apart, { ...now, kind: "offer", options }];
        return `${counted(options.length, "alternative")}. Choose one, or dismiss them.`;
      },
    );
  }

  proofread() {
    const { draft } = this.editor;
    const { text } = draft;
    if (!text.trim()) return this.#say("Type or paste a text first.", true);
    if (draft.holes.length)
      return this.#say("Fill or delete the holes before you proofread.", true);
    this.#start("Proofreading…", { do: "proofread", text }, [], ({ suggestions }) => {
      const doubts = suggestions.map((one) => {
        const [start, end] = [one.start, one.end].map((count) => fromCharacters(text, count));
        return draft.nowAt({ kind: "doubt", start, end, options: one.replacements });
      });
      draft.marks = doubts.filter(Boolean);
      if (!draft.marks.length)
        return doubts.length ? CHANGED_MEANWHILE : "The model doubts no word here.";
      return `${counted(draft.marks.length, "word")} worth a look. Click one, or press Next.`;
    });
  }

  // `onResult` changes the draft, and gives a sentence on what happened.
  #start(status, asked, working, onResult) {
    const { page, editor } = this;
    const instruction = config.chats ? find("instruction").value : "";
    const turns = instruction.trim() ? [{ role: "user", content: instruction }] : [];
    const messages = turns.length ? asMessages(turns, page.system) : null;
    page.start(this, { ...asked, messages, sides: [page.controls.sent] }, asked.do !== "proofread");
    this.#sentText = editor.draft.remember();
    this.#onResult = onResult;
    editor.working = working;
    editor.menu.close();
    editor.draw();
    this.#say(status);
  }

  take({ kind, error, result }) {
    if (error) this.#finish(error, true);
    if (kind !== "edits") return;
    const { draft, menu } = this.editor;
    const [known, untouched] = [draft.marks, draft.text === this.#sentText];
    this.#finish(this.#onResult(result));
    const offer = draft.marks.find((mark) => mark.kind === "offer" && !known.includes(mark));
    if (offer && untouched && this.page.tab === this) {
      const typingElsewhere = document.activeElement.matches("input, textarea:not(#um-text)");
      menu.open(offer, { focus: !typingElsewhere });
    }
  }

  stopped() {
    this.#finish("Stopped. The text was left as it is.");
  }

  #finish(message, isFault = false) {
    this.#onResult = null;
    this.editor.working = [];
    this.editor.changed();
    this.#say(message, isFault);
  }

  #say(message, isFault = false) {
    setText(find("edit-status"), message);
    find("edit-status").classList.toggle("fault", isFault);
  }

  #changed() {
    const { holes, marks, past, future } = this.editor.draft;
    const doubts = marks.filter((mark) => mark.kind === "doubt").length;
    find("undo").disabled = !past.length;
    find("again").disabled = !future.length;
    find("next").disabled = !marks.length;
    find("fill").classList.toggle("um-primary", holes.length > 0);
    if (!this.#onResult) {
      const left = doubts ? `${counted(doubts, "word")} still worth a look.` : START;
      this.#say(holes.length ? "Press Fill holes, and the model writes what is missing." : left);
    }
    if (this.page.tab === this && this.infill !== this.#resolvedFor) this.page.controls.refresh();
    this.#resolvedFor = this.infill;
  }

  toJSON() {
    const { text, marks, past } = this.editor.draft;
    return { ...super.toJSON(), draft: { text, marks, past: past.slice(-KEPT_CHANGES) } };
  }

  restore(stored) {
    super.restore(stored);
    Object.assign(this.editor.draft, stored.draft, { future: [] });
    this.editor.changed();
  }
}
