// Draws a session at the step that the scrubber shows.
import { drawBranches } from "./branches.js";
import { COLOURINGS, shade } from "./colours.js";
import { make, refill, setText } from "./dom.js";
import { Inspector } from "./inspector.js";
import { latticeFigure } from "./lattice.js";
import { MARKS, marksIn } from "./marks.js";
import { Session } from "./session.js";
import { SideView } from "./side.js";
import { adviceOn, verdictOn } from "./verdict.js";

const REPLAY_MS = 6000; // a whole replay, where that keeps a step between 20 and 400 ms
const STATUS = {
  empty: "Ready",
  waiting: "Waiting…",
  running: "Decoding…",
  done: "Done",
  stopped: "Stopped",
  error: "Failed",
};

export class Viewer {
  session = new Session();
  canSteer = false;
  #sides = [];

  // `onView` is called when the reader puts other runs in view.
  constructor(root, onView = () => {}) {
    Object.assign(this, { root, onView });
    this.inspector = new Inspector(this.part("inspector"));
    const on = (name, type, action) => this.part(name).addEventListener(type, action);
    on("scrubber", "input", ({ target }) => this.#seek(Number(target.value)));
    on("play", "click", () => (this.player ? this.#pause() : this.play()));
    on("colouring", "change", () => this.draw());
    on("guesses", "change", () => this.draw());
    on("details", "toggle", () => this.draw());
    on("parent", "change", ({ target }) => {
      this.session.withParent = target.checked;
      this.part("colouring").value = target.checked ? "difference" : "step";
      this.#view(this.session.branch);
    });
    for (const type of ["wheel", "pointerdown"]) {
      on("pane", type, () => this.#sides[0]?.canvas.stopFollowing());
    }
    root.addEventListener("scroll", () => this.inspector.canvas && this.draw(), true);
    window.addEventListener("resize", () => this.draw());
  }

  part(name) {
    return this.root.querySelector(`[data-part="${name}"]`);
  }

  show(session) {
    if (session !== this.session) this.#pause();
    this.session = session;
    this.draw();
  }

  play() {
    const { session } = this;
    session.step ??= 0;
    const advance = () => {
      if (session.step === null || ++session.step >= session.lastStep) this.#seek(Infinity);
      this.draw();
    };
    this.player = setInterval(advance, Math.min(400, Math.max(20, REPLAY_MS / session.lastStep)));
    this.draw();
  }

  #pause() {
    clearInterval(this.player);
    this.player = null;
    this.draw();
  }

  #seek(step) {
    this.session.step = step >= this.session.lastStep ? null : step;
    this.#pause();
  }

  #view(branch) {
    this.session.view(branch);
    this.#pause();
    this.onView();
  }

  // At most once a frame, however fast steps arrive.
  draw() {
    this.frame ||= requestAnimationFrame(() => this.drawNow());
  }

  drawNow() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
    const { session } = this;
    const { shown } = session;
    this.#keepSides(shown);
    const states = shown.map((run) => run.stateAt(session.step ?? Infinity));
    this.#drawControls();
    this.#drawNotes(states);
    const [colouring, guesses] = [this.part("colouring").value, this.part("guesses").checked];
    this.#sides.forEach((side, number) => {
      const selected = number === this.#selectedSide ? session.selected : null;
      side.draw(states[number], { colouring, guesses, selected, other: states[1 - number] });
    });
    this.#drawLattice(states);
    this.#sides.forEach((side, number) => {
      side.measure(states[number], shown.length === 1 ? this.part("pane") : null);
      if (side.canvas !== this.inspector.canvas) return;
      this.inspector.draw(states[number], session.selected, this.canSteer);
    });
  }

  #keepSides(shown) {
    const kept = this.#sides.map((side) => side.run);
    if (kept.length === shown.length && kept.every((run, number) => run === shown[number])) return;
    this.inspector.close();
    const hadFocus = this.part("canvases").contains(document.activeElement);
    this.#sides = shown.map((run) => this.#newSide(run, shown.length > 1));
    const places = { canvases: "panel", answers: "answer", sides: "details" };
    for (const [place, part] of Object.entries(places)) {
      this.part(place).replaceChildren(...this.#sides.map((side) => side.parts[part]));
    }
    // In a comparison the lattice explains the verdict. Otherwise it is one of the details.
    if (shown.length > 1) this.part("notes").append(this.part("lattice"));
    else this.part("sides").before(this.part("lattice"));
    if (hadFocus) this.part("pane").focus({ preventScroll: true });
  }

  #newSide(run, named) {
    const onSelect = (position) => {
      Object.assign(this.session, { selected: position, side: this.#sides.indexOf(side) });
      if (this.inspector.canvas) this.inspector.open(side.canvas);
      this.draw();
    };
    const onOpen = (position, byKeyboard) => {
      this.inspector.open(side.canvas);
      onSelect(position);
      this.drawNow();
      if (byKeyboard) this.inspector.node.focus();
    };
    const name = named ? this.session.nameOf(run) : run.data.label;
    const template = document.importNode(this.part("side").content, true);
    const side = new SideView(run, name, template, { onSelect, onOpen });
    return side;
  }

  get #selectedSide() {
    return Math.min(this.session.side, this.#sides.length - 1);
  }

  #drawLattice(states) {
    const [{ selected }, number] = [this.session, this.#selectedSide];
    const [side, cell] = [this.#sides[number], states[number]?.cells[selected]];
    const room = this.part("stage").offsetWidth - 30;
    const key = [side?.name, selected, cell?.prediction, cell?.predictedAt, room];
    refill(this.part("lattice"), key, () =>
      cell?.prediction ? latticeFigure(side, cell, selected, room) : [],
    );
  }

  #drawControls() {
    const { session } = this;
    const { shown, lastStep, state, outdated } = session;
    for (const [name, value] of Object.entries({ state, outdated, runs: shown.length })) {
      if (this.root.dataset[name] !== String(value)) this.root.dataset[name] = value;
    }
    const step = session.step ?? lastStep;
    const unfinished = session.busy ? "" : ", unfinished";
    const outOf = shown.every((run) => run.data.result) ? ` of ${lastStep}` : unfinished;
    setText(this.part("status"), STATUS[state]);
    setText(this.part("play"), this.player ? "Pause" : "Play");
    setText(this.part("counter"), shown.length ? `Step ${step}${outOf}` : "");
    Object.assign(this.part("scrubber"), { max: lastStep, value: step });
    this.part("parent").checked = session.withParent;
    this.part("parent").parentElement.hidden = session.branch === null;
    drawBranches(this.part("branches"), session, (branch) => this.#view(branch));
    const colouring = this.part("colouring");
    colouring.querySelector("[value=difference]").disabled = shown.length < 2;
    if (shown.length < 2 && colouring.value === "difference") colouring.value = "step";
  }

  #drawNotes(states) {
    const { session } = this;
    const { shown, state, message } = session;
    const results = shown.map((run) => run.data.result);
    const finished = results.every(Boolean) && !session.outdated;
    const names = shown.map((run) => session.nameOf(run));
    const earlier = session.outdated && shown.length && !session.busy;
    const notes = [
      state !== "error" && message,
      earlier && "The faded text is from the run before.",
    ];
    setText(this.part("error"), state === "error" ? message : "");
    setText(this.part("message"), notes.filter(Boolean).join(" "));
    setText(this.part("verdict"), finished && shown.length > 1 ? verdictOn(names, shown) : "");
    setText(this.part("advice"), finished ? [...new Set(results.flatMap(adviceOn))].join(" ") : "");

    const [marks, { key }] = [marksIn(states), COLOURINGS[this.part("colouring").value]];
    const tinted = (text, share) =>
      Object.assign(make("i", "um-tint", text), { style: `background: ${shade(share, 0.22)}` });
    refill(this.part("legend"), [marks, key], () => [
      make(
        "span",
        "um-scale",
        tinted("Blue", 0),
        ` ${key[0]}, `,
        tinted("amber", 1),
        ` ${key[1]}.`,
      ),
      ...marks.map((kind) => make("i", `um-mark ${kind}`, MARKS[kind].name)),
    ]);
  }
}
