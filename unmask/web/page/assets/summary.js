// The line under the prompt that lists whatever shapes the next run.
import { button, make, refill } from "../../../runs/viewer/dom.js";
import { config, find } from "./host.js";
import { described } from "./presets.js";

const shortened = (text) => (text.length > 16 ? `${text.slice(0, 15)}…` : text);

// An entry is {text}, with `remove` if one click takes it back.
export function drawSummary(entries) {
  refill(find("summary"), entries, () => [
    make("span", "", "Next run:"),
    ...entries.map(({ text, remove }) => {
      if (!remove) return make("b", "", text);
      const chip = button(`${text} ×`, remove);
      return Object.assign(chip, { ariaLabel: `Remove ${text}`, title: "Remove" });
    }),
  ]);
}

export function settingEntries(controls) {
  const { preset, edits } = controls.sent;
  const edited = Object.entries(edits).map(([name, value]) => {
    const shown = { true: "on", false: "off" }[value] ?? value.replaceAll("\n", ", ");
    const text = `${described(name)?.label ?? name} ${shortened(shown)}`;
    return { text, remove: () => controls.edit(name, "") };
  });
  return [{ text: config.presets[preset].title }, ...edited];
}
