// The two sides of a comparison. Each is a preset, a length, steps and further settings.
class Sides {
  constructor(onChange) {
    this.onChange = onChange;
    this.cards = ["Left", "Right"].map((place, number) => {
      const card = find("card").firstElementChild.cloneNode(true);
      const box = (name) => card.querySelector(`[name="${name}"]`);
      box("preset").append(...presetOptions());
      for (const one of card.querySelectorAll("[name]")) {
        one.setAttribute("aria-label", `${place} ${one.name === "more" ? "settings" : one.name}`);
        one.addEventListener("input", () => this.edit(number, one.name, one.value));
      }
      find("cards").append(card);
      return { box, title: card.querySelector("h3") };
    });
  }

  set(sides, about = "") {
    this.sides = structuredClone(sides);
    find("look-for").textContent = this.about = about;
    this.draw();
    this.onChange();
  }

  edit(number, name, value) {
    const side = this.sides[number];
    if (SLIDERS.includes(name)) side.edits[name] = value;
    else side[name] = value;
    if (name === "preset") side.more = ""; // those were changes to another preset
    if (SLIDERS.includes(name)) return this.set(this.sides, this.about);
    // The name that it came with no longer describes it.
    side.label = `${CONFIG.presets[side.preset].title}${side.more.trim() ? ", changed" : ""}`;
    this.set(this.sides);
  }

  get named() {
    const alike = this.sides[0].label === this.sides[1].label;
    return this.sides.map((side, i) => ({ ...side, label: alike ? `${side.label} (${i ? "right" : "left"})` : side.label }));
  }

  draw() {
    this.named.forEach(({ label, preset, edits, more }, number) => {
      const { box, title } = this.cards[number];
      title.textContent = label;
      const values = presetValues(preset, edits);
      const shown = { preset, more, length: edits.length ?? values.length, steps: edits.steps ?? values.steps };
      for (const [name, value] of Object.entries(shown)) if (box(name).value !== value) box(name).value = value;
      for (const name of SLIDERS) box(name).placeholder = values[name];
    });
  }
}
