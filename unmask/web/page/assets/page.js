// The page: its tabs, the chat, and what each button does. All of its state is here.
const STORED = "unmask-page-1";
const DOUBLE_CLICK_MS = 400;

class Page {
  constructor() {
    Object.assign(this, { tab: "generate", turns: [], answerInView: false, intent: 0 });
    this.viewer = new Viewer(element.querySelector(".um"));
    this.connection = new Connection((event) => this.take(event));
    const infill = () => (this.tab === "infill" ? find("infill").value : null);
    this.controls = new Controls(infill, () => this.store());
    this.sides = new Sides(() => this.store());
    this.describe();
    this.connect();
    find("prompt").value = CONFIG.examples[0];
    find("infill").value = CONFIG.infills[0];
    this.sides.set(CONFIG.comparisons[0].sides, CONFIG.comparisons[0].about);
    this.restore();
    this.ready = true;
    this.showTab(this.tab);
    if (/[?&](prompt|settings|infill|sides)=/.test(location.search)) this.followLink();
    else find("app").dataset.ready = true;
  }

  describe() {
    const role = CONFIG.chats ? "" : " It continues text; it does not chat.";
    find("model").append("Running ", make("b", "", CONFIG.model), `.${role}`);
    find("loaded").append(...CONFIG.about.map((line) => make("p", "", line)));
    find("notices").append(...CONFIG.notices.map((notice) => make("li", "", notice)));
    find("notice-link").hidden = !CONFIG.notices.length;
    find("notice-link").textContent = counted(CONFIG.notices.length, "notice");
    find("app").dataset.chats = CONFIG.chats;
    find("prompt").placeholder = CONFIG.chats ? "Your message" : "Text to continue";
  }

