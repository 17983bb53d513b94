// The text of the Edit tab, the marks on it, and its history. No DOM here.
// Offsets are JavaScript's, in UTF-16 units. The server's count characters; see the end.

const HOLE = /\[MASK(?:\s*\*\s*([^\][]{0,20}))?\]/g;
const TYPING_MS = 1000; // keys that are closer together than this are undone together

export class Draft {
  text = "";
  marks = []; // {kind, start, end, options}: a stretch, and what could stand in its place
  past = [];
  future = [];
  #splices = []; // the changes since `remember`
  #typedAt = -Infinity;

  get holes() {
    return [...this.text.matchAll(HOLE)].map(({ index, 0: written, 1: size }) => {
      return { kind: "hole", start: index, end: index + written.length, size: size?.trim() ?? "1" };
    });
  }

  // Starts a change that one Undo takes back.
  checkpoint() {
    this.past.push({ text: this.text, marks: this.marks });
    this.future = [];
    this.#typedAt = -Infinity;
  }

  typed(text) {
    if (performance.now() - this.#typedAt > TYPING_MS) this.checkpoint();
    this.#typedAt = performance.now();
    this.become(text);
  }

  // Marks move with the text, and one whose own words change is dropped.
  replace({ start, end }, inserted) {
    const splice = { start, end, growth: inserted.length - (end - start) };
    this.#splices.push(splice);
    this.text = this.text.slice(0, start) + inserted + this.text.slice(end);
    this.marks = this.marks.map((mark) => moved(mark, splice)).filter(Boolean);
    return { start, end: start + inserted.length };
  }

  // Replaces only the stretch that differs, and gives its new place.
  become(text) {
    const old = this.text;
    const shorter = Math.min(old.length, text.length);
    let [head, tail] = [0, 0];
    while (head < shorter && old[head] === text[head]) head++;
    while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
    return this.replace(
      { start: head, end: old.length - tail },
      text.slice(head, text.length - tail),
    );
  }

  undo() {
    return this.#travel(this.past, this.future);
  }

  redo() {
    return this.#travel(this.future, this.past);
  }

  #travel(from, to) {
    if (!from.length) return null;
    const { text, marks } = from.pop();
    to.push({ text: this.text, marks: this.marks });
    const changed = this.become(text);
    this.marks = marks;
    this.#typedAt = -Infinity;
    return changed;
  }

  // The user may go on typing while the model works on the text that this gives.
  remember() {
    this.#splices = [];
    return this.text;
  }

  // Where a stretch of the remembered text is now, or null if it was changed.
  nowAt(range) {
    return this.#splices.reduce((one, splice) => one && moved(one, splice), range);
  }
}

function moved(range, { start, end, growth }) {
  if (start >= range.end || (start === end && !growth)) return range;
  if (end > range.start) return null;
  return { ...range, start: range.start + growth, end: range.end + growth };
}

export const toCharacters = (text, offset) => [...text.slice(0, offset)].length;

export const fromCharacters = (text, count) => [...text].slice(0, count).join("").length;
