// The tokens of one run, and the table that explains one of them.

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

  draw(state, { colouring, guesses, selected, other, live }) {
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
        edited: cell.was !== null,
        forced: cell.forced,
        overruled: committed && cell.prediction?.overruled,
        constrained: committed && cell.prediction?.constrained,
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
      const guess = masked && guesses && cell.prediction ? chosenText(cell.prediction) : "";
      const signature = `${className}\0${colour}\0${cell.text}\0${guess}`;
      if (this.drawn[position] === signature) return;
      this.drawn[position] = signature;
      const span = this.spans[position];
      span.className = className;
      span.style.backgroundColor = colour;
      span.textContent = masked ? "" : cell.text;
      span.dataset.guess = guess.trim() || visible(guess);
      span.dataset.breaks = cell.text?.startsWith("\n") ? "↵" : "";
      span.setAttribute("aria-label", `${position + 1}: ${masked ? "mask" : visible(cell.text)}`);
    });
    if (!live) this.loosen();
    else this.node.style.minHeight = `${this.node.offsetHeight}px`; // so that nothing below it jumps
  }

  loosen() {
    this.node.style.minHeight = "";
  }
}

function explain(run, state, position) {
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
    cell.forced && "though the rule was not sure of it, to stay within the steps",
    cell.was !== null && `in place of “${visible(cell.was)}”`,
    cell.reopened && "after being reopened",
  ];
  const why = [
    prediction.constrained && " The output format chose it: it rules out the model's favourite.",
    prediction.overruled && " Guidance overruled the model's favourite.",
    run.drawsAtRandom && ` It was drawn at random, at temperature ${run.data.settings.temperature}.`,
  ].filter(Boolean).join("");
  const rows = prediction.candidates.map(([id, text, probability, ngram, penalty]) => {
    const won = id === prediction.token_id;
    const bar = make("span", "um-bar");
    bar.style.width = `${Math.min(1, probability) * 4}em`;
    return make(
      "tr",
      won ? "um-won" : "",
      make("td", "", make("code", "", visible(text)), won ? " ✓" : ""),
      make("td", "", bar, percent(probability)),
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
