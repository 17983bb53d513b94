// The output format. Each tab has its own, and keeps what was typed for each kind.
import { config, find } from "./host.js";

const FORMAT_HELP = {
  json_schema: "A JSON schema. If this is empty, any JSON object will do.",
  regex: "A regular expression",
  one_of: "One answer on each line",
};

export const freeText = () => ({ kind: "", texts: { json_schema: config.jsonExample.schema } });

export const sentFormat = ({ kind, texts }) => (kind ? { kind, text: texts[kind] ?? "" } : null);

export class FormatControl {
  constructor(onChange) {
    find("format").addEventListener("change", ({ target }) => {
      this.format.kind = target.value;
      onChange();
    });
    find("format-text").addEventListener("input", ({ target }) => {
      this.format.texts[this.format.kind] = target.value;
    });
  }

  show(format) {
    this.format = format;
    const { kind, text = "" } = sentFormat(format) ?? { kind: "" };
    const box = Object.assign(find("format-text"), { hidden: !kind });
    find("format").value = kind;
    box.placeholder = FORMAT_HELP[kind] ?? "";
    if (box.value !== text) box.value = text;
  }

  get title() {
    return find("format").selectedOptions[0].text;
  }
}
