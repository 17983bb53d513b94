// Compare: two settings on one prompt, after the chat's earlier turns.
import { counted } from "../../../runs/viewer/words.js";
import { asMessages } from "./chat.js";
import { config, find } from "./host.js";
import { SIZES } from "./presets.js";
import { Tab } from "./tab.js";

export class CompareTab extends Tab {
  sides = structuredClone(config.comparisons[0].sides);
  emptyText = "Choose an example, or press Generate. Both answers fill in here.";
  hint = config.comparisons[0].about;

  get examples() {
    return config.comparisons.map(({ title, about, sides }) => {
      const run = () => {
        const isExample = (one) => JSON.stringify(one.sides) === JSON.stringify(this.sides);
        if (!config.comparisons.some(isExample)) {
          this.page.allowUndo("The example replaced the settings of both sides.", ["compare"]);
        }
        Object.assign(this, { sides: structuredClone(sides), hint: about });
        if (!this.#turns.at(-1).content.trim()) find("prompt").value = config.examples[0];
        this.generate();
      };
      return { title, run };
    });
  }

  get summary() {
    const { turns } = this.page.chat;
    const names = { text: this.named.map((side) => side.label).join(" against ") };
    if (!turns.length) return [names];
    const remove = () => this.page.tabs.generate.newChat();
    return [names, { text: `The chat's ${counted(turns.length, "message")}`, remove }];
  }

  get named() {
    const [left, right] = this.sides;
    if (left.label !== right.label) return this.sides;
    const placed = (side, place) => ({ ...side, label: `${side.label} (${place})`.trim() });
    return [placed(left, "left"), placed(right, "right")];
  }

  // With an empty box, the chat's last question is asked again.
  get #turns() {
    const [{ chat }, text] = [this.page, find("prompt").value];
    return !text.trim() && chat.upToLastQuestion.length
      ? chat.upToLastQuestion
      : chat.withQuestion(text);
  }

  generate() {
    const messages = asMessages(this.#turns, this.page.system);
    this.page.start(this, { do: "generate", messages, sides: this.named, hint: this.hint });
  }

  edit(number, name, value) {
    const side = this.sides[number];
    if (SIZES.includes(name)) {
      side.edits[name] = value;
      return;
    }
    side[name] = value;
    // Its name and the hint no longer describe it.
    side.label = `${config.presets[side.preset].title}${side.more.trim() ? ", changed" : ""}`;
    this.hint = "";
  }
}
