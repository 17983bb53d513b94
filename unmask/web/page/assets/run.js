// One run of a trace, and its state at any step. No DOM here.
class Run {
  constructor(header, shared) {
    this.data = { ...header, steps: [], result: null }; // exactly what a trace file holds
    this.shared = shared;
    this.html = "";
  }

  get steps() {
    return this.data.steps;
  }

  // After `count` steps. A cell's `step` is the one that committed it, or -1.
  stateAt(count) {
    const cells = this.data.pieces.map((text) => ({ text, given: text !== null, step: -1 }));
    const steps = this.steps.slice(0, count);
    steps.forEach((step, index) => {
      for (const position of step.reopened) {
        Object.assign(cells[position], { step: -1, prediction: null, forced: false, reopened: true });
      }
      for (const [position, text] of step.changed) cells[position].text = text;
      for (const position of step.committed) cells[position].step = index;
      for (const position of step.forced) cells[position].forced = true;
      for (const prediction of step.predictions) {
        Object.assign(cells[prediction.position], { prediction, predictedAt: index });
      }
    });
    return { cells, count: steps.length, end: steps.at(-1)?.end ?? cells.length };
  }

  // The steps that the colours are spread over: all that may come, until the run has ended.
  get span() {
    const { steps, length } = this.data.settings;
    return Math.max(this.steps.length, this.data.result ? 1 : Math.min(steps, length));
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
