// The picture of the order of commitment, and the table of figures.
import { shade } from "./colours.js";
import { make } from "./dom.js";

const THRESHOLD_WIDTH = 60;

// Positions run across and steps run down. A threshold is drawn in a strip on the right.
export function drawOrder(picture, run, count) {
  const scale = window.devicePixelRatio || 1;
  const [width, height] = [picture.clientWidth, picture.clientHeight];
  const ink = getComputedStyle(picture).color;
  [picture.width, picture.height] = [width * scale, height * scale];
  const pen = picture.getContext("2d");
  pen.scale(scale, scale);
  pen.strokeStyle = ink;
  const hasThreshold = run.steps.some((step) => step.threshold !== null);
  const plot = hasThreshold ? width - THRESHOLD_WIDTH - 12 : width;
  const longest = run.steps.reduce(
    (most, step) => Math.max(most, step.length ?? 0),
    run.data.pieces.length,
  );
  const [dx, dy] = [plot / longest, height / run.expectedSteps];
  const filled = (size) => Math.max(size > 5 ? size - 1 : size, 1.5);

  run.steps.forEach((step, index) => {
    pen.fillStyle = shade(index / Math.max(1, run.expectedSteps - 1), index < count ? 1 : 0.2);
    for (const position of [...step.committed, ...step.edited]) {
      pen.fillRect(position * dx, index * dy, filled(dx), filled(dy));
    }
    for (const position of [...step.reopened, ...step.edited]) {
      pen.strokeRect(position * dx + 0.5, index * dy + 0.5, dx - 1, dy - 1);
    }
  });
  pen.fillStyle = ink;
  if (count < run.steps.length) pen.fillRect(0, count * dy, plot, 1);
  if (hasThreshold) drawThresholds(pen, run.steps, { left: plot + 8, height, dy });
}

function drawThresholds(pen, steps, { left, height, dy }) {
  pen.globalAlpha = 0.3;
  pen.strokeRect(left, 0, THRESHOLD_WIDTH, height);
  pen.globalAlpha = 1;
  pen.font = "10px system-ui";
  pen.fillText("0", left + 2, height - 3);
  pen.fillText("1", left + THRESHOLD_WIDTH - 8, height - 3);
  pen.lineWidth = 2;
  pen.beginPath();
  steps.forEach(({ threshold }, index) => {
    for (const edge of [index, index + 1])
      pen.lineTo(left + THRESHOLD_WIDTH * threshold, edge * dy);
  });
  pen.stroke();
}

export function figuresOf({ data: { result, settings, steps, branch } }) {
  // A branch is credited only with what it wrote itself, as it is charged only for that.
  const own = steps.slice(branch?.step);
  const written = new Set(
    own.flatMap((step) => step.committed).filter((at) => at < result?.tokens),
  );
  const per = (cost) => (cost ? ((branch ? written.size : result.tokens) / cost).toFixed(1) : null);
  return {
    "Model calls": String(result?.forwards ?? own.length),
    "Tokens per call": per(result?.forwards),
    "Tokens per second": per(result?.seconds),
    "Guidance time": result && `${(1000 * result.guidance_seconds).toFixed(0)} ms`,
    Seed: settings.seed,
  };
}

export function figureList(figures) {
  return Object.entries(figures).map(([name, value]) =>
    make("div", "", make("dt", "", name), make("dd", "", value ?? "–")),
  );
}
