"""Records a run as a trace holds it, and finds its text at any step."""

from collections.abc import Mapping, Sequence
from typing import Any


class Recorder:
    """Turns plain frames into steps that hold only what changed."""

    def __init__(self, header: Mapping[str, Any], inserted: tuple[int, int] | None = None) -> None:
        """Starts a run. A branch's header brings the steps that it shares with its parent.

        `inserted` says where the branch put in new positions, and how many.
        """
        self._first = {"inserted": inserted} if inserted else {}
        steps = [*header.get("steps", [])]
        self.run: dict[str, Any] = {**header, "steps": steps, "result": None}
        self._pieces = pieces_after(header["pieces"], steps)

    def add(self, frame: Mapping[str, Any]) -> dict[str, Any]:
        old, self._pieces = self._pieces, frame["pieces"]
        before = _resized(old, len(self._pieces))
        step = {
            "number": len(self.run["steps"]) + 1,
            **self._first,
            "length": None if len(old) == len(before) else len(before),
            "changed": [[i, piece] for i, piece in enumerate(self._pieces) if piece != before[i]],
            **{
                key: frame[key]
                for key in ("end", "committed", "reopened", "edited", "forced", "threshold")
            },
            "predictions": [*map(_compact, frame["predictions"])],
            "progress": frame["progress"],
        }
        self.run["steps"].append(step)
        self._first = {}
        if result := frame["result"]:  # the header has its settings
            self.run["result"] = {key: result[key] for key in result if key != "settings"}
        return step


def pieces_after(pieces: Sequence[str | None], steps: Sequence[Any]) -> list[str | None]:
    """Finds the canvas after these steps. It works backward, so that lengths cost no time."""
    lengths = [len(pieces)]
    for step in steps:
        lengths.append(lengths[-1] if step["length"] is None else step["length"])
    changes = [enumerate(pieces), *(step["changed"] for step in steps)]
    last: dict[int, str | None] = {}
    kept = lengths[-1]  # a later step cut off the positions from here on
    for length, changed in zip(reversed(lengths), reversed(changes), strict=True):
        kept = min(kept, length)
        last |= {i: piece for i, piece in changed if i < kept and i not in last}
    return [*map(last.get, range(lengths[-1]))]


def _resized(pieces: Sequence[str | None], length: int) -> list[str | None]:
    return [*pieces[:length], *[None] * (length - len(pieces))]


def _compact(prediction: Mapping[str, Any]) -> dict[str, Any]:
    def short(number: float) -> float:
        return float(f"{number:.4g}")

    candidates = [
        [c["token_id"], c["text"], *(short(c[k]) for k in ("probability", "ngram_term", "penalty"))]
        for c in prediction["candidates"]
    ]
    return {**prediction, "confidence": short(prediction["confidence"]), "candidates": candidates}
