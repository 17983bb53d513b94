"""Measures editing on prose that people wrote: holes, the cursor, rewriting or proofreading.

apt-get download debian-handbook && dpkg -x debian-handbook_*.deb handbook
python scripts/measure_editing.py holes handbook/usr/share/doc/debian-handbook/html/en-US
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import editing_cases as cases
import numpy as np
import transformers
from markdown_it import MarkdownIt
from tqdm import tqdm

import unmask
from unmask.editing.proofreader import THRESHOLD
from unmask.editing.windows import windows
from unmask.models.checkpoint import Checkpoint
from unmask.text.holes import Holes

FIXED_LENGTHS = range(1, 6)
JUDGE = "facebook/bart-large-mnli"  # it takes no part in choosing a rewrite
Record = dict[str, Any]


def word_f1(found: str, true: str) -> float:
    a, b = (Counter(re.findall(r"[\w']+", text.lower())) for text in (found, true))
    return 2 * (a & b).total() / (a.total() + b.total())


def fill_hole(pipe: unmask.Pipeline, before: str, words: str, after: str) -> Record:
    true_length = len(pipe.tokenizer.encode(f" {words}"))
    sizes, engine = ["?", *map(str, {*FIXED_LENGTHS, true_length})], pipe._engine
    settings = {"preset": "fluent", "seed": 0}
    requests = [engine.prepare(None, settings, f"{before}[MASK*{n}]{after}") for n in sizes]
    holes = {n: one.holes[0] for n, one in zip(sizes, engine.finish(requests), strict=True)}
    return {"words": words, "true_length": true_length, "holes": holes}


def report_holes(records: list[Record]) -> None:
    names = ["?", "true", *map(str, FIXED_LENGTHS)]

    def fill(one: Record, name: str) -> str:
        return one["holes"][str(one["true_length"]) if name == "true" else name]["text"]

    f1 = np.array([[word_f1(fill(one, name), one["words"]) for name in names] for one in records])
    print(f"{len(records)} holes. Word F1 by length, with 95% intervals:")
    for name, column in zip(names, f1.T, strict=True):
        exact = np.mean([fill(one, name) == one["words"] for one in records])
        print(f"  {name:>4}  {with_interval(column, np.mean)}  exact {exact:.0%}")

    def gain(rows: np.ndarray) -> float:
        return rows[:, 0].mean() - rows[:, 2:].mean(0).max()

    def share(rows: np.ndarray) -> float:
        return gain(rows) / (rows[:, 1].mean() - rows[:, 2:].mean(0).max())

    print("Gain over the best fixed length:", with_interval(f1, gain))
    print("Share of the way to the true length:", with_interval(f1, share))
    right = [one["holes"]["?"]["length"] == one["true_length"] for one in records]
    print("Took the true length:", with_interval(right, np.mean))


def finish_word(pipe: unmask.Pipeline, before: str, rest: str, after: str) -> Record:
    """Completes as an editor would, which does not know that only part of a word is missing."""
    engine = pipe._engine  # a typed [MASK*0-8] could also take a space away
    request = engine.prepare(None, {"seed": 0}, Holes([before, after], [range(9)]))
    (hole,) = engine.finish([request])[0].holes
    continued = pipe.generate(before, seed=0, length=4, max_length=4).text
    return {
        "before": before,
        "rest": rest,
        "after": after,
        "hole": hole["text"],
        "generate": continued,
    }


def report_words(records: list[Record]) -> None:
    for name in ("hole", "generate"):
        right = [re.split(r"\W", one[name])[0] == one["rest"] for one in records]
        print(f"{name}: finished the writer's word {with_interval(right, np.mean)}")
    exact = [one["hole"] == one["rest"] for one in records]
    print(f"hole: and added nothing else {with_interval(exact, np.mean)}")


def rewrite(pipe: unmask.Pipeline, before: str, words: str, after: str) -> Record:
    versions = pipe.rewrite(before + words + after, len(before), len(before + words), seed=0)
    offered = [one.holes[0]["text"] for one in versions]
    return {"before": before, "words": words, "after": after, "versions": offered}


def report_rewrites(records: list[Record]) -> None:
    """Prints every version to be read, with the judge's verdicts on the best one, both ways."""
    judge, verdicts = transformers.pipeline("text-classification", JUDGE, device="cpu"), []
    for one in records:
        old, *new = (one["before"] + w + one["after"] for w in [one["words"], *one["versions"]])
        pairs = [(old, new[0]), (new[0], old)] if new else []
        verdicts.append({judge([{"text": a, "text_pair": b}])[0]["label"] for a, b in pairs})
        print("{before}[{words}]{after} {versions}".format_map(one), *sorted(verdicts[-1]))
    print("Got a version:", with_interval([*map(bool, verdicts)], np.mean))
    changed = [bool(one - {"entailment"}) for one in verdicts]
    print("The best changes the meaning:", with_interval(changed, np.mean))
    print("The best contradicts the original:", sum("contradiction" in one for one in verdicts))


