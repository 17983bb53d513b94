// A side of a run is a preset and the edits to it, as typed. These tell what follows from them.
import { config } from "./host.js";

export const SIZES = ["length", "steps"];

export const described = (name) => config.settings.find((one) => one.name === name);

export const defaultSide = () => ({ preset: config.frontRow[0], edits: {} });

export function presetOptions(names = Object.keys(config.presets)) {
  return names.map((name) => new Option(config.presets[name].title, name));
}

// As far as they can be told without the server.
export function presetValues({ preset, edits }) {
  const { values, stepsFollow } = config.presets[preset];
  return stepsFollow && edits.length ? { ...values, steps: edits.length } : values;
}
