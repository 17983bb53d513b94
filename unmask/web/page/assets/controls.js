// The panel of settings. It edits the open tab's side or, in a comparison, one side or both. A
// side's preset and edits are all that is sent, so what runs is what is shown.
import { make, refill, setText } from "../../../runs/viewer/dom.js";
import { ask } from "./connection.js";
import { config, find } from "./host.js";

const RESOLVE_MS = 120;
const PLACES = ["Left", "Right"];
const settings = new Map(config.settings.map((one) => [one.name, one]));

export class Controls {
  #boxes = {};
  #resolved = new WeakMap(); // for each side, what the server says that its edits come to
  #asked = 0;

  constructor(onChange) {
    this.onChange = onChange;
    const groups = {};
    for (const setting of config.settings) {
      const { name, group, about, label } = setting;
      const box = Object.assign(newBox(setting), { id: `um-setting-${name}` });
      box.addEventListener("input", () => this.edit(name, box[valueProperty(box)]));
      this.#boxes[name] = box;
      const row = make("div", "um-setting", make("label", "", make("span", "", label), box));
      if (group) groups[group] ??= make("fieldset", "", make("legend", "", group));
      if (group || name === "preset") row.append(make("small", "", about));
      else row.title = about;
      (groups[group] ?? find("leading")).append(row);
    }
    find("groups").append(...Object.values(groups));
    find("which").addEventListener("change", () => this.#draw());
    // A box is left alone while it is typed in, and shows its value again afterwards.
    find("settings").addEventListener("focusout", ({ target }) => this.#draw(target));
  }

  show(tab) {
    this.tab = tab;
    this.#refresh();
  }

  // The sides that the boxes stand for.
  get #chosen() {
    const [{ sides }, { value }] = [this.tab, find("which").querySelector(":checked")];
    return sides.length > 1 && value ? [sides[value]] : sides;
  }

  // An empty value takes the edit back.
  edit(name, value, sides = this.#chosen) {
    const contrast = () => JSON.stringify(this.#differences.map((one) => one.edits));
    const before = contrast();
    for (const side of sides) {
      if (name === "preset") side.preset = value;
      else if (value === "") delete side.edits[name];
      else side.edits[name] = value;
      if (name === "preset") this.#resolved.delete(side);
      else delete this.#resolved.get(side)?.[name];
    }
    // An example's names and hint hold only while the sides differ as they did.
    if (contrast() !== before) for (const side of this.tab.sides) side.label = side.hint = "";
    this.#refresh();
  }

  // The server fills in what follows from the edits, such as the order without a lattice.
  #refresh() {
    this.#draw();
    clearTimeout(this.timer);
    const [asked, { sides, infill }] = [++this.#asked, this.tab];
    this.timer = setTimeout(async () => {
      const { values = [], error = "" } = await ask("resolve", { sides: this.sent, infill });
      if (asked !== this.#asked) return;
      for (const [number, side] of sides.entries()) this.#resolved.set(side, values[number]);
      setText(find("fault"), error);
      this.#draw();
    }, RESOLVE_MS);
  }

  #values(side) {
    const { preset, edits } = side;
    return { ...config.presets[preset].values, ...this.#resolved.get(side), ...edits, preset };
  }

  #acts(name, side) {
    if (name === "length") return this.tab.infill === null;
    if (name === "temperature" && !("choice" in side.edits)) return true; // it sets the choice
    const [values, needs] = [this.#values(side), Object.entries(settings.get(name)?.needs ?? {})];
    return needs.every(([other, allowed]) => allowed.map(String).includes(String(values[other])));
  }

  // An edit that has no effect is not sent.
  #edits(side) {
    return Object.fromEntries(
      Object.entries(side.edits).filter(([name]) => this.#acts(name, side)),
    );
  }

  // What the user has set differently on the two sides, each as {name, edits, texts}.
  get #differences() {
    const { sides } = this.tab;
    const chosen = sides.map((side) => ({ preset: side.preset, ...this.#edits(side) }));
    const isChosen = (name) => chosen.some((one) => name in one);
    return [...settings.keys()].filter(isChosen).flatMap((name) => {
      const [edits, values] = [chosen, sides.map((side) => this.#values(side))].map((all) =>
        all.map((one) => one[name]),
      );
      const texts = values.map((value) => shown(name, value));
      return new Set(values).size > 1 ? { name, edits: [name, ...edits], texts } : [];
    });
  }

  // The sides as they are sent. In a comparison each is named by what differs.
  get sent() {
    const { sides } = this.tab;
    return sides.map((side, number) => {
      const parts = this.#differences.map(({ name, texts }) =>
        name === "preset" ? texts[number] : `${labelOf(name)} ${texts[number]}`,
      );
      const label = sides.length > 1 ? side.label || parts.join(", ") || PLACES[number] : "";
      return { ...side, label, edits: this.#edits(side) };
    });
  }

  // What shapes the next run on every side, each as {text}, with `remove` if it can be taken back.
  get summary() {
    const { sent } = this;
    const differs = this.#differences.map((one) => one.name);
    const edited = Object.entries(sent[0].edits)
      .filter(([name]) => !differs.includes(name) && !settings.get(name)?.needs.format)
      .map(([name, value]) => {
        const text = `${labelOf(name)} ${shown(name, value)}`;
        return { text, remove: () => this.edit(name, "", this.tab.sides) };
      });
    const names = sent.map((side) => side.label || shown("preset", side.preset));
    return [{ text: names.join(" against ") }, ...edited];
  }

  #draw(leaving = null) {
    const sides = this.#chosen;
    const all = sides.map((side) => this.#values(side));
    for (const [name, box] of Object.entries(this.#boxes)) {
      const [value, differs] = [all[0][name], all[0][name] !== all.at(-1)[name]];
      box.disabled = !sides.some((side) => this.#acts(name, side));
      const isEdited = sides.some((side) => name in side.edits);
      box.classList.toggle("edited", isEdited);
      box.indeterminate = differs;
      box.placeholder = differs ? "differs" : settings.get(name).placeholder;
      const isTypedIn = box === document.activeElement && box !== leaving && "maxLength" in box;
      if (box.type === "checkbox") box.checked = value;
      else if (box.tagName === "SELECT") box.value = differs ? null : value;
      else if (!isTypedIn) box.value = differs ? "" : value;
    }
    const about = config.presets[this.#boxes.preset.value]?.about ?? "";
    setText(find("leading").querySelector("small"), about);
    const rows = this.#differences;
    const row = ({ name, texts }) => {
      const cells = [labelOf(name), ...texts].map((text) => make("td", "", text));
      return Object.assign(make("tr", "", ...cells), { title: settings.get(name).about });
    };
    refill(find("differences"), rows, () => rows.map(row));
    this.onChange();
  }
}

const valueProperty = (box) => (box.type === "checkbox" ? "checked" : "value");

const labelOf = (name) => settings.get(name)?.label ?? name;

function shown(name, value) {
  const words = { true: "on", false: "off", "": "none", ...settings.get(name)?.titles };
  const text = Object.hasOwn(words, value) ? words[value] : String(value).replaceAll("\n", ", ");
  return text.length > 24 ? `${text.slice(0, 23)}…` : text;
}

function newBox({ kind, titles }) {
  const options = Object.entries(titles).map(([value, title]) => new Option(title, value));
  if (options.length) return make("select", "", ...options);
  if (["array", "object"].includes(kind))
    return Object.assign(make("textarea"), { spellcheck: false });
  return Object.assign(make("input"), { type: kind === "boolean" ? "checkbox" : "text" });
}
