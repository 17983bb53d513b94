// The lattice of one step, around one position: a column of candidates for each position, the
// model's own path, and the path that was chosen.
const LATTICE = { width: 108, gap: 26, height: 36, pitch: 42, top: 20 };

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// A committed token is shown in the step that chose it, and a mask in its latest prediction.
function latticeColumns(run, state, position, count) {
  const index = state.cells[position].predictedAt;
  if (!state.cells[position].prediction) return null;
  const predicted = new Map(run.steps[index].predictions.map((one) => [one.position, one]));
  const before = run.start();
  while (before.count < index) run.apply(before);
  const first = Math.max(0, Math.min(position - (count >> 1), before.cells.length - count));
  const columns = before.cells.slice(first, first + count).map((cell, i) => {
    const prediction = predicted.get(first + i);
    const nodes = prediction?.candidates.map(([id, text, probability, ngram, penalty]) => (
      { text, probability, ngram, penalty, chosen: id === prediction.token_id }
    )) ?? [{ text: cell.text, chosen: true, fixed: true }];
    const favourite = nodes.reduce((best, one) => (one.probability > best.probability ? one : best));
    return { position: first + i, nodes, own: nodes.indexOf(favourite), chosen: nodes.findIndex((one) => one.chosen) };
  });
  return { index, columns };
}

function drawLattice(run, state, position, room) {
  const { gap, height, pitch, top } = LATTICE;
  const count = Math.max(3, Math.min(7, Math.floor((room + gap) / (LATTICE.width + gap))));
  const found = latticeColumns(run, state, position, count);
  if (!found) return [];
  const { index, columns } = found;
  const width = LATTICE.width;
  const [x, y] = [(column) => 1 + column * (width + gap), (row) => top + row * pitch];
  const path = (kind, shift) => svg("path", {
    class: `um-path ${kind}`,
    d: columns.slice(1).map((column, i) => {
      const [from, to] = [columns[i], column].map((one) => y(one[kind]) + height / 2 + shift);
      const middle = x(i + 1) - gap / 2;
      return `M${x(i) + width},${from} C${middle},${from} ${middle},${to} ${x(i + 1)},${to}`;
    }).join(" "),
  });
  const box = (node, column, i, row) => {
    const name = node.text === null ? "mask" : visible(node.text);
    const terms = [[node.ngram, "um-gain"], [-node.penalty, "um-cost"]]
      .filter(([value]) => Math.abs(value) >= 0.05)
      .map(([value, kind]) => svg("tspan", { class: kind, dx: 4 }, signed(value, 1)));
    const kinds = [node.fixed ? "fixed" : node.chosen && "chosen", !node.fixed && row === column.own && "own"];
    return svg(
      "g",
      { class: ["um-node", ...kinds].filter(Boolean).join(" "), transform: `translate(${x(i)},${y(row)})` },
      svg("title", {}, name),
      svg("rect", { width, height, rx: 7 }),
      svg("text", { x: 7, y: 15, class: "um-name" }, name.length > 12 ? `${name.slice(0, 11)}…` : name),
      svg("text", { x: 7, y: 29, class: "um-terms" }, node.fixed ? (node.text === null ? "not recorded" : "fixed") : percent(node.probability), ...terms),
    );
  };
  const [right, bottom] = [x(columns.length) - gap + 1, y(Math.max(...columns.map((one) => one.nodes.length)))];
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${right} ${bottom}`, width: right, role: "img", "aria-label": `Lattice of step ${index + 1}` },
    path("own", 3),
    path("chosen", -2),
    ...columns.flatMap((column, i) => [
      svg("text", { x: x(i) + width / 2, y: 12, class: `um-place${column.position === position ? " selected" : ""}` }, column.position + 1),
      ...column.nodes.map((node, row) => box(node, column, i, row)),
    ]),
  );
  const guided = run.data.settings.choice !== "independent";
  const key = (kind, text) => make("span", `um-key ${kind}`, text);
  const caption = make(
    "figcaption", "",
    make("b", "", `${guided ? "The lattice" : "The candidates"} at step ${index + 1}`),
    key("own", "the model's own path"),
    key("chosen", "the path chosen"),
    guided ? make("span", "", "probability, ", make("span", "um-gain", "n-gram term"), ", ", make("span", "um-cost", "penalty")) : "",
  );
  return [caption, picture];
}
