// What came of a run or a comparison, in plain words. It says only what was counted. No DOM here.
import { replacedText } from "./run.js";
import { counted, listed } from "./words.js";

const PHRASE_WORDS = 3;

// Fewer is better for each.
function measuresOf({ text, forwards }, countsForwards) {
  // Punctuation stays in the list, so that "so, so" is not a doubled word.
  const parts = text.toLowerCase().match(/[\p{L}\p{N}'’]+|\S/gu) ?? [];
  const isWord = (part) => /\p{L}/u.test(part);
  const words = parts.filter(isWord);
  const phrases = words
    .slice(PHRASE_WORDS - 1)
    .map((_, start) => words.slice(start, start + PHRASE_WORDS).join(" "));
  return {
    "doubled word": parts.filter((part, i) => isWord(part) && part === parts[i - 1]).length,
    "repeated phrase": phrases.length - new Set(phrases).size,
    ...(countsForwards && { forward: forwards }),
  };
}

export function verdictOn(names, runs) {
  const results = runs.map((run) => run.data.result);
  const empty = names.filter((_, side) => !results[side].text.trim());
  if (empty.length) return `${listed(empty)} gave an empty answer, so there is nothing to compare.`;
  // A branch does not repeat its parent's forwards, so their counts cannot be compared.
  const fromTheStart = runs.every((run) => !run.data.branch);
  const measures = results.map((result) => measuresOf(result, fromTheStart));
  const nouns = Object.keys(measures[0]);
  const wins = names.flatMap((name, side) => {
    const [own, other] = [measures[side], measures[1 - side]];
    const better = nouns.filter((noun) => own[noun] < other[noun]);
    const how = better.map((noun) => `${noun}s (${own[noun]} against ${other[noun]})`);
    return better.length ? [`“${name}” did better on ${listed(how)}`] : [];
  });
  const same = results[0].text === results[1].text;
  if (wins.length) return `${wins.join("; ")}${same ? ", with the same answer" : ""}.`;
  const both = listed(nouns.map((noun) => counted(measures[0][noun], noun)));
  return `It is a tie: ${same ? "the answers are the same, with" : "each side has"} ${both}.`;
}

// For example "3 overruled · 10 reopened, 2 changed".
export function tallyOf({ cells, end }) {
  const written = cells.slice(0, end + 1).filter((cell) => cell.text !== null);
  const total = (test) => written.filter(test).length;
  const overruled = total((cell) => cell.overruled);
  const reopened = total((cell) => cell.reopened);
  const changed = total((cell) => replacedText(cell) !== undefined);
  const parts = [
    overruled && `${overruled} overruled`,
    reopened ? `${reopened} reopened, ${changed} changed` : changed && `${changed} changed`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function adviceOn({ text, reasoning, finish_reason, notices }) {
  const advice = [...notices];
  if (finish_reason === "time" && !notices.length)
    advice.push("The time ran out, so this is partial.");
  if (!text.trim() && reasoning) {
    advice.push("The answer is empty, because the reasoning filled the canvas. Raise the length.");
  } else if (!text.trim()) {
    advice.push(
      "The answer is empty. Try more steps, a smaller block length, or a higher ending delay.",
    );
  }
  return advice;
}
