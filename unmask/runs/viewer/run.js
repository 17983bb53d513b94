// One run of a trace, and its state at any step. No DOM here.
class Run {
  constructor(header) {
    this.data = { ...header, steps: [], result: null }; // what a trace holds, with the seed as text
    this.html = "";
  }

  get steps() {
    return this.data.steps;
  }

  // After `count` steps. A cell's `step` is the one that committed it, or -1.
  stateAt(count) {
    count = Math.min(count, this.steps.length);
    if (!this.state || count < this.state.count) this.state = this.start();
    while (this.state.count < count) this.apply(this.state);
    return this.state; // the same object each time, so going forward costs only the new steps
  }

  start() {
    const cells = this.data.pieces.map((text) => ({ text, given: text !== null, step: -1, was: null }));
    return { cells, count: 0, end: cells.length };
  }

  apply(state) {
    const [{ cells }, index] = [state, state.count++];
    const step = this.steps[index];
    for (const position of step.reopened) {
      Object.assign(cells[position], { step: -1, prediction: null, forced: false, was: null, reopened: true });
    }
    for (const position of step.edited) {
      Object.assign(cells[position], { step: index, forced: false, was: cells[position].text });
    }
    for (const [position, text] of step.changed) cells[position].text = text;
    for (const position of step.committed) cells[position].step = index;
    for (const position of step.forced) cells[position].forced = true;
    for (const prediction of step.predictions) {
      Object.assign(cells[prediction.position], { prediction, predictedAt: index });
    }
    state.end = step.end;
  }

  // The steps that the colours are spread over: all that may come, until the run has ended.
  get span() {
    const { steps, length } = this.data.settings;
    return Math.max(this.steps.length, this.data.result ? 1 : Math.min(steps, length));
  }

  get drawsAtRandom() {
    return this.data.settings.temperature > 0 && this.data.settings.choice !== "viterbi";
  }

  // Of the finished answer.
  get tally() {
    if (!this.counted) {
      const state = this.start();
      while (state.count < this.steps.length) this.apply(state);
      const cells = state.cells.slice(0, state.end).filter((cell) => cell.text);
      const texts = cells.map((cell) => cell.text);
      const phrases = texts.slice(2).map((_, i) => texts.slice(i, i + 3).join("\0"));
      this.counted = {
        doubled: texts.filter((text, i) => text === texts[i - 1]).length,
        repeated: phrases.length - new Set(phrases).size,
        overruled: cells.filter((cell) => cell.prediction?.overruled).length,
      };
    }
    return this.counted;
  }
}

// Text is only ever set through textContent or text nodes.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Blue to amber, which every kind of colour vision tells apart.
function shade(share, alpha) {
  const mix = (from, to) => Math.round(from + (to - from) * Math.min(1, Math.max(0, share)));
  return `rgba(${mix(40, 250)}, ${mix(130, 175)}, ${mix(255, 20)}, ${alpha})`;
}

const visible = (text) => text.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥");
const percent = (p) => (p < 0.0001 ? "<0.01%" : `${(100 * p).toPrecision(p < 0.1 ? 2 : 3)}%`);
const signed = (x, digits = 2) => (Math.abs(x) >= 0.005 ? (x > 0 ? "+" : "−") + Math.abs(x).toFixed(digits) : "0");
const counted = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const chosenText = (one) => one.candidates.find(([id]) => id === one.token_id)?.[1] ?? "";
