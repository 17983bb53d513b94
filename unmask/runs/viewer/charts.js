// The picture of the order of commitment, and the table of figures.
const FINISHES = { ending: "ended", length: "filled the canvas", stop: "met a stop string", time: "ran out of time" };

// Positions run across and steps run down. A threshold is drawn in a strip on the right.
function drawOrder(picture, run, count) {
  const scale = window.devicePixelRatio || 1;
  const [width, height] = [picture.clientWidth, picture.clientHeight];
  [picture.width, picture.height] = [width * scale, height * scale];
  const pen = picture.getContext("2d");
  pen.scale(scale, scale);
  const ink = getComputedStyle(picture).color;
  const thresholded = run.steps.some((step) => step.threshold !== null);
  const plot = thresholded ? width - 72 : width;
  const [dx, dy] = [plot / run.data.pieces.length, height / run.span];
  const gap = dx > 5 ? 1 : 0;

  run.steps.forEach((step, index) => {
    const share = index / Math.max(1, run.span - 1);
    pen.fillStyle = shade(share, index < count ? 1 : 0.2);
    for (const position of [...step.committed, ...step.edited]) {
      pen.fillRect(position * dx, index * dy, Math.max(dx - gap, 1.5), Math.max(dy > 5 ? dy - 1 : dy, 1.5));
    }
    pen.strokeStyle = ink;
    for (const position of [...step.reopened, ...step.edited]) {
      pen.strokeRect(position * dx + 0.5, index * dy + 0.5, dx - 1, dy - 1);
    }
  });
  pen.fillStyle = pen.strokeStyle = ink;
  if (count < run.steps.length) pen.fillRect(0, count * dy, plot, 1);
  if (!thresholded) return;

  const [left, size] = [plot + 8, 60];
  pen.globalAlpha = 0.3;
  pen.strokeRect(left, 0, size, height);
  pen.globalAlpha = 1;
  pen.font = "10px system-ui";
  pen.fillText("0", left + 2, height - 3);
  pen.fillText("1", left + size - 8, height - 3);
  pen.lineWidth = 2;
  pen.beginPath();
  run.steps.forEach((step, index) => {
    for (const edge of [index, index + 1]) pen.lineTo(left + size * step.threshold, edge * dy);
  });
  pen.stroke();
}

function figuresOf(run) {
  const { result, settings } = run.data;
  const ratio = (top, bottom) => (bottom ? (top / bottom).toFixed(1) : "–");
  return {
    Forwards: String(result?.forwards ?? run.steps.length),
    "Tokens a forward": result && ratio(result.tokens, result.forwards),
    "Tokens a second": result && ratio(result.tokens, result.seconds),
    "Guidance time": result && `${(1000 * result.guidance_seconds).toFixed(0)} ms`,
    Seed: String(settings.seed),
    "Why it stopped": result && FINISHES[result.finish_reason],
  };
}

// One line on how a finished comparison came out.
function outcome(runs) {
  if (runs.length < 2 || !runs.every((run) => run.data.result)) return [];
  return runs.map(({ name, data, tally }) => make(
    "span",
    "",
    make("b", "", `${name}: `),
    [
      counted(data.result.forwards, "forward"),
      counted(tally.doubled, "doubled token"),
      counted(tally.repeated, "repeated phrase"),
      `${counted(tally.overruled, "token")} overruled`,
    ].join(", "),
  ));
}

function figures(runs) {
  const columns = runs.map(figuresOf);
  const names = Object.keys(columns[0]);
  if (runs.length === 1) {
    const item = (name) => make("div", "", make("dt", "", name), make("dd", "", columns[0][name] ?? "–"));
    return make("dl", "", ...names.map(item));
  }
  const row = (name) =>
    make("tr", "", make("th", "", name), ...columns.map((one) => make("td", "", one[name] ?? "–")));
  const headings = ["", ...runs.map((run) => run.name)].map((name) => make("th", "", name));
  return make("table", "", make("tr", "", ...headings), ...names.map(row));
}
