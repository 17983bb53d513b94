"""Two one-thread Ray workers beside one, once their models are loaded.

python scripts/benchmarks/bench_workers.py
"""

from measuring import timed

from unmask.batch.answerer import Answerer, Sample
from unmask.batch.prompts import SHIPPED, read_prompts
from unmask.batch.workers import on_ray
from unmask.loader import load_engine
from unmask.models.loading.files import MODERNBERT


def answerer() -> Answerer:
    return Answerer(load_engine(MODERNBERT, "starter", "cpu", "auto", threads=1))


if __name__ == "__main__":
    tasks = [
        Sample(e, e.key, {"steps": 2, "length": 16}) for e in read_prompts(SHIPPED["news"])
    ] * 2
    seconds = []
    for count in (1, 2):
        with on_ray(count, answerer, on_cpu=True) as pool:
            pool.identity()
            timed(list, pool.answers(tasks[:2], 1))
            seconds.append(timed(list, pool.answers(tasks, 4)))
    print(f"{seconds[0]:.1f} s and {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f} times as fast")
