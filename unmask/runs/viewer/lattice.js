// A picture of one step around one position: a column of candidates for each position, the
// model's own path, and the path that was chosen. The figures are the inspector's.
import { candidatesOf } from "./candidates.js";
import { make, svg } from "./dom.js";
import { historyOf, reasonFor } from "./reasons.js";
import { percent, quoted, visible } from "./words.js";

const BOX = { width: 100, height: 26, gap: 26, pitch: 32, top: 20, characters: 12 };
const boxLeft = (column) => 1 + column * (BOX.width + BOX.gap);
const boxTop = (row) => BOX.top + row * BOX.pitch;

// `room` is the width in pixels.
export function latticeFigure({ run, name }, cell, position, room) {
  const count = Math.max(3, Math.min(7, Math.floor((room + BOX.gap) / (BOX.width + BOX.gap))));
  const columns = latticeColumns(run.pathAt(cell.predictedAt), position, count);
  const width = boxLeft(columns.length) - BOX.gap + 1;
  const height = boxTop(Math.max(...columns.map((column) => column.nodes.length)));
  const title = `Candidates around position ${position + 1}, at step ${cell.predictedAt + 1}`;
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": title },
    latticePath(columns, "own", 3),
    latticePath(columns, "chosen", -2),
    ...columns.flatMap((column, index) => latticeColumn(column, index, position)),
  );
  const token = `Token ${position + 1}${cell.text === null ? "" : `, ${quoted(cell.text)}`}`;
  const reason = `${token}. ${historyOf(cell)} ${reasonFor(run, cell, position)}`;
  const caption = make(
    "figcaption",
    "",
    make("p", "um-reason", make("b", "", name && `${name}: `), reason),
    make("span", "um-key own", "the model's favourites"),
    make("span", "um-key chosen", "the path chosen"),
    make("span", "um-key share", "probability"),
  );
  return [caption, picture];
}

function latticeColumns({ texts, predictions }, position, count) {
  const first = Math.max(0, Math.min(position - (count >> 1), texts.length - count));
  return texts.slice(first, first + count).map((text, offset) => {
    const prediction = predictions.get(first + offset);
    if (!prediction) return { position: first + offset, nodes: [{ text }], own: 0, chosen: 0 };
    const { all, favourite, chosen } = candidatesOf(prediction);
    const rows = { own: all.indexOf(favourite), chosen: all.indexOf(chosen) };
    return { position: first + offset, nodes: all, ...rows };
  });
}

function latticePath(columns, kind, shift) {
  const curves = columns.slice(1).map((column, index) => {
    const [from, to] = [columns[index], column].map(
      (one) => boxTop(one[kind]) + BOX.height / 2 + shift,
    );
    const end = boxLeft(index + 1);
    const middle = end - BOX.gap / 2;
    return `M${end - BOX.gap},${from} C${middle},${from} ${middle},${to} ${end},${to}`;
  });
  return svg("path", { class: `um-path ${kind}`, d: curves.join(" ") });
}

function latticeColumn({ position, nodes, own, chosen }, index, selected) {
  const { width, height, characters } = BOX;
  const place = { x: boxLeft(index) + width / 2, y: 12 };
  const boxes = nodes.map(({ text, probability }, row) => {
    const name = text === null ? "mask" : visible(text);
    const fixed = probability === undefined;
    const kinds = fixed ? ["fixed"] : [row === own && "own", row === chosen && "chosen"];
    const className = ["um-node", ...kinds].filter(Boolean).join(" ");
    return svg(
      "g",
      { class: className, transform: `translate(${boxLeft(index)},${boxTop(row)})` },
      svg("title", {}, fixed ? name : `${name}: ${percent(probability)}`),
      svg("rect", { class: "um-share", width: width * (probability ?? 0), height, rx: 6 }),
      svg("rect", { class: "um-box", width, height, rx: 6 }),
      svg(
        "text",
        { x: 7, y: 17 },
        name.length > characters ? `${name.slice(0, characters - 1)}…` : name,
      ),
    );
  });
  const className = position === selected ? "um-place selected" : "um-place";
  return [svg("text", { ...place, class: className }, position + 1), ...boxes];
}
