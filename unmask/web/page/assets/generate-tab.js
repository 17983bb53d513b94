// Generate: one answer to a prompt, or a chat.
import { Session } from "../../../runs/viewer/session.js";
import { asMessages } from "./chat.js";
import { config, find } from "./host.js";
import { Tab } from "./tab.js";

export class GenerateTab extends Tab {
  #unconfirmed = null; // what was typed of the last message, until the server has accepted it
  #exampleEdits = {}; // an example's format lasts for its own answer only

  get examples() {
    const { prompt, schema } = config.jsonExample;
    const json = () => this.#tryExample(prompt, { format: "json_schema", json_schema: schema });
    const plain = config.examples.map((title) => ({ title, run: () => this.#tryExample(title) }));
    return [...plain, { title: "An answer in JSON", run: json }];
  }

  // The last answer is left out while the canvas shows it, or is about to.
  get turnsInView() {
    const { chat } = this.page;
    if (!config.chats) return [];
    return this.session.busy || this.#result ? chat.upToLastQuestion : chat.turns;
  }

  get canRedo() {
    return this.page.chat.upToLastQuestion.length > 0 || this.session.runs.length > 0;
  }

  get #result() {
    return this.session.shown.at(-1)?.data.result;
  }

  generate() {
    const text = find("prompt").value;
    if (!text.trim() && config.chats) return find("prompt").focus(); // as after a double click
    if (config.chats) find("prompt").value = "";
    this.#ask(text, text, {});
  }

  redo() {
    const { chat, controls } = this.page;
    const turns = config.chats ? chat.upToLastQuestion : this.session.runs[0].data.messages;
    this.#send(turns, controls.sent[0].edits.format ? {} : this.#exampleEdits);
  }

  newChat() {
    const { page } = this;
    if (page.running === this) page.stop();
    if (!page.chat.turns.length) return;
    page.allowUndo("Started a new chat.", ["turns", "generate"]);
    page.chat.turns = [];
    this.session = new Session();
    page.draw();
  }

  // An example runs without the box if the box holds a draft.
  #tryExample(text, edits = {}) {
    if (this.page.hasNoDraft) find("prompt").value = config.chats ? "" : text;
    this.#ask(text, "", edits);
  }

  #ask(content, typed, edits) {
    const { page } = this;
    this.#exampleEdits = edits;
    if (!config.chats) return this.#send([{ role: "user", content }], edits);
    page.stop();
    page.chat.turns = page.chat.withQuestion(content);
    this.session = new Session();
    this.#send(page.chat.turns, edits);
    this.#unconfirmed = typed;
  }

  #send(turns, edits) {
    const [side] = this.page.controls.sent;
    const sides = [{ ...side, edits: { ...side.edits, ...edits } }];
    this.page.start(this, { do: "generate", messages: asMessages(turns, this.page.system), sides });
  }

  take({ kind, error }) {
    if (kind === "result") this.keepAnswer();
    if (error && this.#unconfirmed !== null) {
      // The message was refused, so it goes back into the box, before anything typed since.
      const box = find("prompt");
      box.value = [this.#unconfirmed, box.value].filter(Boolean).join("\n\n");
      this.page.chat.turns.pop();
    }
    this.#unconfirmed = null;
  }

  stopped() {
    if (this.#unconfirmed === "") this.page.chat.turns.pop(); // an example that never began
    this.#unconfirmed = null;
  }

  // The chat goes on from the finished answer that was last in view.
  keepAnswer() {
    if (config.chats && this.#result) this.page.chat.answer(this.#result.text);
  }
}
