"""Answers samples on several Ray workers, each with a model of its own."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from unmask.batch.answerer import Answered, Answerer, Sample
from unmask.batch.cluster import joined_cluster, local_cluster
from unmask.errors import UnmaskError, first_line, require_extra

_RETRIES = 3  # of a worker that dies, and of its batch


class _Worker:
    def __init__(self, make: Callable[[], Answerer]) -> None:
        self._make = make
        self._answerer: Answerer | None = None

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Calls the answerer. The first call loads it, so a failure to load is that call's."""
        self._answerer = self._answerer or self._make()
        return [*getattr(self._answerer, method)(*arguments)]


class WorkerPool:
    """An `Answerer` for the driver, which loads no model."""

    def __init__(self, workers: list[Any]) -> None:
        self._workers = workers

    def identity(self) -> list[Any]:
        import ray

        first, *others = ray.get([worker.call.remote("identity") for worker in self._workers])
        if any(other != first for other in others):
            raise UnmaskError("The workers loaded different models, types or tables; name each.")
        return list(first)

    def still_true(self, stored: Sequence[Answered]) -> list[bool]:
        import ray

        return list(ray.get(self._workers[0].call.remote("still_true", stored)))

    def answers(self, samples: Sequence[Sample], batch_size: int) -> Iterator[Answered]:
        from ray.util import ActorPool

        batches = (samples[at : at + batch_size] for at in range(0, len(samples), batch_size))
        pool = ActorPool(self._workers)
        for some in pool.map(lambda w, b: w.call.remote("answers", b, len(b)), [*batches]):
            yield from some


@contextmanager
def on_ray(count: int, make: Callable[[], Answerer], on_cpu: bool) -> Iterator[WorkerPool]:
    require_extra("ray", "--workers")
    with joined_cluster() if os.environ.get("RAY_ADDRESS") else local_cluster(count) as variables:
        import ray

        gpus = 0 if on_cpu else int(ray.cluster_resources().get("GPU", 0))
        room = gpus or int(ray.cluster_resources().get("CPU", 0))
        if count > room:
            raise UnmaskError(
                f"--workers is {count}, and there are {room} {'GPUs' if gpus else 'CPUs'}."
            )
        remote: Any = ray.remote(
            num_cpus=1,
            num_gpus=min(gpus, 1),
            max_restarts=_RETRIES,
            max_task_retries=_RETRIES,
            runtime_env={"env_vars": variables},
        )(_Worker)
        try:
            yield WorkerPool([remote.remote(make) for _ in range(count)])
        except ray.exceptions.RayTaskError as error:
            raise UnmaskError(str(error.cause) or first_line(error)) from None
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise UnmaskError(f"Ray failed: {first_line(error)}.") from error
