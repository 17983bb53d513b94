// The popover beside a token: what happened to it, why, and its candidates.
import { candidatesOf } from "./candidates.js";
import { button, make, placeBelow, refill } from "./dom.js";
import { MARKS, markOf } from "./marks.js";
import { historyOf, reasonFor } from "./reasons.js";
import { percent, signed, visible } from "./words.js";

export class Inspector {
  canvas = null; // whose selected token it explains; null while it is closed
  steering = null; // the page's controls for changing that token; a replay has none

  constructor(node) {
    this.node = node;
    this.content = node.querySelector(".um-explanation");
    node.querySelector(".um-close").addEventListener("click", () => this.close(true));
    node.parentElement.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.close(true);
    });
    document.addEventListener("click", (event) => {
      const inside = (one) => one === node || one.matches?.(".um-token, .um-controls");
      if (!event.composedPath().some(inside)) this.close();
    });
  }

  open(canvas) {
    this.canvas = canvas;
    this.content.filledWith = null;
  }

  close(returnFocus = false) {
    const span = this.canvas?.spans[this.position];
    this.canvas = null;
    this.node.hidden = true;
    if (returnFocus) span?.focus({ preventScroll: true });
  }

  draw(state, position, canSteer) {
    const cell = state.cells[position];
    if (!cell) return this.close();
    const { run, spans } = this.canvas;
    const steering = canSteer && !cell.given ? this.steering : null;
    this.position = position;
    this.node.hidden = false;
    refill(this.content, [position, cell.text, cell.step, cell.predictedAt], () => [
      heading(cell, position),
      make("p", "", historyOf(cell), cell.prediction ? ` ${reasonFor(run, cell, position)}` : ""),
      cell.prediction ? table(cell.prediction, steering) : "",
    ]);
    this.steering?.show(steering && { run, state, position });
    placeBelow(this.node, spans[position].getBoundingClientRect());
  }
}

function heading(cell, position) {
  const mark = markOf(cell);
  const key = mark && mark !== "mask" ? make("i", `um-mark ${mark}`, MARKS[mark].name) : "";
  return make("h4", "", `Position ${position + 1}`, key);
}

// Columns that are zero throughout are left out.
function table(prediction, steering) {
  const { all, chosen } = candidatesOf(prediction);
  const scores = [
    ["N-gram", (one) => one.ngram],
    ["Penalty", (one) => -one.penalty],
  ].filter(([, score]) => all.some(score));
  if (scores.length) scores.push(["Total", (one) => one.total]);

  const row = (one) => {
    const text = visible(one.text);
    const name = steering
      ? button(text, () => steering.pin(one.id, one.text))
      : make("code", "", text);
    if (steering) name.title = "Take this candidate, and continue from here";
    const values = [percent(one.probability), ...scores.map(([, score]) => signed(score(one)))];
    const first = make("td", "", name, one === chosen ? " ✓" : "");
    return make(
      "tr",
      one === chosen ? "um-won" : "",
      first,
      ...values.map((v) => make("td", "", v)),
    );
  };
  const headings = ["Candidate", "Model", ...scores.map(([name]) => name)];
  const sum = ["log of Model", ...scores.slice(0, -1).map(([name]) => name)].join(" + ");
  return make(
    "table",
    "",
    scores.length ? make("caption", "", `Total = ${sum}. Higher is better.`) : "",
    make("tr", "", ...headings.map((name) => make("th", "", name))),
    ...all.map(row),
  );
}
