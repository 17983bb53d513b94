// The settings of a comparison: for each side a preset, a length, steps and other changes.
import { setText } from "../../../runs/viewer/dom.js";
import { find } from "./host.js";
import { presetOptions, presetValues, SIZES } from "./presets.js";

export class Cards {
  // `onEdit(number, name, value)` is told which side and which box were changed.
  constructor(onEdit) {
    this.cards = ["Left", "Right"].map((place, number) => {
      const card = find("card").firstElementChild.cloneNode(true);
      card.querySelector("select").append(...presetOptions());
      for (const box of card.querySelectorAll("[name]")) {
        box.ariaLabel = `${place} ${box.name === "more" ? "settings" : box.name}`;
        box.addEventListener("input", () => onEdit(number, box.name, box.value));
      }
      return find("cards").appendChild(card);
    });
  }

  show(sides) {
    sides.forEach((side, number) => {
      const card = this.cards[number];
      const defaults = presetValues(side);
      const values = { ...defaults, ...side.edits, preset: side.preset, more: side.more };
      setText(card.querySelector("h3"), side.label);
      for (const box of card.querySelectorAll("[name]")) {
        if (box.value !== values[box.name]) box.value = values[box.name];
        if (SIZES.includes(box.name)) box.placeholder = defaults[box.name];
      }
    });
  }
}
