"""Adds forwards, tokens per forward and seconds to lm-evaluation-harness's own results."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import sqrt
from statistics import fmean, stdev
from typing import Any

_HIGHER_IS_BETTER = {"forwards": False, "tokens_per_forward": True, "seconds": False}


class Costs:
    """What each sample cost, summed over its requests: its repeats, or its choices."""

    def __init__(self) -> None:
        self.by_task: dict[str, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, request: Any, **costs: float) -> None:
        if task := getattr(request, "task_name", None):
            self.by_task[task][request.doc_id].update(costs)

    def write_into(self, results: dict[str, Any], chosen: dict[str, Sequence[int]]) -> None:
        """Adds the costs to the results. `chosen` is `--samples`, which renumbers samples."""
        for task, count in results["n-samples"].items():
            costs = self.by_task[task]
            if cached := count["effective"] - len(costs):
                logging.getLogger("unmask").warning(
                    "%s: the costs leave out %d samples that came from the cache.", task, cached
                )
            by_id = {chosen[task][i] if chosen.get(task) else i: one for i, one in costs.items()}
            for sample in results.get("samples", {}).get(task, []):
                sample |= _figures([by_id[sample["doc_id"]]]) if sample["doc_id"] in by_id else {}
            for name, value in _figures([*costs.values()]).items():
                results["results"][task][f"{name},none"] = value
                results["higher_is_better"].setdefault(task, {})[name] = _HIGHER_IS_BETTER[name]
                if name != "tokens_per_forward" and len(costs) > 1:
                    error = stdev(one[name] for one in costs.values()) / sqrt(len(costs))
                    results["results"][task][f"{name}_stderr,none"] = error


def _figures(samples: Sequence[Counter[str]]) -> dict[str, float]:
    """Averages over the samples. A likelihood generates nothing, so it has only seconds."""
    if not samples:
        return {}
    seconds, forwards, tokens = (
        fmean(one[name] for one in samples) for name in ("seconds", "forwards", "tokens")
    )
    generated = {"forwards": forwards, "tokens_per_forward": tokens / forwards} if forwards else {}
    return generated | {"seconds": seconds}


@contextmanager
def costs_in_results() -> Iterator[None]:
    """Wraps the harness's `evaluate`, since it has no hook for a model's own figures."""
    from lm_eval import evaluator

    evaluate = evaluator.evaluate

    def with_costs(lm: Any, **options: Any) -> Any:
        results = evaluate(lm=lm, **options)
        if results and isinstance(costs := getattr(lm, "costs", None), Costs):
            costs.write_into(results, options.get("samples") or {})
        return results

    evaluator.evaluate = with_costs
    try:
        yield
    finally:
        evaluator.evaluate = evaluate
