// One run in the viewer: its canvas on the stage, and its details below.
import { TokenCanvas } from "./canvas.js";
import { drawOrder, figureList, figuresOf } from "./charts.js";
import { make, refill, setText } from "./dom.js";
import { latticeFigure } from "./lattice.js";
import { tallyOf } from "./verdict.js";

export class SideView {
  // `details` is a copy of the template in viewer.html. `handlers` are those of the canvas.
  constructor(run, name, details, handlers) {
    Object.assign(this, { run, details, canvas: new TokenCanvas(run, handlers) });
    this.tally = make("span", "um-tally");
    const heading = make("div", "um-heading", make("h3", "", name), this.tally);
    this.panel = make("div", "um-panel", heading, this.canvas.node);
    this.part("name").textContent = name;
  }

  part(name) {
    return this.details.querySelector(`[data-side="${name}"]`);
  }

  // `view` holds what the canvas needs, and `room`, the width of the details in pixels.
  draw(state, view) {
    const { run } = this;
    const { selected, room } = view;
    this.canvas.draw(state, view);
    setText(this.tally, tallyOf(state));
    const cell = state.cells[selected];
    refill(this.part("lattice"), [selected, cell?.prediction && cell.predictedAt, room], () =>
      cell?.prediction ? latticeFigure(run, cell, selected, room) : [],
    );
    const figures = figuresOf(run);
    refill(this.part("figures"), figures, () => figureList(figures));
    const threshold = run.steps[state.count - 1]?.threshold ?? null;
    setText(this.part("threshold"), threshold === null ? "" : `threshold ${threshold.toFixed(2)}`);
    if (run.data.result && !this.answered) this.#showAnswer(run.data.result, run.html);
  }

  // These measure the page, so they come after every side has been drawn.
  measure(state, scroller) {
    drawOrder(this.part("order"), this.run, state.count);
    this.canvas.follow(state, scroller ?? this.canvas.node);
  }

  #showAnswer({ text, reasoning, finish_reason }, html) {
    this.answered = true;
    // Plain text is already on the canvas, unless a stop string cut it.
    this.part("answer").hidden = html === null && !reasoning && finish_reason !== "stop";
    this.part("reasoning").hidden = !reasoning;
    this.part("thought").textContent = reasoning;
    this.part("text").classList.toggle("um-plain", html === null);
    // The server renders this HTML from the text, with tags escaped. A trace never supplies it.
    if (html === null) this.part("text").textContent = text;
    else this.part("text").innerHTML = html;
  }
}
