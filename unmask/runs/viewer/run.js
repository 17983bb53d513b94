// One run of a trace, and its canvas after any step. No DOM here.
import { chosenText, isOverruled } from "./candidates.js";

// `step` is the step that wrote the cell, or -1. `earlier` holds the texts that it had before.
const newCell = (text, given) => ({ text, given, step: -1, earlier: [] });

export const replacedText = (cell) => cell.earlier.findLast((text) => text !== cell.text);

export class Run {
  // `data` is what a trace holds, but with the seed as text. `html` is the answer as Markdown.
  constructor(data, html = null) {
    this.data = { steps: [], result: null, ...data };
    this.html = html;
  }

  get steps() {
    return this.data.steps;
  }

  // The steps that the colours are spread over: all that may come, until the run has ended.
  get expectedSteps() {
    const { steps, length } = this.data.settings;
    return Math.max(this.steps.length, this.data.result ? 1 : Math.min(steps, length));
  }

  // The prompt that the answer continues, for a model that does not chat.
  get lead() {
    const { chats, messages, infill } = this.data;
    return chats || infill !== null ? "" : messages.map((one) => one.content).join("\n\n");
  }

  // The same object each time, so that going forward costs only the new steps.
  stateAt(count) {
    if (!this.state || count < this.state.count) this.state = this.#replayed(0);
    while (this.state.count < Math.min(count, this.steps.length)) this.#apply(this.state);
    return this.state;
  }

  // The canvas as step `index` proposed it: each open position holds its chosen token.
  pathAt(index) {
    const texts = this.#replayed(index + 1).cells.map((cell) => cell.text);
    const { predictions } = this.steps[index];
    for (const one of predictions) texts[one.position] ??= chosenText(one);
    return { texts, predictions: new Map(predictions.map((one) => [one.position, one])) };
  }

  #replayed(count) {
    const cells = this.data.pieces.map((text) => newCell(text, text !== null));
    const state = { cells, count: 0, end: cells.length };
    while (state.count < count) this.#apply(state);
    return state;
  }

  #apply(state) {
    const index = state.count++;
    const step = this.steps[index];
    const texts = Array.from(
      { length: step.length ?? state.cells.length },
      (_, position) => state.cells[position]?.text ?? null,
    );
    for (const [position, text] of step.changed) texts[position] = text;
    const [at, added] = step.inserted ?? [0, 0]; // room for a typed text of several tokens
    state.cells.splice(at, 0, ...Array.from({ length: added }, () => newCell(null, false)));
    const cells = this.#resized(state.cells, texts, index);
    const [reopened, committed, edited] = [step.reopened, step.committed, step.edited].map(
      (positions) => new Set(positions),
    );
    cells.forEach((cell, position) => {
      const text = texts[position];
      const written = committed.has(position) || edited.has(position);
      if (!written && !reopened.has(position) && text === cell.text) return;
      // A token that holds part of a character changes its text when its neighbour arrives.
      if (!written && text !== null && cell.text !== null && !this.#pins(position, index)) {
        cell.text = text;
        return;
      }
      // An edit tries several fills, and a step may show another one. That changes no token.
      const revised = this.data.infill === null || reopened.has(position) || edited.has(position);
      if (cell.text !== null && revised) cell.earlier.push(cell.text);
      cell.pinned = !written && text !== null && this.data.infill === null;
      cell.reopened ||= cell.earlier.length > 0 && !edited.has(position) && !cell.pinned;
      Object.assign(cell, { text, step: text === null ? -1 : index, forced: false });
      Object.assign(cell, { prediction: null, overruled: false });
    });
    for (const position of step.forced) cells[position].forced = true;
    for (const prediction of step.predictions) {
      const overruled = isOverruled(prediction);
      Object.assign(cells[prediction.position], { prediction, predictedAt: index, overruled });
    }
    Object.assign(state, { cells, end: step.end });
  }

  #pins(position, index) {
    const { branch } = this.data;
    if (branch?.step === index && position in branch.pins) return true;
    return Boolean(this.parent && index < branch?.step && this.parent.#pins(position, index));
  }

  // An answer grows at its end. A hole that sizes itself moves the given text after it.
  #resized(cells, texts, index) {
    const moved = cells.some((cell, position) => cell.given && cell.text !== texts[position]);
    if (this.data.infill === null || !(moved || cells.length !== texts.length)) {
      return texts.map((_, position) => cells[position] ?? newCell(null, false));
    }
    const given = givenPositions(this.data.pieces, texts);
    return texts.map((text, position) => {
      const cell = newCell(text, given.has(position));
      return cell.given || text === null ? cell : { ...cell, step: index };
    });
  }
}

// Where the stretches of given text, which lie between the masks of `pieces`, stand in `texts`.
function givenPositions(pieces, texts) {
  const stretches = [[]];
  for (const piece of pieces) {
    if (piece !== null) stretches.at(-1).push(piece);
    else if (stretches.length === 1 || stretches.at(-1).length) stretches.push([]);
  }
  const given = new Set();
  let from = 0;
  for (const stretch of stretches) {
    if (stretch === stretches.at(-1)) from = Math.max(from, texts.length - stretch.length);
    const matches = (at) => at >= from && stretch.every((text, i) => text === texts[at + i]);
    const start = texts.findIndex((_, at) => matches(at));
    if (start < 0) continue;
    for (from = start; from < start + stretch.length; from++) given.add(from);
  }
  return given;
}
