// One run in the viewer: its canvas on the stage, its formatted answer, and its details.
import { TokenCanvas } from "./canvas.js";
import { drawOrder, figureList, figuresOf } from "./charts.js";
import { refill, setText } from "./dom.js";

const CUTS = {
  length: ({ tokens }) => `Cut off at the length limit, after ${tokens} tokens.`,
  stop: () => "Ended by a stop string.",
  time: () => "Cut off when the time ran out.",
};

export class SideView {
  // `template` is a copy of the one in viewer.html. `handlers` are those of the canvas.
  constructor(run, name, template, handlers) {
    Object.assign(this, { run, name, canvas: new TokenCanvas(run, handlers) });
    const nodes = [...template.querySelectorAll("[data-side]")];
    this.parts = Object.fromEntries(nodes.map((node) => [node.dataset.side, node]));
    this.parts.name.textContent = name;
    this.parts.name.after(this.canvas.node);
  }

  // `view` holds what the canvas needs.
  draw(state, view) {
    const { run, parts } = this;
    const { result, infill } = run.data;
    this.canvas.draw(state, view);
    const isOver = result && infill === null && state.count === run.steps.length;
    setText(parts.cut, (isOver && CUTS[result.finish_reason]?.(result)) || "");
    const figures = figuresOf(run);
    refill(parts.figures, figures, () => figureList(figures));
    const threshold = run.steps[state.count - 1]?.threshold ?? null;
    setText(parts.threshold, threshold === null ? "" : `threshold ${threshold.toFixed(2)}`);
    if (result && !this.answered) this.#showAnswer(result, run.html);
  }

  // These measure the page, so they come after every side has been drawn.
  measure(state, scroller) {
    drawOrder(this.parts.order, this.run, state.count);
    if (scroller) this.canvas.follow(state, scroller);
  }

  #showAnswer({ text, reasoning, finish_reason }, html) {
    const { parts } = this;
    this.answered = true;
    // Plain text is already on the canvas, unless a stop string cut it.
    const isFormatted = /<(?!\/?p>|br>)/.test(html ?? "");
    parts.answer.hidden = !isFormatted && !reasoning && finish_reason !== "stop";
    parts.reasoning.hidden = !reasoning;
    parts.thought.textContent = reasoning;
    parts.text.classList.toggle("um-plain", html === null);
    // The server renders this HTML from the text, with tags escaped. A trace never supplies it.
    if (html === null) parts.text.textContent = text;
    else parts.text.innerHTML = html;
  }
}