def proofread(pipe: unmask.Pipeline, kind: str, text: str, *mistake: Any) -> Record:
    found = [vars(one) for one in pipe.proofread(text, threshold=-4)]
    return {"kind": kind, "text": text, "mistake": mistake, "found": found}


def report_proofreading(records: list[Record]) -> None:
    print(dict(Counter(one["kind"] for one in records)), "with 95% intervals:")
    for threshold in (THRESHOLD + more for more in (-1, 0, 1, 2)):
        print(f"threshold {threshold}" + " (the default)" * (threshold == THRESHOLD))
        for kind in dict.fromkeys(one["kind"] for one in records):
            own = [one for one in records if one["kind"] == kind]
            shown = [[s for s in one["found"] if s["score"] >= threshold] for one in own]
            if kind == "clean":
                print("  clean: any suggestion", with_interval([*map(bool, shown)], np.mean))
                continue
            first, right = np.array([*map(_judged, own, shown)]).T
            print(
                f"  {kind}: ranked first {with_interval(first, np.mean)}, "
                f"first replacement right {with_interval(right, np.mean)}"
            )


def _judged(record: Record, shown: list[Record]) -> tuple[bool, bool]:
    """Tells whether the mistake ranks first and is mended. Unreported, it misses both."""
    text, (at, original) = record["text"], record["mistake"]
    there = [one for one in shown if one["start"] <= at < one["end"]]
    if not there:
        return False, False
    mended = text[: there[0]["start"]] + there[0]["replacements"][0] + text[there[0]["end"] :]
    return there[0] is shown[0], mended == original


def report_markdown(folder: Path, checkpoint: Checkpoint) -> None:
    """Marks every word that could get a suggestion, and looks for the marks in rendered code."""
    counts = Counter[str]()
    for path in sorted(folder.rglob("*.md")):
        letters = [*(text := path.read_text("utf-8", "replace"))]
        for window in windows(text, checkpoint):
            for unit in (window.units[i] for i in window.judged if window.units[i].is_word):
                letters[unit.start] += "ǂ"
        page = MarkdownIt().enable("table").render("".join(letters))
        code = [found[0] for found in re.finditer(r"(?s)<(pre|code)\b.*?</\1>", page)]
        for one in (marked := [one for one in code if "ǂ" in one]):
            print(f"{path}: {one!r:.200}")
        counts.update(files=1, words=page.count("ǂ"), code=len(code), marked_code=len(marked))
    print(dict(counts))


def with_interval(values: Any, statistic: Callable[[Any], Any]) -> str:
    """Formats a statistic with its 95% interval, by resampling the rows."""
    values, rng = np.asarray(values), np.random.default_rng(0)
    resampled = [statistic(rng.choice(values, len(values))) for _ in range(2000)]
    low, high = np.percentile(resampled, [2.5, 97.5])
    return f"{statistic(values):.3f} ({low:.3f} to {high:.3f})"


def measured(work: Callable[..., Record], inputs: Sequence[Any], options: Any) -> list[Record]:
    log: Path | None = options.log
    records = [*map(json.loads, log.read_text().splitlines())] if log and log.exists() else []
    pipe = unmask.load(options.model, options.scorer, dtype=options.dtype, threads=options.threads)
    for one in tqdm(inputs[len(records) :], mininterval=10):
        records.append(work(pipe, *one))
        if log:
            with log.open("a") as file:
                print(json.dumps(records[-1]), file=file)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["holes", "cursor", "rewrite", "proofread", "markdown"])
    parser.add_argument("folder", type=Path, help="of HTML pages, or of Markdown files")
    parser.add_argument("--count", type=int, help="of cases; by default 300 holes, or else 100")
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    parser.add_argument("--scorer", default="starter")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--log", type=Path, help="keeps each result, so that a stopped run goes on")
    options = parser.parse_args()
    if options.what == "markdown":
        report_markdown(options.folder, Checkpoint(options.model))
        return
    options.count = options.count or (300 if options.what == "holes" else 100)
    sentences = cases.sentences(options.folder)
    held_out = sentences[-300:][: options.count]  # tuning takes sentences from the start
    studies = {
        "holes": (cases.cut, fill_hole, report_holes),
        "cursor": (cases.half_typed, finish_word, report_words),
        "rewrite": (cases.phrase, rewrite, report_rewrites),
    }
    if options.what in studies:
        case_of, work, report = studies[options.what]
        report(measured(work, [*map(case_of, held_out)], options))
        return
    for _ in range(2):  # proofreading was tuned on both ends
        tuned_on = {*sentences[:100], *(slip.original for slip in cases.slips(sentences, 100))}
        sentences = [one for one in reversed(sentences) if one not in tuned_on]
    slips = cases.slips(sentences, options.count)
    inputs: list[tuple[Any, ...]] = []
    for slip in slips:
        inputs += [("slip", *slip), ("clean", slip.original)]
    for kind, spoil in cases.OTHER_MISTAKES.items():
        inputs += [(kind, *one) for one in filter(None, map(spoil, sentences))][
            : options.count // 4
        ]
    report_proofreading(measured(proofread, inputs, options))


if __name__ == "__main__":
    main()
