"""Sets the page's verdicts on 40 comparisons of ModernBERT beside GPT-2's loss, for reading.

python scripts/check_verdicts.py
"""

from collections import Counter

from browser import chromium

import unmask
from unmask.batch.judge import Judge
from unmask.runs.exports import as_html
from unmask.web.page.examples import examples
from unmask.web.page.forms import Side

PROMPTS = [
    "Amsterdam is the capital of the Netherlands. The city is known for",
    "Scientists have discovered that regular exercise",
    "Honey bees live in large colonies. Each spring, the workers",
    "The train was late again, so",
    "To bake good bread, you need",
    "The museum opened in 1952 and",
    "Most volcanoes form where",
    "She looked out of the window and saw",
    "The new law makes it easier for",
    "A computer's memory holds",
]
# Beside the page's examples: a side that writes word salad.
HOT = [
    {"label": label, "preset": "balanced", "edits": {"length": "16", "steps": "4", **edits}}
    for label, edits in [("Greedy", {}), ("Hot", {"temperature": "2", "choice": "independent"})]
]
VERDICT = """async ([names, results]) => {
    const { verdictOn } = await import("verdict.js");
    return verdictOn(names, results.map((result) => ({ data: { result } })));
}"""


def main() -> None:
    pipe = unmask.load("answerdotai/ModernBERT-base", device="cpu")
    judge = Judge("openai-community/gpt2", pipe._engine.model.placement)
    counts = Counter[str]()
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(as_html([pipe.trace("Hi", length=1)._recorded]))
        for pair in [*(one["sides"] for one in examples(pipe._engine)["comparisons"]), HOT]:
            sides = [Side(**one) for one in pair]
            names = [side.label for side in sides]
            answers = [pipe.generate_batch(PROMPTS, seed=0, **side.settings()) for side in sides]
            for prompt, *results in zip(PROMPTS, *answers, strict=True):
                sent = [{"text": one.text, "forwards": one.forwards} for one in results]
                verdict = page.evaluate(VERDICT, [names, sent])
                losses = [judge.loss(prompt, one.text) or 0 for one in results]
                print(f"\n{prompt}\n  {verdict}")
                for name, result, loss in zip(names, results, losses, strict=True):
                    print(f"  {loss:.2f} {name}: {result.text!r}", flush=True)
                if "doubled no word" in verdict:
                    blamed = int(verdict.startswith(f"“{names[1]}”"))
                    agrees = losses[blamed] > losses[1 - blamed]
                    counts["GPT-2 agrees" if agrees else "GPT-2 disagrees"] += 1
                else:
                    counts["the same" if "are the same" in verdict else "no winner"] += 1
    print(dict(counts))


if __name__ == "__main__":
    main()
