// Reads the feed, and draws its runs at the step that the scrubber shows.
const part = (name) => element.querySelector(`[data-part="${name}"]`);
const REPLAY_MS = 6000; // a whole replay, where that keeps a step between 20 and 400 ms
const REVEALED_PX = 200; // enough for the scrubber and the first line of the canvas

class Viewer {
  constructor() {
    this.feed = { opening: null, read: 0, closed: true };
    this.reset();
    part("scrubber").addEventListener("input", (event) => this.seek(Number(event.target.value)));
    part("play").addEventListener("click", () => (this.player ? this.pause() : this.play()));
    part("colouring").addEventListener("change", () => this.draw());
    part("save").addEventListener("click", () => this.save());
    window.addEventListener("resize", () => this.draw());
    window.addEventListener("unmask-feed", (event) => this.read(event.detail ?? ""));
    window.addEventListener("unmask-control", (event) => this.control(event.detail));
  }

  reset() {
    this.pause();
    Object.assign(this, { runs: [], sides: [], shown: null, selected: null }); // null: the newest
    part("sides").replaceChildren();
    part("chat").replaceChildren();
  }

  get lastStep() {
    return Math.max(0, ...this.runs.map((run) => run.steps.length));
  }

  setState(state, message = "") {
    part("root").dataset.state = state;
    part("status").textContent = state === "error" ? "" : message;
    part("error").textContent = state === "error" ? message : "";
    if (state === "running" || state === "error") requestAnimationFrame(() => this.reveal());
  }

  // On a phone, what starts a run or opens a trace may be a screen away from it.
  reveal() {
    const { top } = part("root").getBoundingClientRect();
    if (top < 0 || top > innerHeight - REVEALED_PX) part("root").scrollIntoView();
  }

  control(what) {
    const active = ["waiting", "running"].includes(part("root").dataset.state);
    this.feed.closed = true; // what is still on its way belongs to a cancelled run
    if (what === "waiting") this.setState("waiting", "Waiting for the model…");
    if (what === "stopped" && active) this.setState("stopped", "Stopped.");
    if (what === "cleared") {
      this.reset();
      this.setState("empty");
    }
    this.draw();
  }

  read(text) {
    const opening = text.slice(0, text.indexOf("\n"));
    if (opening !== this.feed.opening) this.feed = { opening, read: 0, closed: false };
    if (this.feed.closed) return;
    const lines = text.slice(this.feed.read).split("\n").filter(Boolean);
    this.feed.read = Math.max(this.feed.read, text.length);
    for (const event of lines.map((line) => JSON.parse(line))) this[`on_${event.kind}`](event);
    this.draw();
  }

  on_open({ format, version }) {
    this.opened = { format, version };
  }

  on_start({ run: header, shared }) {
    if (!this.feed.started) this.reset(); // not before: a refusal leaves the last run in view
    this.feed.started = true;
    const run = new Run(header, shared);
    const number = this.runs.push(run) - 1;
    this.sides.push(this.addSide(run, number));
    if (number === 0 && header.chats) {
      const turns = header.messages.map((one) => make("p", `um-turn ${one.role}`, one.content));
      part("chat").replaceChildren(...turns);
    }
    this.setState("running", "Decoding…");
  }

  on_step({ number, step }) {
    this.runs[number].steps.push(step);
  }

  on_result({ number, result, html }) {
    const [run, side] = [this.runs[number], this.sides[number]];
    run.data.result = result;
    side.answer.hidden = false;
    side.find("reasoning").hidden = !result.reasoning;
    side.find("thought").textContent = result.reasoning;
    const text = side.find("text");
    text.classList.toggle("um-plain", !run.data.chats || run.data.infill !== null);
    // The server renders this HTML from the text, with tags escaped; a trace never supplies it.
    if (text.classList.contains("um-plain")) text.textContent = result.text;
    else text.innerHTML = html;
    side.find("advice").textContent = advice(result);
  }

  on_close({ error }) {
    this.feed.closed = true;
    this.setState(error ? "error" : "done", error ?? "");
  }

  addSide(run, number) {
    const node = part("side").firstElementChild.cloneNode(true);
    const find = (name) => node.querySelector(`[data-side="${name}"]`);
    const canvas = new TokenCanvas(run, (position) => {
      this.selected = position;
      this.draw();
    });
    find("label").textContent = run.data.label;
    find("canvas").replaceWith(canvas.node);
    const link = `${location.origin}${location.pathname}?${run.shared.query}`;
    const texts = { python: run.shared.python, command: run.shared.command, link };
    for (const button of node.querySelectorAll("[data-copy]")) {
      button.addEventListener("click", () => copy(texts[button.dataset.copy] ?? run.data.result.text, button));
    }
    part("sides").append(node);
    return { number, canvas, find, answer: find("answer") };
  }

  seek(step) {
    this.pause();
    this.shown = step >= this.lastStep ? null : step;
    this.draw();
  }

  play() {
    this.shown ??= 0;
    part("play").textContent = "Pause";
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
    part("play").textContent = "Play";
  }

  // At most once a frame, however fast steps arrive.
  draw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = null;
      this.drawNow();
    });
  }

  drawNow() {
    part("root").dataset.runs = this.runs.length;
    if (!this.runs.length) return;
    const step = this.shown ?? this.lastStep;
    part("scrubber").max = this.lastStep;
    part("scrubber").value = step;
    const live = part("root").dataset.state === "running";
    part("counter").textContent = live ? `Step ${step}` : `Step ${step} of ${this.lastStep}`;
    const colouring = part("colouring").value;
    const ends = { step: ["early", "late"], confidence: ["sure", "unsure"] }[colouring];
    [part("low").textContent, part("high").textContent] = ends;
    const states = this.runs.map((run) => run.stateAt(step));
    for (const { number, canvas, find } of this.sides) {
      const [run, state] = [this.runs[number], states[number]];
      canvas.draw(state, { colouring, selected: this.selected, other: states[1 - number], live });
      drawOrder(find("order"), run, state.count);
      const threshold = run.steps[state.count - 1]?.threshold ?? null;
      find("threshold").textContent = threshold === null ? "" : `threshold ${threshold.toFixed(2)}`;
      const chosen = this.selected !== null && this.selected < state.cells.length;
      const hint = make("p", "um-hint", "Select a token to see its candidates.");
      find("inspector").replaceChildren(...(chosen ? explain(state, this.selected) : [hint]));
    }
    part("figures").replaceChildren(figures(this.runs));
  }

  save() {
    const trace = JSON.stringify({ ...this.opened, runs: this.runs.map((run) => run.data) });
    const link = make("a");
    link.href = URL.createObjectURL(new Blob([trace], { type: "application/json" }));
    link.download = `unmask-${this.runs[0].data.settings.seed}.json`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  }
}

function advice({ text, reasoning, finish_reason }) {
  if (finish_reason === "time") return "The GPU time ran out, so this is partial. Use fewer steps.";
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

new Viewer();
