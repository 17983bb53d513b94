"""Does a default request to LLaDA-8B finish within the time that ZeroGPU books for it?

    python scripts/benchmarks/bench_zerogpu.py

The loop, the reservation and the deadline are the real ones. The model is a script, and the clock
is an estimate, made of the constants in unmask/web/reservation.py. No GPU is used.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

import unmask
from decoding.denoiser import Pass
from unmask.text.messages import TokenIds
from unmask.web import reservation as booking
from unmask.web.limits import admit

MINIATURE = Path(__file__).parents[2] / "tests/reference/tiny-llada"
# The mean length of LLaDA's answers, and of the canvas that DAEDAL grew for them.
TASKS = {"GSM8K": (246, 331), "MBPP": (308, 558), "MATH500": (465, 618), "HumanEval": (498, 770)}
PARAMETERS, BOOKED = 8e9, 1.5  # ZeroGPU books half more than it is asked for
_SURENESS = 0.6  # of each favourite, which is too little to commit it early
_SIZES = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32}


def simulate(
    pipe: Any, answer: int, canvas: int, prompt: int = 100, **settings: Any
) -> tuple[float, float, unmask.Result]:
    """Returns the quota needed, the seconds used by a cold worker, and the result.

    The model fills any canvas that is shorter than `canvas`, and else ends after `answer` tokens.
    """
    engine, checkpoint = pipe._engine, pipe._engine.checkpoint
    clock, ending = SimpleNamespace(now=booking.LEAST_START_SECONDS), checkpoint.eos_id

    def model(passes: Sequence[Pass]) -> torch.Tensor:
        (one,), chosen = passes, request.settings
        cells = chosen.uses_lattice * chosen.block_length * chosen.top_k**chosen.ngram_order
        clock.now += booking.SECONDS_A_FORWARD + cells * booking.SECONDS_A_CELL[chosen.ngram_order]
        clock.now += len(one.ids) * PARAMETERS * booking.SECONDS_A_TOKEN_AND_PARAMETER
        positions = torch.as_tensor(one.start + one.logit_positions - prompt)
        has_room = (one.kv_length or len(one.ids)) - prompt >= canvas
        tokens = torch.where((positions >= answer) & has_room, ending, 30 + positions % 400)
        probs = torch.full((len(positions), 512), (1 - _SURENESS) / 511)
        return probs.scatter(1, tokens[:, None], _SURENESS).log()

    placement = replace(engine.model.placement, dtype=torch.bfloat16)
    with (
        patch.object(checkpoint, "dimensions", checkpoint.dimensions.model_copy(update=_SIZES)),
        patch.object(
            engine.scheduler, "model", replace(engine.model, denoiser=model, placement=placement)
        ),
        patch.object(booking, "booked_seconds", lambda seconds: BOOKED * seconds),
        patch("unmask.engine.task.time", SimpleNamespace(monotonic=lambda: clock.now)),
        patch("unmask.engine.scheduler.time", SimpleNamespace(monotonic=lambda: clock.now)),
    ):
        request = admit(engine, TokenIds([40] * prompt), settings)
        quota = BOOKED * booking.reservation(engine, [request])
        *_, last = engine.outputs([request], deadline=quota - booking.SPARE_SECONDS)
    return quota, clock.now, last.finished()


def main() -> None:
    pipe = unmask.load(MINIATURE, "starter", "cpu")
    print("| Answer | Preset | Tokens delivered | Forwards | Tokens read | Seconds, of the quota |")
    print("|---|---|---|---|---|---|")
    for name, sizes in (
        TASKS | {"Prompt of 20": (512, 544, 20), "Prompt of 100": (512, 544)}
    ).items():
        for preset in ("balanced", "guided"):
            quota, seconds, result = simulate(pipe, *sizes, preset=preset)
            print(
                f"| {name}, {sizes[0]} tokens | `{preset}` | {min(result.tokens, sizes[0])} | "
                f"{result.forwards} | {result.tokens_read:,} | {seconds:.1f} of {quota} |"
            )


if __name__ == "__main__":
    main()
