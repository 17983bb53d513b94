// How tokens are shaded.
const LEVELS = 16; // few, so that a growing run seldom recolours its earlier tokens

// Blue to amber, which every kind of colour vision tells apart.
export function shade(share, alpha) {
  const level = Math.round(LEVELS * Math.min(1, Math.max(0, share))) / LEVELS;
  const mix = (from, to) => Math.round(from + (to - from) * level);
  return `rgba(${mix(40, 250)}, ${mix(130, 175)}, ${mix(255, 20)}, ${alpha})`;
}

// Each gives a written token's place on the scale, and says what the two ends mean.
export const COLOURINGS = {
  step: {
    key: ["tokens were written early", "ones late"],
    share: (cell, run) => cell.step / Math.max(1, run.expectedSteps - 1),
  },
  confidence: {
    key: ["tokens were sure", "ones unsure"],
    share: (cell) => 1 - (cell.prediction?.confidence ?? 1),
  },
  difference: {
    key: ["tokens are the same on both sides", "ones differ"],
    share: (cell, _run, rival) => Number(rival !== undefined && rival.text !== cell.text),
  },
};
