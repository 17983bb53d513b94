// Sentences that say what happened to a token, and why. No DOM here.
import { candidatesOf } from "./candidates.js";
import { replacedText } from "./run.js";
import { quoted } from "./words.js";

const CONTROL_TOKEN = /^(<.+>|\[[A-Z]+\])$/;

export function historyOf(cell) {
  if (cell.given) return "This is given text. It never changes.";
  if (cell.text === null) {
    const guess = cell.prediction
      ? `These were its candidates at step ${cell.predictedAt + 1}.`
      : "No candidates were recorded for it up to this step.";
    return `${cell.reopened ? "Reopened" : "Still masked"}. ${guess}`;
  }
  const replaced = replacedText(cell);
  const parts = [
    cell.pinned ? "Chosen by you" : `Written at step ${cell.step + 1}`,
    cell.reopened && !cell.pinned && "after being reopened",
    replaced !== undefined && `in place of ${quoted(replaced)}`,
    cell.forced && "while still unsure, to stay within the steps",
  ];
  return `${parts.filter(Boolean).join(", ")}.`;
}

export function reasonFor(run, cell, position) {
  const { chosen, favourite } = candidatesOf(cell.prediction);
  const { temperature, choice, repetition, phrase_penalty } = run.data.settings;
  const random = temperature > 0 && choice !== "viterbi";
  const drawn = `It was drawn at random, at temperature ${temperature}.`;
  const preferred = `The model preferred ${quoted(favourite.text)}`;
  if (cell.prediction.constrained) return `${preferred}, but the output format rules that out.`;
  if (!cell.overruled) {
    const own = chosen === favourite ? "It is the model's own favourite." : `${preferred}.`;
    return random ? `${own} ${drawn}` : own;
  }
  const inContext = phraseAround(run, cell.predictedAt, position);
  const [won, lost] = [chosen, favourite].map(({ text }) => quoted(inContext(text)));
  if (chosen.ngram - favourite.ngram >= favourite.penalty - chosen.penalty) {
    return `${preferred}, but the n-gram tables rate ${won} above ${lost}.`;
  }
  if ((repetition === "off" && !phrase_penalty) || CONTROL_TOKEN.test(favourite.text)) {
    return `The model preferred to end here, but the ending delay let ${quoted(chosen.text)} win.`;
  }
  return `${preferred}, but ${lost} is penalised as a repetition.`;
}

// Gives a function that puts a token between the words that stood beside it in that step.
function phraseAround(run, index, position) {
  const texts = run.pathAt(index).texts.map((text) => text ?? "\0");
  const before = run.lead.trimEnd() + texts.slice(0, position).join("");
  const after = texts.slice(position + 1).join("");
  const left = before.slice(-40).match(/[^\s\0]*\s*$/)[0];
  const right = after.slice(0, 40).match(/^\s*[^\s\0<∎]*/)[0];
  return (text) => left + text + right;
}
