// Edit: rewrite words, proofread, and fill holes, all in place.
import { setText } from "../../../runs/viewer/dom.js";
import { counted } from "../../../runs/viewer/words.js";
import { asMessages } from "./chat.js";
import { redo, redoDepth, undo, undoDepth } from "./codemirror.min.js";
import { Editor, fromCharacters, toCharacters } from "./editor.js";
import { config, find } from "./host.js";
import { Tab } from "./tab.js";

const CHANGED_MEANWHILE =
  "You changed those words while the model worked, so they were left alone.";
const START = config.seesAhead
  ? "Select words and press Rewrite (Ctrl+Enter), or press Proofread."
  : "This model cannot see the text to the right of a word. It can only fill a hole at the end.";

export class EditTab extends Tab {
  emptyText = "The steps of a rewrite or a fill appear here.";
  #onResult = null; // for the request that is under way

  constructor(page) {
    super(page);
    const actions = {
      rewrite: () => this.rewrite(),
      proofread: () => this.proofread(),
      hole: () => this.editor.insertHole(),
      fill: () => this.fillHoles(),
      next: () => this.editor.openNext(),
      undo: () => this.editor.travel(undo),
      again: () => this.editor.travel(redo),
    };
    const shortcuts = {
      "Mod-Enter": () => this.generate(),
      "Mod-Shift-Enter": actions.proofread,
      "Mod-.": actions.next,
      "Mod-z": actions.undo,
      "Mod-Shift-z": actions.again,
      "Mod-y": actions.again,
    };
    this.editor = new Editor(shortcuts, (isEdited) => this.#changed(isEdited));
    for (const [id, action] of Object.entries(actions)) {
      find(id).addEventListener("click", action);
      find(id).addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus
    }
    find("rewrite").hidden = find("proofread").hidden = !config.seesAhead;
    this.#say(START);
  }

  get examples() {
    return config.edits.map((example) => {
      const run = () => {
        this.editor.setText(example);
        this[example.action]();
      };
      return { title: example.title, run };
    });
  }

  get infill() {
    return this.editor.holes.length ? this.editor.text : "It [MASK*12]";
  }

  generate() {
    if (this.editor.holes.length || !config.seesAhead) this.fillHoles();
    else this.rewrite();
  }

  fillHoles() {
    const { editor } = this;
    const { holes, text } = editor;
    if (!holes.length) return this.#say("Place the cursor, and press Insert hole first.", true);
    this.#start("Filling the holes…", { do: "generate", infill: text }, holes, (result) => {
      const edits = result.holes.flatMap(({ text: insert, alternatives }, number) => {
        const now = editor.nowAt(holes[number]);
        if (!now) return [];
        const space = !insert && editor.text[now.from - 1] === " "; // an empty fill takes it along
        const options = alternatives.map((one) => one.text);
        return { from: now.from - Number(space), to: now.to, insert, options };
      });
      editor.write(edits);
      if (edits.length < holes.length) return CHANGED_MEANWHILE;
      const more = edits.some((edit) => edit.options.length);
      return `Filled ${counted(holes.length, "hole")}.${more ? " Click the new words for other fills." : ""}`;
    });
  }

  rewrite() {
    const { editor } = this;
    const { text, selectedWords: range } = editor;
    if (!range) return this.#say("Select the words to rewrite first.", true);
    const [start, end] = [range.from, range.to].map((offset) => toCharacters(text, offset));
    const asked = { do: "rewrite", text, start, end };
    this.#start("Looking for other words…", asked, [range], ({ versions }) => {
      const after = text.length - range.to;
      const options = versions.map((one) => one.text.slice(range.from, one.text.length - after));
      const offer = editor.nowAt({ ...range, kind: "offer", options });
      if (!offer) return CHANGED_MEANWHILE;
      if (!options.length) return "The model found no other words. Try a longer selection.";
      editor.setMarks([offer], (one) => one.from < offer.to && one.to > offer.from);
      if (editor.text === text && this.page.tab === this && !editor.menu.mark) {
        editor.menu.open(offer);
      }
      return `${counted(options.length, "alternative")}. Click one, or press Next (Ctrl+.).`;
    });
  }

  proofread() {
    const { editor } = this;
    const { text, holes } = editor;
    if (!text.trim()) return this.#say("Type or paste a text first.", true);
    if (holes.length) return this.#say("Fill or delete the holes before you proofread.", true);
    this.#start("Proofreading…", { do: "proofread", text }, [], ({ suggestions, notices }) => {
      const doubts = suggestions.flatMap((one) => {
        const [from, to] = [one.start, one.end].map((count) => fromCharacters(text, count));
        return editor.nowAt({ kind: "doubt", from, to, options: one.replacements }) ?? [];
      });
      editor.setMarks(doubts, (mark) => mark.kind === "doubt");
      if (doubts.length) return `${counted(doubts.length, "word")} worth a look. Click one.`;
      if (suggestions.length) return CHANGED_MEANWHILE;
      return notices?.length ? "" : "The model doubts no word here.";
    });
  }

  // `onResult` changes the text or its marks, and gives a sentence on what happened.
  #start(status, asked, working, onResult) {
    const { page, editor } = this;
    const content = config.chats ? find("instruction").value : "";
    const messages = content.trim() ? asMessages([{ role: "user", content }], page.system) : null;
    page.start(this, { ...asked, messages, sides: page.controls.sent }, asked.do !== "proofread");
    this.#onResult = onResult;
    editor.remember();
    editor.menu.close();
    editor.setMarks(working.map(({ from, to }) => ({ kind: "working", from, to })));
    this.#say(status);
  }

  take({ kind, error, result }) {
    if (error) this.#finish(error, true);
    if (kind !== "edits") return;
    const notices = result.notices ?? [];
    this.#finish([this.#onResult(result), ...notices].join(" "), notices.length > 0);
  }

  stopped() {
    this.#finish("Stopped. The text was left as it is.");
  }

  #finish(message, isFault = false) {
    this.#onResult = null;
    this.editor.setMarks([], (mark) => mark.kind === "working");
    this.#say(message, isFault);
  }

  // A notice stays until the next request, however much is typed.
  #say(message, isFault = false) {
    setText(find("edit-status"), message);
    find("edit-status").classList.toggle("fault", isFault);
  }

  #changed(isEdited) {
    const { holes, marks, view } = this.editor;
    find("undo").disabled = !undoDepth(view.state);
    find("again").disabled = !redoDepth(view.state);
    find("next").hidden = !marks.some((mark) => mark.options);
    find("fill").classList.toggle("um-primary", holes.length > 0);
    if (!isEdited) return;
    this.page.used = true;
    if (this.#onResult || find("edit-status").matches(".fault")) return;
    const doubts = marks.filter((mark) => mark.kind === "doubt").length;
    const left = doubts ? `${counted(doubts, "word")} still worth a look.` : START;
    this.#say(holes.length ? "Press Fill holes (Ctrl+Enter), and the model writes them." : left);
  }

  toJSON() {
    return { ...super.toJSON(), editor: this.editor };
  }

  restore(stored) {
    super.restore(stored);
    this.editor.restore(stored.editor);
  }
}
