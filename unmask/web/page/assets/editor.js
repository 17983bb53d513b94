// The text box of the Edit tab. CodeMirror moves the cursor and the marks through every edit.
import * as cm from "./codemirror.min.js";
import { config, find } from "./host.js";
import { OptionsMenu } from "./options-menu.js";
import { addMark, dropMark, holesIn, marksAndHoles, marksField, moved } from "./text-marks.js";

const STORED = { history: cm.historyField, marks: marksField };
const OWN_UNDO_STEP = cm.isolateHistory.of("full");
const words = new Intl.Segmenter(undefined, { granularity: "word" });

export class Editor {
  menu = new OptionsMenu(this);
  #since = null; // the edits since `remember`

  // `shortcuts` maps keys to functions. They also work on the buttons around the text.
  constructor(shortcuts, onChange) {
    const bindings = Object.entries(shortcuts).map(([key, run]) => {
      return { key, scope: "shortcuts", run: () => run() ?? true };
    });
    const enter = { key: "Enter", run: cm.insertNewline, shift: cm.insertNewline };
    this.extensions = [
      marksAndHoles,
      cm.history(),
      cm.drawSelection(), // which stays in view while a button has the focus
      cm.keymap.of([enter, ...cm.standardKeymap, ...bindings]),
      cm.placeholder("Type or paste a text"),
      cm.EditorView.lineWrapping,
      cm.EditorView.contentAttributes.of({ "aria-label": "Text to edit" }),
      cm.EditorView.updateListener.of(({ changes, docChanged, transactions }) => {
        if (docChanged) this.#since = this.#since?.composeDesc(changes);
        const isKey = (one) => one.isUserEvent("select") && !one.isUserEvent("select.pointer");
        if (docChanged || transactions.some(isKey)) this.menu.close();
        if (transactions.length) onChange(docChanged);
      }),
    ];
    const [{ extensions }, doc] = [this, config.edits[0].text];
    this.view = new cm.EditorView({ doc, extensions, parent: find("sheet") });
    find("editor").addEventListener("keydown", (event) => {
      if (cm.runScopeHandlers(this.view, event, "shortcuts")) event.preventDefault();
    });
    // Only once the button is up, for closing a preview moves the words under the pointer.
    find("sheet").addEventListener("click", () => {
      const { from, to } = this.selection;
      const mark = this.marks.find((one) => one.options && one.from <= from && to <= one.to);
      if (mark && from === to) this.menu.open(mark);
      else this.menu.close();
    });
  }

  get text() {
    return this.view.state.doc.toString();
  }

  get holes() {
    return holesIn(this.view.state.doc);
  }

  get marks() {
    return this.view.state.field(marksField);
  }

  get selection() {
    return this.view.state.selection.main;
  }

  // The selection without the spaces around it, or else the word at the cursor.
  get selectedWords() {
    const [{ text }, { from, to }] = [this, this.selection];
    const selected = text.slice(from, to);
    if (selected.trim()) {
      return { from: to - selected.trimStart().length, to: from + selected.trimEnd().length };
    }
    const around = [from, from - 1].map((at) => words.segment(text).containing(at));
    const word = around.find((one) => one?.isWordLike);
    return word ? { from: word.index, to: word.index + word.segment.length } : null;
  }

  // Replaces the whole text, and selects its characters from `start` to `end`.
  setText({ text, start = 0, end = 0 }) {
    if (text !== this.text) this.write([{ from: 0, to: this.text.length, insert: text }]);
    const [anchor, head] = [start, end].map((count) => fromCharacters(this.text, count));
    this.view.dispatch({ selection: { anchor, head } });
  }

  // Makes changes that one Undo takes back. New words with `options` stay marked.
  write(edits, more = {}) {
    const changes = this.view.state.changes(edits);
    const effects = edits.flatMap(({ to, insert, options }) => {
      const end = changes.mapPos(to, -1);
      const mark = { kind: "written", from: end - insert.length, to: end, options };
      return insert && options ? addMark.of(mark) : [];
    });
    this.view.dispatch({ changes, effects, annotations: OWN_UNDO_STEP, ...more });
  }

  // Puts text in the place of a range, and the cursor after it.
  replace({ from, to }, insert, options) {
    this.write([{ from, to, insert, options }], { selection: { anchor: from + insert.length } });
  }

  // A hole takes the place of the selection, and is kept apart from the words beside it.
  insertHole() {
    const { text, selection } = this;
    if (!selection.empty) return this.replace(this.selectedWords ?? selection, "[MASK*?]");
    const before = /[\p{L}\p{N}.,;:!?]$/u.test(text.slice(0, selection.from)) ? " " : "";
    const after = /^[\p{L}\p{N}]/u.test(text.slice(selection.to)) ? " " : "";
    this.replace(selection, `${before}[MASK*?]${after}`);
  }

  // Adds marks in the place of those that `isOld` picks. Undo passes over this.
  setMarks(marks, isOld = () => false) {
    const effects = this.marks.filter(isOld).map((mark) => dropMark.of(mark));
    effects.push(...marks.map((mark) => addMark.of(mark)));
    this.view.dispatch({ effects, annotations: cm.Transaction.addToHistory.of(false) });
  }

  dismiss(mark) {
    this.write([], { effects: dropMark.of(mark), selection: { anchor: mark.to } });
  }

  // `command` is undo or redo. While the menu is open, that is all that is taken back.
  travel(command) {
    if (this.menu.mark) this.menu.close();
    else command(this.view);
  }

  // Opens the mark at the cursor or after it, or else the first.
  openNext() {
    const marks = this.marks.filter((one) => one.options);
    const after = this.menu.mark?.to ?? this.selection.from - 1;
    const ahead = marks.filter((one) => one.to > after);
    const mark = [...ahead, ...marks].find((one) => one.kind !== "written") ?? ahead[0] ?? marks[0];
    if (mark) this.menu.open(mark, true);
  }

  // The user may go on typing while the model works on the text as it is now.
  remember() {
    this.#since = this.view.state.changes().desc;
  }

  // Finds where a range of the remembered text is now, unless its words were changed.
  nowAt(range) {
    return moved(range, this.#since, this.view.state.doc);
  }

  toJSON() {
    return this.view.state.toJSON(STORED);
  }

  restore(stored) {
    this.menu.close();
    this.view.setState(cm.EditorState.fromJSON(stored, { extensions: this.extensions }, STORED));
    this.setMarks([], (mark) => mark.kind === "working");
  }
}

// JavaScript's offsets count UTF-16 units, and the server's count characters.
export const toCharacters = (text, offset) => [...text.slice(0, offset)].length;

export const fromCharacters = (text, count) => [...text].slice(0, count).join("").length;
