// What came of a run or a comparison, in plain words. It says only what was counted. No DOM here.
import { counted, listed, quoted } from "./words.js";

// A word directly after itself. Punctuation lies between "so, so", so that does not count.
// Neither do "had had" and "that that", which are good English.
const DOUBLED = /(?<![\p{L}\p{N}'’-])(?!had |that )(\p{L}+)(?: +\1)+(?![\p{L}\p{N}'’-])/giu;

export function verdictOn(names, runs) {
  const results = runs.map((run) => run.data.result);
  const empty = names.filter((_, side) => !results[side].text.trim());
  if (empty.length) return `${listed(empty)} gave an empty answer, so there is nothing to compare.`;
  const doubled = results.map(({ text }) => text.match(DOUBLED) ?? []);
  const worse = doubled.findIndex((own, side) => own.length && !doubled[1 - side].length);
  let verdict = "The answers differ. Read both: no count here can tell which is better.";
  if (results[0].text === results[1].text) verdict = "The answers are the same.";
  if (worse >= 0) {
    const words = listed([...new Set(doubled[worse])].slice(0, 3).map(quoted));
    verdict = `“${names[worse]}” wrote ${words}; “${names[1 - worse]}” doubled no word.`;
  }
  // A branch does not repeat its parent's calls, so their counts cannot be compared.
  const calls = results.map((result) => result.forwards);
  if (calls[0] === calls[1] || runs.some((run) => run.data.branch)) return verdict;
  const fewer = Number(calls[1] < calls[0]);
  const cost = `${counted(calls[fewer], "model call")} against ${calls[1 - fewer]}`;
  return `${verdict} “${names[fewer]}” took ${cost}.`;
}

export function adviceOn({ text, reasoning, notices }) {
  const advice = [...notices];
  if (!text.trim() && reasoning) {
    advice.push("The answer is empty, because the reasoning filled the canvas. Raise the length.");
  } else if (!text.trim()) {
    advice.push(
      "The answer is empty. Try more steps, a smaller block length, or a higher ending delay.",
    );
  }
  return advice;
}