  connect() {
    const on = (id, action, event = "click") => find(id).addEventListener(event, action);
    on("go", () => this.generate());
    on("redo", () => this.redo());
    on("stop", () => this.stop());
    on("clear", () => this.newChat());
    on("notice-link", () => find("notices").scrollIntoView());
    on("open", () => find("file").click());
    on("file", () => this.openTrace(find("file").files[0]), "change");
    on("infill", () => this.controls.set(this.controls), "input");
    on("app", () => this.store(), "input");
    on("app", (event) => {
      const typed = event.target.matches("#um-prompt, #um-seed, #um-cards input");
      if (!typed || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.generate();
    }, "keydown");
    for (const tab of find("tabs").children) tab.addEventListener("click", () => this.showTab(tab.dataset.tab));
    for (const one of find("keep").querySelectorAll("[data-copy]")) {
      one.addEventListener("click", () => copy(this.shared[one.dataset.copy], one));
    }
    for (const one of find("keep").querySelectorAll("[data-save]")) {
      one.addEventListener("click", () => this.save(one.dataset.save, one));
    }

    const example = (box, text, before) => () => {
      if (performance.now() - this.exampleAt < DOUBLE_CLICK_MS && text === this.example) return;
      Object.assign(this, { exampleAt: performance.now(), example: text });
      before?.();
      find(box).value = text;
      this.generate();
    };
    const { prompt, schema } = CONFIG.jsonExample;
    const plain = () => this.controls.edits.json_schema === schema && this.controls.setFormat("");
    find("examples").append(
      ...CONFIG.examples.map((text) => button(text, example("prompt", text, plain))),
      button("An answer in JSON", example("prompt", prompt, () => this.controls.setFormat("json_schema", schema)), "um-json"),
    );
    find("infills").append(...CONFIG.infills.map((text) => button(text, example("infill", text, () => this.controls.set(this.controls)))));
    find("comparisons").append(...CONFIG.comparisons.map(({ title, about, sides }) => button(title, () => {
      this.sides.set(sides, about);
      this.generate();
    })));
  }

  get chatting() {
    return CONFIG.chats && this.tab === "generate";
  }

  showTab(tab) {
    find("app").dataset.tab = this.tab = tab;
    for (const one of find("tabs").children) one.setAttribute("aria-selected", one.dataset.tab === tab);
    // In a chat the input is below the live answer, and otherwise above.
    this.viewer.part("stage")[this.chatting ? "after" : "before"](find("composer"));
    this.controls.set(this.controls);
    this.draw();
  }

  draw() {
    const shown = this.answerInView && this.tab === "generate" ? this.turns.slice(0, -1) : this.turns;
    find("chat").replaceChildren(...shown.map(({ role, content }) => make("p", `um-turn ${role}`, content)));
    find("chat").scrollTop = find("chat").scrollHeight;
    find("stop").disabled = !this.connection.active;
    find("redo").disabled = !this.turns.length;
    this.store();
  }

  // A message that got no answer gives way to the next one.
  get answered() {
    return this.kept.slice(0, this.kept.findLastIndex((turn) => turn.role === "assistant") + 1);
  }

  // Until a Redo has its answer, the old one counts.
  get kept() {
    return this.chat && !this.chat.typed && !this.chat.answered ? this.chat.before : this.turns;
  }

  get upToLastMessage() {
    return this.turns.slice(0, this.turns.findLastIndex((turn) => turn.role === "user") + 1);
  }

  generate() {
    const message = { role: "user", content: find("prompt").value };
    const empty = !message.content.trim();
    if (this.tab === "infill") return this.start({ infill: find("infill").value, sides: [this.controls.side] });
    if (this.tab === "compare") {
      const turns = empty && this.turns.length ? this.upToLastMessage : [...this.answered, message];
      return this.start({ messages: this.withSystem(turns), sides: this.sides.named });
    }
    if (!this.chatting) return this.start({ messages: [message], sides: [this.controls.side] });
    if (empty) return find("prompt").focus(); // as after a double click
    find("prompt").value = "";
    this.send([...this.answered, message], message.content);
  }

  redo() {
    this.send(this.upToLastMessage);
  }

  send(turns, typed) {
    this.start({ messages: this.withSystem(turns), sides: [this.controls.side] }, { before: this.kept, turns, typed });
  }

  withSystem(turns) {
    const content = CONFIG.chats ? find("system").value : "";
    return content.trim() ? [{ role: "system", content }, ...turns] : turns;
  }

  start(asked, chat = null) {
    this.turns = chat?.turns ?? this.kept;
    Object.assign(this, { chat, started: false, answerInView: false, intent: this.intent + 1 });
    if (chat) this.viewer.reset();
    this.connection.start({ ...asked, seed: find("seed").value });
    this.viewer.setState("waiting", "Waiting for the model…");
    this.draw();
    this.reveal();
  }

  take(event) {
    this.viewer.take(event);
    if (event.kind === "step") return;
    if (event.kind === "start") {
      const link = `${location.origin}${location.pathname}?${event.shared.query}`;
      Object.assign(this, { shared: { ...event.shared, link }, stamp: event.stamp, started: true });
    }
    if (event.kind === "result" && this.chat) {
      this.turns = [...this.turns, { role: "assistant", content: event.result.text }];
      this.answerInView = this.chat.answered = true;
    }
    // A refused message goes back into the box, and a failed Redo keeps the old answer.
    if (event.error && this.chat && (!this.chat.typed || (!this.started && !find("prompt").value))) {
      this.turns = this.chat.before;
      find("prompt").value ||= this.chat.typed ?? "";
    }
    this.draw();
    if (event.kind === "start" || event.error) this.reveal();
  }

  // On a phone, what starts a run may be a screen away from it.
  reveal() {
    requestAnimationFrame(() => this.viewer.part("stage").scrollIntoView({ block: "nearest" }));
  }

  stop() {
    if (!this.connection.active) return;
    this.connection.stop();
    this.turns = this.kept;
    if (!this.started) this.viewer.reset();
    this.viewer.setState("stopped", "Stopped.");
    this.draw();
  }

  newChat() {
    this.connection.stop();
    Object.assign(this, { turns: [], chat: null, answerInView: false, intent: this.intent + 1 });
    this.viewer.reset();
    this.viewer.setState("empty");
    this.draw();
  }

  // The answer, unless the user has done something else in the meantime.
  async opening(what, more, status) {
    this.stop();
    const intent = ++this.intent;
    this.viewer.setState("waiting", status);
    const answer = await ask(what, await more);
    if (intent !== this.intent) return null;
    if (answer.error) this.complain(answer.error);
    return answer.error ? null : answer;
  }

  complain(error) {
    if (this.connection.active) return;
    this.viewer.setState("error", error);
    this.reveal();
  }

  async followLink() {
    const answer = await this.opening("link", { query: location.search }, "Opening the link…");
    if (answer) {
      this.newChat();
      this.fill(answer.form);
      // Else a reload would put the link's chat in the place of what was said since.
      const kept = [...new URLSearchParams(location.search)].filter(([name]) => name.startsWith("__"));
      history.replaceState(null, "", `?${new URLSearchParams(kept)}`.replace(/^\?$/, location.pathname));
    }
    find("app").dataset.ready = true;
  }

  async openTrace(file) {
    if (!file) return;
    if (file.size > CONFIG.limits.trace_megabytes * 1e6) {
      return this.complain(`${file.name} is larger than ${CONFIG.limits.trace_megabytes} MB; use "unmask replay".`);
    }
    const reader = new FileReader();
    const read = new Promise((resolve) => reader.addEventListener("loadend", () => {
      find("file").value = "";
      resolve({ name: file.name, content: reader.result?.split(",")[1] ?? "" });
    }));
    reader.readAsDataURL(file);
    const answer = await this.opening("open", read, "Opening the trace…");
    if (!answer) return;
    this.newChat();
    for (const line of answer.feed.trim().split("\n")) this.take(JSON.parse(line));
    const [{ form }, { model, result }] = [answer, this.viewer.runs[0].data];
    this.answerInView = CONFIG.chats && form.tab === "generate" && result !== null;
    if (this.answerInView) form.turns.push({ role: "assistant", content: result.text });
    form.prompt = this.answerInView ? "" : form.turns.pop()?.content;
    const other = model === CONFIG.model ? "" : ", which this server does not run";
    this.viewer.setState(this.viewer.state, `A trace of ${model}${other}.`);
    this.fill(form);
  }

  fill({ tab, turns, sides, fault, ...boxes }) {
    for (const [id, text] of Object.entries(boxes)) if (typeof text === "string") find(id).value = text;
    Object.assign(this, { turns: CONFIG.chats ? turns : [], chat: null });
    find("system-box").open = Boolean(boxes.system);
    if (sides?.length === 2) this.sides.set(sides);
    else if (sides) this.controls.set(sides[0]);
    this.showTab(tab);
    if (fault) this.complain(fault);
  }

  async save(suffix, pressed) {
    const runs = this.viewer.runs.map((run) => run.data);
    const { seed } = runs[0].settings;
    // A seed is text in the page, since JavaScript would round a large one.
    const mark = this.connection.page;
    const marked = runs.map((run) => ({ ...run, settings: { ...run.settings, seed: mark + run.settings.seed } }));
    let content = JSON.stringify({ ...this.stamp, runs: marked }).replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
    if (suffix !== ".json") {
      pressed.disabled = true;
      const answer = await ask("export", { trace: content, suffix });
      pressed.disabled = false;
      if (answer.error) return this.complain(answer.error);
      content = Uint8Array.from(atob(answer.content), (character) => character.charCodeAt(0));
    }
    const link = Object.assign(make("a"), { href: URL.createObjectURL(new Blob([content])), download: `unmask-${seed}${suffix}` });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  }

  store() {
    if (!this.ready) return;
    const boxes = Object.fromEntries(["prompt", "system", "infill", "seed"].map((id) => [id, find(id).value]));
    const { preset, edits } = this.controls;
    const kept = { ...boxes, tab: this.tab, turns: this.kept, sides: [{ preset, edits }] };
    try {
      sessionStorage.setItem(STORED, JSON.stringify([kept, this.sides.sides, this.sides.about]));
    } catch {} // a frame may be denied storage
  }

  restore() {
    try {
      const [kept, sides, about] = JSON.parse(sessionStorage.getItem(STORED));
      const known = (listed) => listed.every(({ preset }) => preset in CONFIG.presets);
      this.fill({ ...kept, sides: known(kept.sides) ? kept.sides : null });
      if (known(sides)) this.sides.set(sides, about);
    } catch {} // nothing was stored
  }
}

new Page();
