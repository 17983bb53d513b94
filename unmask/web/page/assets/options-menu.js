// The options for one mark of the editor. The one under the pointer, or with the focus, is shown
// in place in the text.
import { button, placeBelow } from "../../../runs/viewer/dom.js";
import { EditorView } from "./codemirror.min.js";
import { find } from "./host.js";
import { showOption } from "./text-marks.js";

export class OptionsMenu {
  node = find("menu");
  mark = null;

  constructor(editor) {
    this.editor = editor;
    find("dismiss").addEventListener("click", () => {
      editor.dismiss(this.mark);
      this.close();
    });
    find("editor").addEventListener("keydown", ({ key }) => key === "Escape" && this.close());
    this.node.addEventListener("keydown", (event) => this.#navigate(event));
    window.addEventListener("resize", () => this.mark && this.#place());
    document.addEventListener("click", (event) => {
      if (!event.composedPath().includes(find("editor"))) this.close();
    });
  }

  open(mark, takesFocus = false) {
    this.mark = mark;
    const options = mark.options.map((text) => {
      const option = button(text.trim() || "(delete)", () => this.#accept(text));
      for (const type of ["focus", "pointermove"]) {
        option.addEventListener(type, () => this.#show(text));
      }
      return option;
    });
    find("options").replaceChildren(...options);
    this.node.hidden = false;
    if (takesFocus) this.editor.view.dispatch({ effects: EditorView.scrollIntoView(mark.to) });
    this.#place();
    if (takesFocus) this.node.querySelector("button").focus();
  }

  // Below the longest preview, so that the menu neither covers one nor moves between them.
  #place() {
    const { mark } = this;
    this.#show(mark.options.reduce((a, b) => (a.length > b.length ? a : b), ""));
    const { view } = this.editor;
    const [start, end] = [mark.from, mark.to].map((at) => view.coordsAtPos(at));
    const preview = view.dom.querySelector("ins")?.getBoundingClientRect();
    if (end) placeBelow(this.node, { left: (start ?? end).left, bottom: (preview ?? end).bottom });
    this.#show(null);
  }

  close() {
    if (!this.mark) return;
    if (this.node.contains(document.activeElement)) this.editor.view.focus();
    this.mark = null;
    this.node.hidden = true;
    this.#show(null);
  }

  #show(text) {
    this.editor.view.dispatch({ effects: showOption.of(this.mark && { mark: this.mark, text }) });
  }

  // The other options stay one click away, and so do the words that were replaced.
  #accept(text) {
    const { mark, editor } = this;
    const others = mark.options.filter((one) => one !== text);
    editor.replace(mark, text, [...others, editor.text.slice(mark.from, mark.to)]);
  }

  #navigate(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    const buttons = [...this.node.querySelectorAll("button")];
    buttons.at((buttons.indexOf(document.activeElement) + move) % buttons.length).focus();
  }
}
