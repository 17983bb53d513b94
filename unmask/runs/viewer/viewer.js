// Takes a feed's events, and draws their runs at the step that the scrubber shows.
const REPLAY_MS = 6000; // a whole replay, where that keeps a step between 20 and 400 ms

class Viewer {
  constructor(root) {
    this.root = root;
    this.reset();
    const part = (name) => this.part(name);
    part("scrubber").addEventListener("input", (event) => this.seek(Number(event.target.value)));
    part("play").addEventListener("click", () => (this.player ? this.pause() : this.play()));
    for (const name of ["colouring", "guesses"]) part(name).addEventListener("change", () => this.draw());
    window.addEventListener("resize", () => {
      for (const side of this.sides) side.canvas.loosen();
      this.draw();
    });
  }

  part(name) {
    return this.root.querySelector(`[data-part="${name}"]`);
  }

  reset() {
    this.pause();
    Object.assign(this, { runs: [], sides: [], shown: null, selected: null }); // null: the newest
    for (const name of ["canvases", "sides", "outcome"]) this.part(name).replaceChildren();
    this.draw();
  }

  get state() {
    return this.root.dataset.state;
  }

  get lastStep() {
    return Math.max(0, ...this.runs.map((run) => run.steps.length));
  }

  setState(state, message = "") {
    this.root.dataset.state = state;
    this.part("status").textContent = state === "error" ? "" : message;
    this.part("error").textContent = state === "error" ? message : "";
    this.draw();
  }

  take(event) {
    this[`on_${event.kind}`](event);
    this.draw();
  }

  on_start({ runs }) {
    this.reset();
    this.runs = runs.map((header) => new Run(header));
    this.sides = this.runs.map((run, number) => this.addSide(run, number));
    this.setState("running", "Decoding…");
  }

  on_step({ number, step }) {
    this.runs[number].steps.push(step);
  }

  on_result({ number, result, html }) {
    const [run, { find, advice }] = [this.runs[number], this.sides[number]];
    run.data.result = result;
    find("answer").hidden = false;
    find("reasoning").hidden = !result.reasoning;
    find("thought").textContent = result.reasoning;
    // The server renders this HTML from the text, with tags escaped; a trace never supplies it.
    find("text").classList.toggle("um-plain", html === null);
    if (html === null) find("text").textContent = result.text;
    else find("text").innerHTML = html;
    advice.textContent = [adviceOn(result), ...result.notices].filter(Boolean).join(" ");
  }

  on_close({ error }) {
    const stopped = this.runs.some((run) => !run.data.result);
    if (error) return this.setState("error", error);
    this.setState(stopped ? "stopped" : "done", stopped ? "Stopped." : "Done.");
    this.selected ??= this.mostTelling();
  }

  // So that the lattice is in view without a click.
  mostTelling() {
    const tellings = this.runs.flatMap((run) => {
      const { cells, end } = run.stateAt(Infinity);
      return cells.slice(0, end).map(({ prediction, text }, position) => {
        const word = /\w/.test(text ?? "");
        return [prediction ? 1 + word + 2 * (prediction.overruled || prediction.constrained) : 0, position];
      });
    });
    return tellings.reduce((best, one) => (one[0] > best[0] ? one : best), [0, null])[1];
  }

  addSide(run, number) {
    const node = this.part("side").firstElementChild.cloneNode(true);
    const find = (name) => node.querySelector(`[data-side="${name}"]`);
    const canvas = new TokenCanvas(run, (position) => {
      this.selected = position;
      this.draw();
    });
    run.name = run.data.label || (this.runs.length > 1 ? ["Left", "Right"][number] : "");
    find("label").textContent = run.name;
    find("copy").addEventListener("click", () => copy(run.data.result.text, find("copy")));
    const advice = make("p", "um-advice");
    this.part("canvases").append(make("div", "", make("h3", "", run.name), canvas.node, advice));
    this.part("sides").append(node);
    return { number, canvas, find, advice };
  }

  seek(step) {
    this.pause();
    this.shown = step >= this.lastStep ? null : step;
    this.draw();
  }

  play() {
    this.shown ??= 0;
    this.part("play").textContent = "Pause";
    const advance = () => {
      if (++this.shown >= this.lastStep) return this.seek(this.lastStep);
      this.draw();
    };
    this.player = setInterval(advance, Math.min(400, Math.max(20, REPLAY_MS / this.lastStep)));
    this.draw();
  }

  pause() {
    clearInterval(this.player);
    this.player = null;
    this.part("play").textContent = "Play";
  }

  // At most once a frame, however fast steps arrive.
  draw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = null;
      this.drawNow();
    });
  }

  drawNow() {
    const part = (name) => this.part(name);
    this.root.dataset.runs = this.runs.length;
    if (!this.runs.length) return;
    const [step, live] = [this.shown ?? this.lastStep, this.state === "running"];
    part("scrubber").max = this.lastStep;
    part("scrubber").value = step;
    const whole = this.runs.every((run) => run.data.result);
    part("counter").textContent = `Step ${step}${whole ? ` of ${this.lastStep}` : live ? "" : ", unfinished"}`;
    const [colouring, guesses] = [part("colouring").value, part("guesses").checked];
    const ends = { step: ["early", "late"], confidence: ["sure", "unsure"] }[colouring];
    [part("low").textContent, part("high").textContent] = ends;
    const states = this.runs.map((run) => run.stateAt(step));
    for (const { number, canvas, find } of this.sides) {
      const [run, state, { selected }] = [this.runs[number], states[number], this];
      canvas.draw(state, { colouring, guesses, selected, other: states[1 - number], live });
      drawOrder(find("order"), run, state.count);
      const threshold = run.steps[state.count - 1]?.threshold ?? null;
      find("threshold").textContent = threshold === null ? "" : `threshold ${threshold.toFixed(2)}`;
      const chosen = selected !== null && selected < state.cells.length;
      const hint = make("p", "um-hint", "Select a token to see its candidates and the lattice around it.");
      find("inspector").replaceChildren(...(chosen ? explain(run, state, selected) : [hint]));
      const room = find("inspector").offsetWidth;
      find("lattice").replaceChildren(...(chosen ? drawLattice(run, state, selected, room) : []));
    }
    part("outcome").replaceChildren(...outcome(this.runs));
    part("figures").replaceChildren(figures(this.runs));
  }
}

function adviceOn({ text, reasoning, finish_reason }) {
  if (finish_reason === "time") return "The time ran out, so this is partial. Use fewer steps.";
  if (text.trim()) return "";
  if (reasoning) return "The answer is empty: the reasoning filled the canvas. Raise the length.";
  return "The answer is empty. Try more steps, a smaller block length, or a higher ending delay.";
}

async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Without HTTPS, or inside a frame, only the older command is allowed.
    const box = make("textarea", "", text);
    document.body.append(box);
    box.select();
    document.execCommand("copy");
    box.remove();
    button.focus();
  }
  button.classList.add("um-copied");
  setTimeout(() => button.classList.remove("um-copied"), 1200);
}
