// Compare: two settings on one prompt, after the chat's earlier turns.
import { asMessages } from "./chat.js";
import { config, find } from "./host.js";
import { Tab } from "./tab.js";

export class CompareTab extends Tab {
  sides = structuredClone(config.comparisons[0].sides);
  emptyText = "Choose an example, or press Generate. Both answers fill in here.";

  get examples() {
    return config.comparisons.map(({ title, prompt, sides }) => {
      const run = () => {
        const isExample = (one) => JSON.stringify(one.sides) === JSON.stringify(this.sides);
        if (!config.comparisons.some(isExample)) {
          this.page.allowUndo("The example replaced the settings of both sides.", ["compare"]);
        }
        this.sides = structuredClone(sides);
        this.page.controls.show(this);
        if (this.page.hasNoDraft && !this.page.chat.turns.length) find("prompt").value = prompt;
        this.generate();
      };
      return { title, run };
    });
  }

  // With an empty box, the chat's last question is asked again.
  generate() {
    const [{ chat, system, controls }, text] = [this.page, find("prompt").value];
    const isAgain = !text.trim() && chat.upToLastQuestion.length;
    const messages = asMessages(isAgain ? chat.upToLastQuestion : chat.withQuestion(text), system);
    this.page.start(this, { do: "generate", messages, sides: controls.sent });
  }
}
