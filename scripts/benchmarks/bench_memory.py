"""Peak memory of loading a random checkpoint of LLaDA-8B's size and taking one step.

python scripts/benchmarks/bench_memory.py [--quantize 4bit] [--convert]

It needs 19 GB of memory and 17 GB of temporary disk, or 38 GB with --convert.
"""

import argparse
import gc
import tempfile
import time
from pathlib import Path

import psutil
import random_llada
from measuring import in_new_process, peak_bytes, timed
from torch import Tensor

import unmask


def one_step(model: Path, quantize: str | None = None) -> str:
    load, process = unmask.load, psutil.Process()
    before, started = process.memory_info().rss, time.perf_counter()
    pipe = load(model, scorer=None, device="cpu", quantize=quantize)
    held, loading = process.memory_info().rss - before, time.perf_counter() - started
    stored = (one.untyped_storage() for one in gc.get_objects() if issubclass(type(one), Tensor))
    tensors = sum({one.data_ptr(): one.nbytes() for one in stored}.values())
    step = timed(pipe.generate, "Name a city.", length=8, steps=1)
    return (
        f"{pipe}: loading takes {loading:.0f} s and adds {held / 1e9:.2f} GB, of which "
        f"tensors are {tensors / 1e9:.2f}; "
        f"a step takes {step:.0f} s; the peak is {peak_bytes() / 1e9:.2f} GB"
    )


def converted(folder: Path, out: Path) -> tuple[float, int]:
    from unmask.models.backends.gguf.convert import convert
    from unmask.models.checkpoint import Checkpoint

    return timed(convert, Checkpoint(str(folder)), out, "q4_k_m", lambda *_: None), peak_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--convert", action="store_true", help="also convert it to Q4_K_M")
    parser.add_argument("--quantize", help="4bit or 8bit")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights = in_new_process(random_llada.write, folder, *random_llada.FULL_SIZE.values())
        print(f"The files hold {weights / 1e9:.2f} GB")
        print(in_new_process(one_step, folder, args.quantize), flush=True)
        if args.convert:
            seconds, peak = in_new_process(converted, folder, folder / "model.gguf")
            size = (folder / "model.gguf").stat().st_size
            print(f"Converted to {size / 1e9:.2f} GB in {seconds:.0f} s, peak {peak / 1e9:.2f} GB")
            print(in_new_process(one_step, folder / "model.gguf"))


if __name__ == "__main__":
    main()
