"""Peak memory of loading a random checkpoint of LLaDA-8B's size and taking one step.

python scripts/bench_memory.py [--convert]

It needs 19 GB of memory and 17 GB of temporary disk, or 38 GB with --convert.
"""

import argparse
import tempfile
from pathlib import Path

import random_llada
from measuring import in_new_process, peak_bytes, timed

import unmask


def one_step(model: Path) -> tuple[float, int]:
    pipe = unmask.load(model, scorer=None, device="cpu")
    return timed(pipe.generate, "Name a city.", length=8, steps=1), peak_bytes()


def converted(folder: Path, out: Path) -> tuple[float, int]:
    from unmask.models.checkpoint import Checkpoint
    from unmask.models.gguf.convert import convert

    return timed(convert, Checkpoint(str(folder)), out, "q4_k_m", lambda *_: None), peak_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--convert", action="store_true", help="also convert it to Q4_K_M")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights = in_new_process(random_llada.write, folder, *random_llada.FULL_SIZE.values())
        seconds, peak = in_new_process(one_step, folder)
        print(f"Peak {peak / 1e9:.2f} GB, {peak / weights:.3f} times the weights; {seconds:.1f} s")
        if args.convert:
            seconds, peak = in_new_process(converted, folder, folder / "model.gguf")
            size = (folder / "model.gguf").stat().st_size
            print(f"Converted to {size / 1e9:.2f} GB in {seconds:.0f} s, peak {peak / 1e9:.2f} GB")
            seconds, peak = in_new_process(one_step, folder / "model.gguf")
            print(f"Q4_K_M: peak {peak / 1e9:.2f} GB; {seconds:.1f} s")


if __name__ == "__main__":
    main()
