"""Building tables from text, beside tokenizing alone.

python scripts/benchmarks/bench_counting.py [--tokens 10e6 100e6]
"""

import argparse
import gzip
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from measuring import in_new_process, peak_bytes, timed

from decoding.types import Stopwatch
from scorers import builder, table_format
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading.files import MODERNBERT
from unmask.table_sources import recipes
from unmask.table_sources.vocabularies import CORPUS, encoding_of

WORDS_A_DOCUMENT = 400


def write_corpus(path: Path, tokens: float) -> None:
    """The starter corpus's words, drawn in runs of two, so that most triples are new."""
    lines = gzip.decompress(CORPUS.read_bytes()).splitlines()
    text = " ".join(json.loads(line)["text"] for line in lines)
    words, rng = np.array(text.split(), object), np.random.default_rng(0)
    tokens_a_word = len(Checkpoint(MODERNBERT).tokenizer.encode(" ".join(words))) / len(words)
    with path.open("w") as file:
        for _ in range(int(tokens / tokens_a_word / WORDS_A_DOCUMENT)):
            starts = rng.integers(len(words) - 1, size=(WORDS_A_DOCUMENT // 2, 1))
            file.write(json.dumps({"text": " ".join(words[starts + np.arange(2)].ravel())}) + "\n")


def build(path: Path, out: Path) -> tuple[float, float, int]:
    """Seconds in all, seconds inside the tokenizer's fastest call, and the peak memory."""
    checkpoint, tokenizing = Checkpoint(MODERNBERT), Stopwatch()
    encode = checkpoint.tokenizer.codec.encode

    def watched(texts: Sequence[str]) -> list[list[int]]:
        with tokenizing:
            return encode(texts)

    checkpoint.tokenizer.codec.encode = watched  # type: ignore[method-assign]
    source = recipes.locate(recipes.Ingredient(location=str(path)))
    seconds = timed(builder.build, [source], encoding_of(checkpoint), out)
    return seconds, tokenizing.seconds, peak_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=float, nargs="+", default=[10e6, 100e6])
    for tokens in parser.parse_args().tokens:
        with tempfile.TemporaryDirectory() as folder:
            corpus, out = Path(folder, "corpus.jsonl"), Path(folder, "tables")
            write_corpus(corpus, tokens)
            seconds, alone, peak = in_new_process(build, corpus, out)
            counts = table_format.read(out)
            print(
                f"{counts.tokens:,} tokens, {len(counts.pairs.keys):,} pairs, "
                f"{len(counts.triples.keys):,} triples: {seconds:.1f} s, {alone / seconds:.0%} of "
                f"the speed of tokenizing alone, peak {peak / 1e9:.2f} GB"
            )


if __name__ == "__main__":
    main()
