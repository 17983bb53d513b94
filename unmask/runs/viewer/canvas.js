// The tokens of one run.
import { chosenText } from "./candidates.js";
import { COLOURINGS, shade } from "./colours.js";
import { make } from "./dom.js";
import { markOf } from "./marks.js";
import { visible } from "./words.js";

export class TokenCanvas {
  spans = [];
  #drawn = []; // what each span shows, so that only those which change are touched
  #follows = true; // the writing is kept in view, until the reader scrolls or clicks

  // `onSelect(position)` follows the focus. `onOpen(position, byKeyboard)` asks for the inspector.
  constructor(run, { onSelect, onOpen }) {
    this.run = run;
    this.node = make("div", "um-canvas", make("span", "um-lead", run.lead.trimEnd()));
    this.node.role = "group";
    this.node.ariaLabel = "Tokens. Arrow keys move between them, and Enter opens one.";
    const onToken = (type, action) =>
      this.node.addEventListener(type, (event) => {
        const position = this.spans.indexOf(event.target);
        if (position >= 0) action(position, event);
      });
    onToken("focusin", (position) => onSelect(position));
    onToken("click", (position) => onOpen(position, false));
    onToken("keydown", (position, event) => {
      if (event.key !== "Enter" && event.key !== " ") return this.#moveFocus(event);
      event.preventDefault();
      onOpen(position, true);
    });
    for (const type of ["wheel", "pointerdown", "keydown"]) {
      this.node.addEventListener(type, () => this.stopFollowing(), { passive: true });
    }
  }

  stopFollowing() {
    this.#follows = false;
  }

  #moveFocus(event) {
    const shown = this.spans.filter((span) => span.offsetParent);
    const at = shown.indexOf(event.target);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: shown.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    shown[to]?.focus();
  }

  #resize(length) {
    for (const span of this.spans.splice(length)) span.remove();
    this.#drawn.length = length;
    while (this.spans.length < length) {
      const span = Object.assign(make("span"), { role: "button" });
      this.spans.push(this.node.appendChild(span));
    }
  }

  // `other` is the state of the run beside this one, if there is one.
  draw(state, { colouring, guesses, selected, other }) {
    const { run } = this;
    const finished = run.data.result && state.count === run.steps.length;
    const tabStop = selected !== null && selected < state.end ? selected : 0;
    this.#resize(state.cells.length);
    state.cells.forEach((cell, position) => {
      const share = COLOURINGS[colouring].share(cell, run, other?.cells[position]);
      const fresh = !finished && cell.step >= 0 && cell.step === state.count - 1;
      const classes = [
        "um-token",
        markOf(cell),
        cell.given && "given",
        fresh && "fresh",
        position > state.end && (finished ? "gone" : "beyond"),
        position === selected && "selected",
      ];
      this.#drawToken(position, {
        className: classes.filter(Boolean).join(" "),
        colour: cell.step >= 0 ? shade(share, fresh ? 0.6 : 0.22) : "",
        text: cell.text,
        guess: cell.text === null && guesses && cell.prediction ? chosenText(cell.prediction) : "",
        tabIndex: position === tabStop ? 0 : -1,
      });
    });
  }

  #drawToken(position, look) {
    const signature = Object.values(look).join("\0");
    if (this.#drawn[position] === signature) return;
    this.#drawn[position] = signature;
    const { className, colour, text, guess, tabIndex } = look;
    const span = Object.assign(this.spans[position], { className, tabIndex });
    span.style.backgroundColor = colour;
    span.textContent = text ?? (guess.trim() || visible(guess));
    span.classList.toggle("breaks", Boolean(text?.startsWith("\n")));
    span.ariaLabel = `${position + 1}: ${text === null ? "mask" : visible(text)}`;
  }

  // Scrolls `scroller` alone, never the page, to where the writing is.
  follow(state, scroller) {
    if (!this.#follows) return;
    const firstMask = state.cells.findIndex((cell) => cell.text === null);
    const last = Math.min(state.end, state.cells.length - 1);
    const span = this.spans[firstMask >= 0 ? Math.min(firstMask, last) : last];
    if (!span) return;
    const [token, frame] = [span, scroller].map((node) => node.getBoundingClientRect());
    const margin = Math.min(frame.height / 5, 60);
    if (token.bottom > frame.bottom - margin || token.top < frame.top) {
      scroller.scrollTop += token.bottom - frame.bottom + margin;
    }
  }
}
