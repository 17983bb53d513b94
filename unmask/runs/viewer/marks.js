// What happened to a token. It carries one mark at most: the first of these that applies.
import { replacedText } from "./run.js";

export const MARKS = {
  mask: { name: "still masked", applies: (cell) => cell.text === null },
  pinned: { name: "your choice", applies: (cell) => cell.pinned },
  changed: { name: "changed", applies: (cell) => replacedText(cell) !== undefined },
  reopened: { name: "reopened, came back the same", applies: (cell) => cell.reopened },
  constrained: {
    name: "set by the output format",
    applies: (cell) => cell.prediction?.constrained,
  },
  overruled: { name: "chosen over the model's favourite", applies: (cell) => cell.overruled },
};

const KINDS = Object.keys(MARKS);

export const markOf = (cell) => KINDS.find((kind) => MARKS[kind].applies(cell)) ?? "";

export function marksIn(states) {
  const used = new Set(states.flatMap(({ cells, end }) => cells.slice(0, end + 1).map(markOf)));
  return KINDS.filter((kind) => used.has(kind));
}
