// The text box of the Edit tab. It is a plain textarea, so typing, pasting and selecting work as
// everywhere. Over it lies a see-through copy of the text, which draws the holes and the marks.
import { make } from "../../../runs/viewer/dom.js";
import { counted } from "../../../runs/viewer/words.js";
import { Draft } from "./draft.js";
import { find } from "./host.js";
import { OptionsMenu } from "./options-menu.js";

const words = new Intl.Segmenter(undefined, { granularity: "word" });

export class Editor {
  draft = new Draft();
  box = find("text");
  working = []; // the stretches of the remembered text that the model is working on

  constructor(onChange) {
    this.onChange = onChange;
    this.menu = new OptionsMenu(this);
    const on = (type, action) => this.box.addEventListener(type, action);
    on("input", () => {
      this.draft.typed(this.box.value);
      this.changed();
    });
    on("beforeinput", (event) => this.#intercept(event));
    on("pointerdown", () => this.menu.close());
    on("click", () => {
      const { start, end } = this.selection;
      const mark = this.draft.marks.find((one) => one.start <= start && end <= one.end);
      if (mark && start === end) this.menu.open(mark, { focus: false });
    });
    find("editor").addEventListener("keydown", (event) => this.#shortcut(event));
  }

  get selection() {
    return { start: this.box.selectionStart, end: this.box.selectionEnd };
  }

  // The selection without the spaces around it, or else the word at the cursor.
  get selectedWords() {
    const [{ text }, { start, end }] = [this.draft, this.selection];
    const selected = text.slice(start, end);
    if (selected.trim()) {
      return { start: end - selected.trimStart().length, end: start + selected.trimEnd().length };
    }
    const around = [start, start - 1].map((at) => words.segment(text).containing(at));
    const word = around.find((one) => one?.isWordLike);
    return word ? { start: word.index, end: word.index + word.segment.length } : null;
  }

  select({ start, end }) {
    this.box.setSelectionRange(start, end);
  }

  setText(text) {
    const normal = text.replace(/\r\n?/g, "\n"); // as a textarea holds it
    if (this.draft.text && normal !== this.draft.text) this.draft.checkpoint();
    this.draft.become(normal);
    this.draft.marks = [];
    this.changed();
  }

  replace(range, text) {
    this.draft.checkpoint();
    const placed = this.draft.replace(range, text);
    this.changed(placed.end);
    return placed;
  }

  // A hole takes the place of the selection, and is kept apart from the words beside it.
  insertHole() {
    const { text } = this.draft;
    const { start, end } = this.selection;
    const range = (start < end && this.selectedWords) || { start, end };
    const before = /[\p{L}\p{N}.,;:!?]$/u.test(text.slice(0, range.start)) ? " " : "";
    const after = /^[\p{L}\p{N}]/u.test(text.slice(range.end)) ? " " : "";
    this.replace(range, start < end ? "[MASK*?]" : `${before}[MASK*?]${after}`);
  }

  travel(direction) {
    const place = this.draft[direction]();
    if (place) this.changed(place.end);
  }

  // The next mark after the cursor, or else the first.
  openNext() {
    const marks = this.draft.marks.toSorted((a, b) => a.start - b.start);
    const from = this.menu.mark?.end ?? this.selection.end;
    const mark = marks.find((one) => one.start >= from) ?? marks[0];
    if (mark) this.menu.open(mark, { focus: true });
  }

  #shortcut(event) {
    const key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
    if (key !== "z" && key !== "y") return;
    event.preventDefault();
    this.travel(key === "y" || event.shiftKey ? "redo" : "undo");
  }

  // Undo from the browser's menu is ours too, and a hole is deleted whole.
  #intercept(event) {
    const { start, end } = this.selection;
    const direction = { historyUndo: "undo", historyRedo: "redo" }[event.inputType];
    const reach = { deleteContentBackward: -1, deleteContentForward: 0 }[event.inputType];
    const holds = (hole) =>
      start === end && hole.start <= start + reach && start + reach < hole.end;
    const hole = this.draft.holes.find(holds);
    if (direction || hole) event.preventDefault();
    if (direction) this.travel(direction);
    if (hole) this.replace(hole, "");
  }

  changed(cursor = null) {
    if (this.box.value !== this.draft.text) {
      const { start, end } = this.selection;
      this.box.value = this.draft.text;
      this.select({ start: cursor ?? start, end: cursor ?? end });
    }
    this.menu.close();
    this.draw();
    this.onChange();
  }

  // `preview` is {mark, text}: an option, shown in the place of its mark. Gives that mark's node.
  draw(preview = null) {
    const { text, holes, marks } = this.draft;
    const working = this.working.map((range) => this.draft.nowAt({ ...range, kind: "working" }));
    const stretches = [...working.filter(Boolean), ...holes, ...marks];
    const nodes = [];
    let [drawn, open] = [0, null];
    for (const one of stretches.sort((a, b) => a.start - b.start)) {
      if (one.start < drawn) continue;
      const isHole = holes.find((hole) => hole.start === one.start && hole.end === one.end);
      const node = make("span", `um-${one.kind}`, text.slice(one.start, one.end));
      if (isHole) node.dataset.label = holeLabel(isHole.size);
      if (one === preview?.mark) {
        node.replaceChildren(make("del", "", node.textContent), make("ins", "", preview.text));
      }
      if (one === this.menu.mark) open = node;
      nodes.push(text.slice(drawn, one.start), node);
      drawn = one.end;
    }
    open?.classList.add("open");
    find("mirror").classList.toggle("previewing", Boolean(preview));
    find("mirror").replaceChildren(...nodes, `${text.slice(drawn)}\n`);
    return open;
  }
}

function holeLabel(size) {
  if (size === "?") return "any words";
  return /^\d+$/.test(size) ? counted(Number(size), "token") : `${size} tokens`;
}
