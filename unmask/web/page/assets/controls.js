// The panel of settings. It edits the open tab's side: a preset and the edits to it. Those two are
// all that is sent, so what runs is what is shown.
import { button, make, setText } from "../../../runs/viewer/dom.js";
import { ask } from "./connection.js";
import { config, find } from "./host.js";
import { described, presetOptions, presetValues, SIZES } from "./presets.js";

const SLIDER_MOST = 256; // its box takes more
const RESOLVE_MS = 120;
const PLACEHOLDERS = { array: "One on each line", object: "JSON, or name=value" };

export class Controls {
  #boxes = {};
  #resolved = null; // what the server says that the edits come to
  #asked = 0;

  // `infill()` gives the text with holes that these settings are for, or null.
  constructor(infill, onChange) {
    Object.assign(this, { infill, onChange });
    this.#addPresets();
    for (const name of SIZES) {
      this.#boxes[name] = find(name);
      for (const box of [find(name), find(`${name}-slider`)]) {
        box.addEventListener("input", () => this.edit(name, box.value));
      }
    }
    const groups = {};
    for (const setting of config.settings.filter(({ name }) => !SIZES.includes(name))) {
      const { name, group } = setting;
      const leads = config.leading.includes(name);
      if (!leads) groups[group] ??= make("fieldset", "", make("legend", "", group));
      (leads ? find("leading") : groups[group]).append(this.#newRow(setting, leads));
    }
    find("groups").append(...Object.values(groups));
    // A box is left alone while it is typed in, and shows its value again afterwards.
    find("settings").addEventListener("focusout", ({ target }) => this.#draw(target));
  }

  #addPresets() {
    this.chips = config.frontRow.map((name) => {
      const chip = button(config.presets[name].title, () => this.choose(name));
      chip.dataset.preset = name;
      return chip;
    });
    const more = find("more-presets");
    const others = Object.keys(config.presets).filter((name) => !config.frontRow.includes(name));
    more.append(...presetOptions(others));
    more.hidden = !others.length;
    more.addEventListener("change", () => more.value && this.choose(more.value));
    more.before(...this.chips);
  }

  #newRow({ name, kind, options, label, about }, leads) {
    const box = Object.assign(newBox(kind, options), { id: `um-setting-${name}` });
    box.addEventListener("input", () =>
      this.edit(name, kind === "boolean" ? box.checked : box.value),
    );
    this.#boxes[name] = box;
    const row = make("div", "um-setting", make("label", "", make("span", "", label), box));
    if (leads) row.title = about;
    else row.append(make("small", "", about));
    return row;
  }

  show(side) {
    this.side = side;
    this.refresh();
  }

  // A preset says how to decode, so what the output must be like outlasts it.
  choose(preset) {
    const edits = Object.entries(this.side.edits);
    const kept = edits.filter(([name]) => described(name)?.group === "Output");
    Object.assign(this.side, { preset, edits: Object.fromEntries(kept) });
    this.refresh();
  }

  // An empty value takes the edit back.
  edit(name, value) {
    if (value === "") delete this.side.edits[name];
    else this.side.edits[name] = value;
    this.refresh(this.#resolved && { ...this.#resolved, [name]: presetValues(this.side)[name] });
  }

  // The server then fills in what follows from the edits, such as the order without a lattice.
  refresh(meanwhile = null) {
    this.#take(meanwhile, "");
    clearTimeout(this.timer);
    const asked = ++this.#asked;
    this.timer = setTimeout(async () => {
      const { values, error } = await ask("resolve", { sides: [this.sent], infill: this.infill() });
      if (asked === this.#asked) this.#take(values ?? null, error ?? "");
    }, RESOLVE_MS);
  }

  #take(resolved, fault) {
    this.#resolved = resolved;
    setText(find("fault"), fault);
    this.#draw();
    this.onChange();
  }

  get values() {
    return { ...presetValues(this.side), ...this.#resolved, ...this.side.edits };
  }

  // A greyed control has no effect, and is not sent.
  get sent() {
    const { values, side } = this;
    const acting = Object.entries(side.edits).filter(([name]) => this.#acts(name, values));
    return { preset: side.preset, edits: Object.fromEntries(acting) };
  }

  #acts(name, values) {
    if (name === "length") return this.infill() === null;
    if (name === "temperature" && !("choice" in this.side.edits)) return true; // it sets the choice
    const needs = Object.entries(described(name)?.needs ?? {});
    return needs.every(([other, allowed]) => allowed.map(String).includes(String(values[other])));
  }

  #draw(leaving = null) {
    const { values, side } = this;
    for (const [name, box] of Object.entries(this.#boxes)) {
      box.disabled = !this.#acts(name, values);
      const { classList } = box.closest(".um-setting");
      classList.toggle("edited", name in side.edits);
      classList.toggle("idle", box.disabled);
      const typedIn = box === document.activeElement && box !== leaving && box.tagName !== "SELECT";
      if (box.type === "checkbox") box.checked = values[name];
      else if (!typedIn) box.value = name === "length" && box.disabled ? "" : values[name];
    }
    for (const name of SIZES) {
      const { value, disabled } = this.#boxes[name];
      const max = Math.max(SLIDER_MOST, Number(value) || 0);
      Object.assign(find(`${name}-slider`), { max, value: value || 0, disabled });
    }
    const inFront = config.frontRow.includes(side.preset);
    for (const chip of this.chips) chip.ariaPressed = chip.dataset.preset === side.preset;
    find("more-presets").value = inFront ? "" : side.preset;
    find("more-presets").classList.toggle("chosen", !inFront);
    setText(find("preset-about"), config.presets[side.preset].about);
    setText(find("rate"), this.infill() === null ? rateOf(values) : "The holes set the length.");
  }
}

function newBox(kind, options) {
  if (options.length && kind !== "array")
    return make("select", "", ...options.map((one) => new Option(one)));
  if (kind === "boolean") return Object.assign(make("input"), { type: "checkbox" });
  const placeholder = PLACEHOLDERS[kind];
  const box = Object.assign(make(placeholder ? "textarea" : "input"), { spellcheck: false });
  return Object.assign(box, placeholder ? { placeholder } : { type: "text", placeholder: "none" });
}

function rateOf({ length, steps, commit, block_length, max_length }) {
  const rate = Math.max(1, length / steps);
  if (!Number.isFinite(rate)) return "";
  const fixed = commit === "schedule" || block_length === "1";
  const tokens = `${Number(rate.toFixed(1))} ${rate === 1 ? "token" : "tokens"}`;
  const growth = Number(max_length) > Number(length) ? `; may grow to ${max_length}` : "";
  return `${fixed ? "" : "At least "}${tokens} per step${growth}`;
}
