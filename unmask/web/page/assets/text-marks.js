// The marks and holes of the editor's text, as extensions of CodeMirror. A mark is
// {kind, from, to, options}: a range, and what could stand in its place.
import { make } from "../../../runs/viewer/dom.js";
import { counted } from "../../../runs/viewer/words.js";
import * as cm from "./codemirror.min.js";

const HOLE = /\[MASK(?:\s*\*\s*([^\][\n]{0,20}))?\]/g;

export function holesIn(doc) {
  return [...doc.toString().matchAll(HOLE)].map(({ index, 0: written, 1: size = "1" }) => {
    const tokens = /^\d+$/.test(size) ? counted(Number(size), "token") : `${size} tokens`;
    return { from: index, to: index + written.length, label: size === "?" ? "any words" : tokens };
  });
}

// Moves a range through edits. Gives undefined if they changed its words.
export function moved(range, changes, doc = null) {
  let isChanged = range.kind === "doubt" && changes.touchesRange(range.from, range.to);
  changes.iterChangedRanges((from, to) => {
    isChanged ||= from < range.to && to > range.from;
  });
  const [from, to] = [changes.mapPos(range.from, 1), changes.mapPos(range.to, -1)];
  const isLonger =
    changes.touchesRange(range.to) && /^[\p{L}\p{N}]/u.test(doc?.sliceString(to, to + 2) ?? "");
  return isChanged || (range.kind === "offer" && isLonger) ? undefined : { ...range, from, to };
}

export const addMark = cm.StateEffect.define({ map: moved });
export const dropMark = cm.StateEffect.define({ map: moved });
export const showOption = cm.StateEffect.define(); // {mark, text} while the menu is open, or null

const isOnMark = (effect) => effect.is(addMark) || effect.is(dropMark);
const opposite = (effect) => (effect.is(addMark) ? dropMark : addMark).of(effect.value);
const isSame = (one, other) => ["kind", "from", "to"].every((key) => one[key] === other[key]);

export const marksField = cm.StateField.define({
  create: () => [],
  update(before, { changes, newDoc, effects }) {
    let marks = before.flatMap((mark) => moved(mark, changes, newDoc) ?? []);
    for (const effect of effects.filter(isOnMark)) {
      marks = marks.filter((mark) => !isSame(mark, effect.value));
      if (effect.is(addMark)) marks.push(effect.value);
    }
    return marks.sort((a, b) => a.from - b.from);
  },
  toJSON: (marks) => marks,
  fromJSON: (marks) => marks,
});

const shownField = cm.StateField.define({
  create: () => null,
  update(shown, { docChanged, effects }) {
    const effect = effects.find((one) => one.is(showOption));
    return docChanged ? null : effect ? effect.value : shown;
  },
});

// Undo brings back the marks that an edit or Dismiss removed.
const undoable = cm.invertedEffects.of(({ startState, changes, newDoc, effects }) => {
  if (changes.empty) return effects.filter(isOnMark).map(opposite);
  const isLost = (mark) => mark.kind !== "working" && !moved(mark, changes, newDoc);
  return startState.field(marksField).flatMap((mark) => (isLost(mark) ? addMark.of(mark) : []));
});

class Preview extends cm.WidgetType {
  toDOM() {
    return make("ins", "", this.text);
  }
}

function decorations(state) {
  const styled = (name, { from, to }) => cm.Decoration.mark({ class: name }).range(from, to);
  const all = state.field(marksField).map((mark) => styled(`um-${mark.kind}`, mark));
  const { mark, text } = state.field(shownField) ?? {};
  if (mark) all.push(styled(text === null ? "um-open" : "um-open um-replaced", mark));
  if (text) {
    const widget = Object.assign(new Preview(), { text });
    all.push(cm.Decoration.widget({ widget, side: 1 }).range(mark.to));
  }
  return cm.Decoration.set(all, true);
}

function holeDecorations({ doc }) {
  const drawn = ({ from, to, label }) =>
    cm.Decoration.mark({ class: "um-hole", attributes: { "data-label": label } }).range(from, to);
  return cm.Decoration.set(holesIn(doc).map(drawn));
}

export const marksAndHoles = [
  marksField,
  shownField,
  undoable,
  cm.EditorView.decorations.compute(["doc"], holeDecorations),
  cm.EditorView.decorations.compute([marksField, shownField], decorations),
  cm.EditorView.atomicRanges.of(({ state }) => holeDecorations(state)), // a hole is deleted whole
];
