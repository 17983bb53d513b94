// The settings: a preset and the edits to it. Those two are all that is sent, so what runs is what
// is shown.
const find = (id) => element.querySelector(`#um-${id}`);
const FORMATS = ["json_schema", "regex", "one_of"];
const SLIDERS = ["length", "steps"];
const SLIDER_MOST = 256; // its box takes more
const RESOLVE_MS = 120;

function button(text, onClick, className = "") {
  const node = make("button", className, text);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

function presetOptions(names = Object.keys(CONFIG.presets)) {
  return names.map((name) => new Option(CONFIG.presets[name].title, name));
}

// As far as they can be told without the server.
function presetValues(preset, edits) {
  const { values, stepsFollow } = CONFIG.presets[preset];
  return { ...values, ...(stepsFollow && edits.length ? { steps: edits.length } : {}) };
}

class Controls {
  constructor(infill, onChange) {
    Object.assign(this, { infill, onChange, preset: CONFIG.frontRow[0], edits: {}, boxes: {}, asked: 0 });
    this.chips = CONFIG.frontRow.map((name) => {
      const chip = button(CONFIG.presets[name].title, () => this.choose(name));
      chip.dataset.preset = name;
      return chip;
    });
    const others = Object.keys(CONFIG.presets).filter((name) => !CONFIG.frontRow.includes(name));
    find("more-presets").append(...presetOptions(others));
    find("more-presets").addEventListener("change", ({ target }) => target.value && this.choose(target.value));
    find("more-presets").before(...this.chips);
    find("restore").addEventListener("click", () => this.choose(this.preset));
    find("format").addEventListener("change", ({ target }) => this.setFormat(target.value));
    for (const name of SLIDERS) {
      this.boxes[name] = find(name);
      for (const id of [name, `${name}-slider`]) {
        find(id).addEventListener("input", ({ target }) => this.edit(name, target.value));
      }
    }
    this.addAdvanced();
    // A box is left alone while it is typed in, and shows its value again afterwards.
    find("settings").addEventListener("change", (event) => event.target.matches("input, textarea") && this.draw(true));
  }

  addAdvanced() {
    const groups = { Output: find("output") };
    for (const described of CONFIG.settings) {
      const { name, kind, options, label, about, group } = described;
      if ([...SLIDERS, "seed"].includes(name)) continue;
      let box = make(FORMATS.includes(name) ? "textarea" : "input");
      if (options.length) box = make("select", "", ...options.map((one) => new Option(one)));
      else if (box.tagName === "INPUT") box.type = kind === "boolean" ? "checkbox" : "text";
      box.placeholder = { one_of: "One a line", options: "name=value" }[name] ?? "none";
      box.id = `um-setting-${name}`;
      box.spellcheck = false;
      box.addEventListener("input", () => this.edit(name, kind === "boolean" ? box.checked : box.value));
      this.boxes[name] = box;
      const row = make("div", "um-setting", make("label", "", make("span", "", label), box), make("small", "", about));
      groups[group] ??= find("groups").appendChild(make("fieldset", "", make("legend", "", group)));
      groups[group].append(row);
    }
  }

  // A preset says how to decode, so the shape of the output outlasts it.
  choose(preset) {
    const kept = Object.entries(this.edits).filter(([name]) => FORMATS.includes(name));
    this.set({ preset, edits: Object.fromEntries(kept) });
  }

  setFormat(format, text) {
    const edits = Object.entries(this.edits).filter(([name]) => !FORMATS.includes(name));
    text ??= format === "json_schema" ? CONFIG.jsonExample.schema : "";
    this.set({ preset: this.preset, edits: Object.fromEntries(format ? [...edits, [format, text]] : edits) });
  }

  edit(name, value) {
    const edits = { ...this.edits, [name]: value };
    if (value === null || (value === "" && !FORMATS.includes(name))) delete edits[name];
    this.set({ preset: this.preset, edits }, this.resolved);
  }

  // The server then fills in what follows from the edits, such as the order without a lattice.
  set({ preset, edits }, resolved = null) {
    Object.assign(this, { preset, edits, resolved, fault: "" });
    this.draw();
    this.onChange();
    clearTimeout(this.timer);
    const asked = ++this.asked;
    if (!Object.keys(edits).length && this.infill() === null) return this.show(null);
    this.timer = setTimeout(async () => {
      const { values, error } = await ask("resolve", { sides: [this.side], infill: this.infill() });
      if (asked === this.asked) this.show(values ?? this.resolved, error);
    }, RESOLVE_MS);
  }

  show(resolved, fault = "") {
    Object.assign(this, { resolved, fault });
    this.draw();
  }

  get values() {
    const own = presetValues(this.preset, this.edits);
    const steps = CONFIG.presets[this.preset].stepsFollow && this.edits.length && this.infill() === null ? { steps: own.steps } : {};
    return { ...own, ...this.resolved, ...steps, ...this.edits };
  }

  acts(name, values = this.values) {
    if (name === "length") return this.infill() === null;
    const { needs = {} } = CONFIG.settings.find((one) => one.name === name) ?? {};
    return Object.entries(needs).every(([other, allowed]) => allowed.map(String).includes(String(values[other])));
  }

  // A greyed control says nothing.
  get side() {
    const acting = Object.entries(this.edits).filter(([name]) => this.acts(name));
    return { preset: this.preset, edits: Object.fromEntries(acting) };
  }

  draw(focusedToo = false) {
    const { values, edits, preset } = this;
    for (const [name, box] of Object.entries(this.boxes)) {
      box.disabled = !this.acts(name, values);
      box.closest(".um-setting").classList.toggle("edited", name in edits);
      if (box.type === "checkbox") box.checked = values[name];
      else if (focusedToo || box !== document.activeElement || box.tagName === "SELECT") {
        box.value = name === "length" && box.disabled ? this.resolved?.length ?? "" : values[name];
      }
    }
    for (const name of SLIDERS) {
      const slider = find(`${name}-slider`);
      slider.max = Math.max(SLIDER_MOST, Number(values[name]) || 0);
      Object.assign(slider, { value: find(name).value, disabled: find(name).disabled });
    }
    const rate = Math.max(1, find("length").value / values.steps);
    const fixed = values.commit === "schedule" || values.block_length === "1";
    const each = `${fixed ? "" : "At least "}${Number(rate.toFixed(1))} ${rate === 1 ? "token" : "tokens"} a step`;
    find("rate").textContent = Number.isFinite(rate) && this.infill() === null ? each : "";

    const format = FORMATS.find((name) => name in edits) ?? "";
    find("format").value = format;
    for (const name of FORMATS) this.boxes[name].closest(".um-setting").hidden = name !== format;
    for (const chip of this.chips) chip.setAttribute("aria-pressed", chip.dataset.preset === preset);
    find("more-presets").value = CONFIG.frontRow.includes(preset) ? "" : preset;
    find("more-presets").classList.toggle("chosen", !CONFIG.frontRow.includes(preset));
    find("preset-about").textContent = CONFIG.presets[preset].about;
    find("fault").textContent = this.fault;
    this.drawEdits();
  }

  drawEdits() {
    const names = Object.keys(this.edits);
    find("edited").hidden = !names.length;
    find("restore").hidden = names.every((name) => FORMATS.includes(name));
    find("restore").textContent = `Restore ${CONFIG.presets[this.preset].title}`;
    const label = (name) => CONFIG.settings.find((one) => one.name === name)?.label ?? name;
    if (this.listed === String(names)) return; // a chip that was replaced under a click would miss it
    this.listed = String(names);
    find("edits").replaceChildren(...names.map((name) => button(`${label(name)} ×`, () => this.edit(name, null), "um-edit")));
  }
}
