// Generate: one answer to a prompt, or a chat.
import { Session } from "../../../runs/viewer/session.js";
import { asMessages } from "./chat.js";
import { config, find } from "./host.js";
import { settingEntries } from "./summary.js";
import { Tab } from "./tab.js";

export class GenerateTab extends Tab {
  #unconfirmed = null; // a typed message, until the server has accepted it

  get examples() {
    const { prompt, schema } = config.jsonExample;
    const { format, page } = this;
    const plain = (text) => () => {
      if (format.kind === "json_schema" && format.texts.json_schema === schema) format.kind = "";
      this.#tryExample(text);
    };
    const json = () => {
      if (![schema, ""].includes(format.texts.json_schema)) {
        page.allowUndo("The example replaced your schema.", ["generate"]);
      }
      this.fill({ format: { kind: "json_schema", text: schema }, hint: "" });
      this.#tryExample(prompt);
    };
    return [
      { title: "An answer in JSON", run: json },
      ...config.examples.map((title) => ({ title, run: plain(title) })),
    ];
  }

  get summary() {
    return settingEntries(this.page.controls);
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
    this.#ask(text);
    this.#unconfirmed = config.chats ? text : null;
  }

  redo() {
    if (config.chats) this.#send(this.page.chat.upToLastQuestion);
    else this.#send(this.session.runs[0].data.messages);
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
  #tryExample(text) {
    const box = find("prompt");
    const known = ["", config.jsonExample.prompt, ...config.examples];
    if (known.includes(box.value.trim())) box.value = config.chats ? "" : text;
    this.#ask(text);
  }

  #ask(content) {
    const { page } = this;
    if (!config.chats) return this.#send([{ role: "user", content }]);
    page.stop();
    page.chat.turns = page.chat.withQuestion(content);
    this.session = new Session();
    this.#send(page.chat.turns);
  }

  #send(turns) {
    const messages = asMessages(turns, this.page.system);
    this.page.start(this, { do: "generate", messages, sides: [this.page.controls.sent] });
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
    this.#unconfirmed = null;
  }

  // The chat goes on from the finished answer that was last in view.
  keepAnswer() {
    if (config.chats && this.#result) this.page.chat.answer(this.#result.text);
  }
}
