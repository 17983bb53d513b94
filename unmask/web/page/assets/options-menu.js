// The options for one marked stretch of the editor. The one under the pointer, or with the focus,
// is shown in place in the text.
import { button, placeBelow } from "../../../runs/viewer/dom.js";
import { find } from "./host.js";

export class OptionsMenu {
  node = find("menu");
  mark = null;

  constructor(editor) {
    this.editor = editor;
    find("dismiss").addEventListener("click", () => this.#dismiss());
    find("editor").addEventListener("keydown", (event) => this.mark && this.#navigate(event));
    find("sheet").addEventListener("scroll", () => this.mark && this.#place());
    this.node.addEventListener("pointerleave", () => {
      if (this.mark && !this.node.contains(document.activeElement)) editor.draw();
    });
    document.addEventListener("click", (event) => {
      if (!event.composedPath().includes(find("editor"))) this.close();
    });
  }

  open(mark, { focus }) {
    this.mark = mark;
    const options = mark.options.map((text) => {
      const option = button(text.trim() || "(delete)", () => this.#accept(text));
      for (const type of ["focus", "pointermove"]) {
        option.addEventListener(type, () => this.mark && this.editor.draw({ mark, text }));
      }
      return option;
    });
    find("options").replaceChildren(...options);
    this.node.hidden = false;
    this.#reveal();
    this.#place();
    if (focus) this.node.querySelector("button").focus({ preventScroll: true });
  }

  close() {
    if (!this.mark) return;
    if (this.node.contains(document.activeElement)) this.editor.box.focus({ preventScroll: true });
    this.mark = null;
    this.node.hidden = true;
    this.editor.draw();
  }

  #reveal() {
    const sheet = find("sheet");
    const [mark, frame] = [this.editor.draw(), sheet].map((node) => node?.getBoundingClientRect());
    if (mark && (mark.top < frame.top || mark.bottom > frame.bottom)) {
      sheet.scrollTop += mark.top - frame.top - frame.height / 3;
    }
  }

  // Below the longest preview, so that the menu neither covers one nor moves between them.
  #place() {
    const { mark, editor } = this;
    const boxOf = (preview) => (editor.draw(preview) ?? editor.box).getBoundingClientRect();
    const bottoms = mark.options.map((text) => boxOf({ mark, text }).bottom);
    const { left, bottom } = boxOf(null);
    placeBelow(this.node, { left, bottom: Math.max(bottom, ...bottoms) });
  }

  // The other options stay one click away, and so do the words that were replaced.
  #accept(text) {
    const { mark, editor } = this;
    const replaced = editor.draft.text.slice(mark.start, mark.end);
    const placed = editor.replace(mark, text);
    const options = [...mark.options.filter((one) => one !== text), replaced];
    if (text) editor.draft.marks = [...editor.draft.marks, { ...placed, kind: "written", options }];
    editor.changed();
  }

  #dismiss() {
    const { mark, editor } = this;
    editor.draft.checkpoint();
    editor.draft.marks = editor.draft.marks.filter((one) => one !== mark);
    editor.select({ start: mark.end, end: mark.end });
    editor.changed();
  }

  #navigate(event) {
    if (event.key === "Escape") return this.close();
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    const buttons = [...this.node.querySelectorAll("button")];
    buttons.at((buttons.indexOf(document.activeElement) + move) % buttons.length).focus();
  }
}
