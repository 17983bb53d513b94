// The tokens of one run, and the table that explains one of them.
const visible = (text) => text.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥");

class TokenCanvas {
  constructor(run, onSelect) {
    this.run = run;
    this.node = make("div", "um-canvas");
    this.node.setAttribute("role", "group");
    this.node.setAttribute("aria-label", "Tokens. Arrow keys move between them.");
    this.spans = run.data.pieces.map((_, position) => {
      const span = make("span");
      span.tabIndex = position ? -1 : 0;
      span.setAttribute("role", "button");
      span.addEventListener("focus", () => {
        for (const other of this.spans) other.tabIndex = other === span ? 0 : -1;
        onSelect(position);
      });
      return span;
    });
    const { chats, messages, infill } = run.data;
    const lead = chats || infill !== null ? "" : messages.map((one) => one.content).join("\n\n");
    this.node.append(make("span", "um-lead", lead.trimEnd()));
    for (const span of this.spans) this.node.append(span);
    this.drawn = [];
    this.node.addEventListener("keydown", (event) => this.moveFocus(event));
  }

  moveFocus(event) {
    const shown = this.spans.filter((span) => span.offsetParent);
    const at = shown.indexOf(document.activeElement);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: shown.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    shown[to]?.focus();
  }

  draw(state, { colouring, selected, other, live }) {
    const finished = this.run.data.result && state.count === this.run.steps.length;
    state.cells.forEach((cell, position) => {
      const masked = cell.text === null;
      const committed = cell.step >= 0;
      const rival = other?.cells[position]?.text ?? null;
      const classes = {
        "um-token": true,
        mask: masked,
        given: cell.given,
        fresh: committed && cell.step === state.count - 1 && !finished,
        reopened: cell.reopened,
        forced: cell.forced,
        overruled: committed && cell.prediction?.overruled,
        differs: !masked && rival !== null && rival !== cell.text && position <= state.end,
        beyond: position > state.end,
        gone: position > state.end && finished,
        selected: position === selected,
      };
      const className = Object.keys(classes).filter((name) => classes[name]).join(" ");
      const share = {
        step: cell.step / Math.max(1, this.run.span - 1),
        confidence: 1 - (cell.prediction?.confidence ?? 1),
      }[colouring];
      const colour = committed ? shade(share, 0.3) : "";
      const signature = JSON.stringify([className, colour, cell.text]);
      if (this.drawn[position] === signature) return;
      this.drawn[position] = signature;
      const span = this.spans[position];
      span.className = className;
      span.style.backgroundColor = colour;
      span.textContent = masked ? "" : cell.text;
      span.dataset.breaks = cell.text?.startsWith("\n") ? "↵" : "";
      span.setAttribute("aria-label", `${position + 1}: ${masked ? "mask" : visible(cell.text)}`);
    });
    // While tokens arrive the box only grows, so nothing below it jumps.
    if (!live) this.node.style.minHeight = finished ? "" : this.node.style.minHeight;
    else this.node.style.minHeight = `${this.node.offsetHeight}px`;
  }
}

function explain(state, position) {
  const cell = state.cells[position];
  const title = (text) => make("p", "", make("b", "", `Position ${position + 1}`), ` ${text}`);
  if (cell.given) return [title("is given text. It never changes.")];
  const prediction = cell.prediction;
  if (!prediction) return [title("is a mask, with no prediction recorded up to this step.")];

  const committed = cell.step >= 0;
  const notes = [
    committed
      ? `was committed at step ${cell.step + 1}`
      : `is still open; this is its prediction at step ${cell.predictedAt + 1}`,
    cell.forced && "below the threshold, to stay within the steps",
    cell.reopened && "after being reopened",
  ];
  const why = prediction.overruled ? " Guidance overruled the model's favourite." : "";
  const signed = (value) =>
    (Math.abs(value) >= 0.005 ? (value > 0 ? "+" : "−") + Math.abs(value).toFixed(2) : "0");
  const rows = prediction.candidates.map(([id, text, probability, ngram, penalty]) => {
    const won = id === prediction.token_id;
    const bar = make("span", "um-bar");
    bar.style.width = `${Math.min(1, probability) * 4}em`;
    const percent = `${(100 * probability).toPrecision(probability < 0.1 ? 2 : 3)}%`;
    return make(
      "tr",
      won ? "um-won" : "",
      make("td", "", make("code", "", visible(text)), won ? " ✓" : ""),
      make("td", "", bar, percent),
      make("td", "", signed(ngram)),
      make("td", "", signed(-penalty)),
    );
  });
  const headings = ["Candidate", "Model", "N-gram", "Penalty"].map((name) => make("th", "", name));
  return [
    title(`${notes.filter(Boolean).join(", ")}.${why}`),
    make("table", "", make("tr", "", ...headings), ...rows),
  ];
}
