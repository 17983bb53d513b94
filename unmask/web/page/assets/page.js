// The page: it holds the tabs, runs one request at a time for them, and draws the open one.
import { button, make, refill, setText } from "../../../runs/viewer/dom.js";
import { Viewer } from "../../../runs/viewer/viewer.js";
import { counted } from "../../../runs/viewer/words.js";
import { Chat } from "./chat.js";
import { CompareTab } from "./compare-tab.js";
import { Connection } from "./connection.js";
import { Controls } from "./controls.js";
import { EditTab } from "./edit-tab.js";
import { GenerateTab } from "./generate-tab.js";
import { config, find } from "./host.js";
import { ShareMenu } from "./share-menu.js";
import { canContinue, Steering } from "./steering.js";
import { Toast } from "./toast.js";

const BOXES = ["prompt", "system", "instruction"];

export class Page {
  used = false; // whether there is anything of the user's that a link or a trace could replace
  running = null; // the tab whose request is under way
  #drawn = false; // whether the viewer shows that request
  #intent = 0; // counts what the user asked for, so that a late answer can be dropped

  chat = new Chat();
  toast = new Toast();
  tabs = {
    generate: new GenerateTab(this),
    compare: new CompareTab(this),
    edit: new EditTab(this),
  };
  connection = new Connection((event) => this.#take(event));
  shareMenu = new ShareMenu(this);
  steering = new Steering((run, asked) => this.#branch(run, asked));
  controls = new Controls(() => this.draw());
  viewer = new Viewer(find("app").querySelector(".um"), () => {
    this.tabs.generate.keepAnswer();
    this.draw();
  });

  get tab() {
    return this.tabs[this.tabName];
  }

  get system() {
    return config.chats ? find("system").value : "";
  }

  // Whether an example may take the prompt's box.
  get hasNoDraft() {
    const prompts = [config.jsonExample, ...config.comparisons].map((one) => one.prompt);
    return ["", ...config.examples, ...prompts].includes(find("prompt").value.trim());
  }

  showTab(name) {
    find("app").dataset.tab = this.tabName = name;
    for (const one of find("tabs").children) one.ariaSelected = one.dataset.tab === name;
    // In a chat the box is below the answer, and otherwise above.
    const side = config.chats && name === "generate" ? "after" : "before";
    this.viewer.part("stage")[side](find("composer"));
    (name === "edit" ? find("edit-foot") : this.viewer.part("branching")).append(find("keep"));
    this.viewer.canSteer = name !== "edit";
    setText(this.viewer.part("empty"), this.tab.emptyText);
    find("examples").replaceChildren(
      ...this.tab.examples.map(({ title, run }) => {
        const chip = button(title, ({ detail }) => detail < 2 && run()); // once for a double click
        return Object.assign(chip, { title });
      }),
    );
    this.controls.show(this.tab);
  }

  // Stops whatever else is running. `drawn` is false for a request that has no canvas to show.
  start(tab, asked, drawn = true) {
    this.stop();
    this.#intent++;
    this.used = true;
    [this.running, this.#drawn] = [tab, drawn];
    this.connection.start(asked);
    if (drawn) {
      tab.session.setState("waiting");
      tab.session.outdated = asked.do !== "branch";
    }
    this.draw();
  }

  #branch(run, asked) {
    const { runs } = this.tab.session;
    if (runs.length >= config.mostRuns) {
      return this.toast.show(
        `A trace holds at most ${config.mostRuns} runs. Save it, and start again.`,
      );
    }
    this.viewer.inspector.close(true);
    this.start(this.tab, { ...asked, parent: runs.indexOf(run) });
  }

  stop(message = "") {
    const tab = this.running;
    if (!tab) return;
    this.running = null;
    this.connection.stop();
    if (this.#drawn) tab.session.setState("stopped", message);
    tab.stopped();
    this.draw();
  }

  #take(event) {
    const tab = this.running;
    if (event.kind === "close") this.running = null;
    if (this.#drawn) tab.session.take(event);
    tab.take(event);
    if (event.kind === "step") this.viewer.draw();
    else this.draw();
  }

  // The server's answer, unless it is an error or the user has started something else since.
  async whileOpening(status, asking) {
    this.stop();
    const intent = ++this.#intent;
    setText(find("opening"), status);
    const answer = await asking;
    setText(find("opening"), "");
    if (intent !== this.#intent) return null;
    if (answer.error) this.toast.show(answer.error);
    return answer.error ? null : answer;
  }

  sendToEditor(text) {
    this.tabs.edit.editor.setText({ text });
    this.showTab("edit");
    this.tabs.edit.editor.view.focus();
  }

  // Everything that the user has done, or the named parts of it.
  state(parts = null) {
    const boxes = Object.fromEntries(BOXES.map((id) => [id, find(id).value]));
    const all = { ...boxes, ...this.tabs, turns: this.chat.turns, tab: this.tabName };
    return parts ? Object.fromEntries(parts.map((part) => [part, all[part]])) : all;
  }

  restore(state) {
    for (const id of BOXES) if (id in state) find(id).value = state[id];
    for (const [name, tab] of Object.entries(this.tabs))
      if (name in state) tab.restore(state[name]);
    this.chat.turns = state.turns ?? this.chat.turns;
    this.showTab(state.tab ?? this.tabName);
  }

  // Call it before those parts of the state are replaced. The Undo can itself be undone.
  allowUndo(message, parts) {
    const interrupt = () => parts.some((part) => this.tabs[part] === this.running) && this.stop();
    interrupt();
    const before = JSON.stringify(this.state(parts));
    this.toast.show(message, () => {
      this.allowUndo("Restored.", parts);
      this.restore(JSON.parse(before));
    });
  }

  draw() {
    const { tab, viewer } = this;
    const { shown, branch, busy } = tab.session;
    const answer = shown.length === 1 || branch !== null ? shown.at(-1) : null;
    find("stop").disabled = find("edit-stop").disabled = !this.running;
    find("redo").disabled = !this.tabs.generate.canRedo;
    find("continue").hidden = !answer || busy || !canContinue(answer);
    setText(find("hint"), (branch === null && shown[0]?.data.form?.hint) || "");
    this.#drawChat(tab.turnsInView ?? []);
    this.#drawSummary();
    viewer.show(tab.session);
    this.shareMenu.draw();
  }

  #drawChat(turns) {
    const bubble = ({ role, content }) => make("p", `um-turn ${role}`, content ?? "");
    const pane = this.viewer.part("pane");
    if (refill(find("chat"), turns, () => turns.map(bubble))) pane.scrollTop = pane.scrollHeight;
  }

  // The line under the prompt, which lists whatever shapes the next run.
  #drawSummary() {
    const entries = this.controls.summary;
    const turns = this.tabName === "compare" ? this.chat.turns.length : 0;
    const newChat = () => this.tabs.generate.newChat();
    const clearSystem = () => {
      this.allowUndo("Removed the system prompt.", ["system"]);
      this.restore({ system: "" });
    };
    if (turns) entries.push({ text: `The chat's ${counted(turns, "message")}`, remove: newChat });
    if (this.system.trim()) entries.push({ text: "System prompt", remove: clearSystem });
    const chip = ({ text, remove }) =>
      Object.assign(button(`${text} ×`, remove), { ariaLabel: `Remove ${text}` });
    refill(find("summary"), entries, () => [
      make("span", "", "Next run:"),
      ...entries.map((entry) => (entry.remove ? chip(entry) : make("b", "", entry.text))),
    ]);
  }
}
