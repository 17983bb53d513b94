// The list of a session's branches.

import { chosenText } from "./candidates.js";
import { button, refill } from "./dom.js";
import { counted, listed, quoted } from "./words.js";

function changesOf({ data, parent }) {
  const { pins, reopen, step } = data.branch;
  const wereBanned = parent.data.settings.ban ?? [];
  const banned = (data.settings.ban ?? []).filter((word) => !wereBanned.includes(word));
  const pinned = Object.entries(pins).map(([position, pin]) =>
    typeof pin === "string" ? quoted(pin) : quoted(candidateText(parent, Number(position), pin)),
  );
  if (banned.length) return `without ${listed(banned.map(quoted))}`;
  if (pinned.length) return listed(pinned);
  if (reopen.length) return `${counted(reopen.length, "token")} reopened`;
  return step >= parent.steps.length ? "continued" : "run again";
}

function candidateText(run, position, id) {
  const texts = run.steps
    .flatMap((step) => step.predictions.filter((one) => one.position === position))
    .map((prediction) => chosenText({ ...prediction, token_id: id }));
  return texts.find(Boolean) ?? `token ${id}`;
}

export function drawBranches(node, session, onChoose) {
  const { runs, originals } = session;
  const entry = (text, index, title = "") => {
    const chip = button(text, () => onChoose(index));
    return Object.assign(chip, { title, branch: index });
  };
  const described = (run, index) => {
    const changes = run.data.branch ? `: ${changesOf(run)}` : "";
    const from = `From ${session.nameOf(run.parent)}, after step ${run.data.branch?.step ?? 0}`;
    return entry(session.nameOf(run) + changes, index, from);
  };
  if (node.runs !== runs) Object.assign(node, { runs, filledWith: null });
  const before = node.childElementCount;
  refill(node, runs.length, () => {
    if (runs.length === originals.length) return [];
    const branches = runs.flatMap((run, index) => (run.parent ? [described(run, index)] : []));
    return [entry("Original", null), ...branches];
  });
  for (const chip of node.children) chip.ariaPressed = chip.branch === session.branch;
  if (node.childElementCount > before) node.scrollLeft = node.scrollWidth;
}
