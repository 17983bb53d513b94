// What a viewer shows: a run or two compared, their branches, and how far they are. No DOM here.
import { markOf } from "./marks.js";
import { Run } from "./run.js";

export class Session {
  runs = [];
  branch = null; // the index of the branch in view, or null for the original runs
  withParent = false;
  step = null; // where the scrubber is; null follows the newest step
  selected = null; // a position
  side = 0; // which of the runs in view it was selected in
  state = "empty"; // or waiting, running, done, stopped, error
  message = "";
  outdated = false; // a newer run was asked for, and has not begun
  shared = {}; // the original runs as Python, as a command and as a link's query
  #receiving = []; // the runs that the events' numbers refer to

  static from(stored) {
    const session = Object.assign(new Session(), stored, { runs: [] });
    for (const { data, html } of stored.runs) session.#add(new Run(data, html));
    return session;
  }

  toJSON() {
    return { ...this, runs: this.runs.map(({ data, html }) => ({ data, html })) };
  }

  get originals() {
    return this.runs.filter((run) => !run.parent);
  }

  get shown() {
    const run = this.runs[this.branch];
    if (!run) return this.originals.slice(0, 2);
    return this.withParent ? [run.parent, run] : [run];
  }

  get lastStep() {
    return Math.max(0, ...this.shown.map((run) => run.steps.length));
  }

  get busy() {
    return this.state === "waiting" || this.state === "running";
  }

  nameOf(run) {
    const branches = this.runs.filter((one) => one.parent);
    if (run.parent) return `Branch ${branches.indexOf(run) + 1}`;
    const unnamed = this.originals.length > 1 ? ["Left", "Right"] : ["Original"];
    return run.data.label || (unnamed[this.originals.indexOf(run)] ?? "Run");
  }

  setState(state, message = "") {
    Object.assign(this, { state, message });
  }

  view(branch) {
    Object.assign(this, { branch, step: null });
  }

  take(event) {
    const run = this.#receiving[event.number];
    if (event.kind === "start") this.#start(event);
    if (event.kind === "branch") this.#startBranch(event.run);
    if (event.kind === "step") run.steps.push(event.step);
    if (event.kind === "result") [run.data.result, run.html] = [event.result, event.html];
    if (event.kind === "close") this.#close(event.error);
  }

  #start({ runs, shared = {} }) {
    Object.assign(this, new Session(), { shared, state: "running" });
    this.#receiving = runs.map((header) => this.#add(new Run(header)));
  }

  // The server does not send again the steps that a branch shares with its parent.
  #startBranch(header) {
    const steps = this.runs[header.parent].steps.slice(0, header.branch.step);
    this.#receiving = [this.#add(new Run({ ...header, steps }))];
    this.view(this.runs.length - 1);
    this.setState("running");
  }

  #add(run) {
    run.parent = this.runs[run.data.parent];
    this.runs.push(run);
    return run;
  }

  #close(error) {
    if (error) this.setState("error", error);
    else this.setState(this.shown.every((run) => run.data.result) ? "done" : "stopped");
    if (this.selected === null) this.#selectMostTelling();
  }

  // So that a lattice is in view without a click.
  #selectMostTelling() {
    const states = this.shown.map((run) => run.stateAt(Infinity));
    let most = 0;
    for (const [side, { cells, end }] of states.entries()) {
      for (const [selected, cell] of cells.slice(0, end).entries()) {
        const differs = cell.text !== states[1 - side]?.cells[selected]?.text;
        const interest = 1 + /\w/.test(cell.text ?? "") + 2 * Boolean(markOf(cell)) + differs;
        if (!cell.prediction || interest <= most) continue;
        most = interest;
        Object.assign(this, { side, selected });
      }
    }
  }
}
