"""One scheduler serves tasks, threads and batches, and keeps their errors apart."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support import PROMPTS, until

import unmask
from unmask import UnmaskError
from unmask.engine.scheduler import Scheduler
from unmask.errors import EngineStopped

FIXED = {"preset": "llada", "length": 8, "block_length": 8, "early_stop": False}
ENDLESS = {"preset": "llada", "length": 512, "min_tokens": 512}
QUESTIONS = [f"Count to {number}." for number in range(16)]


def ids(results):
    return [result.token_ids for result in results]


def rows_of(forwards):
    return [len(passes) for passes, _ in forwards.seen]


@pytest.mark.parametrize("settings", [{}, FIXED], ids=["default", "llada"])
def test_sixteen_tasks_take_an_eighth_of_the_model_calls(guided, forwards, settings):
    alone = [guided.generate(prompt, **settings) for prompt in QUESTIONS]
    paid = len(forwards.seen)

    async def together():
        return await asyncio.gather(*(guided.agenerate(one, **settings) for one in QUESTIONS))

    assert ids(asyncio.run(together())) == ids(alone)
    assert len(forwards.seen) - paid <= paid / 8


def test_threads_share_forwards(guided, forwards):
    alone = [guided.generate(prompt, **FIXED) for prompt in QUESTIONS[:4]]
    scheduler = guided._engine.scheduler
    forwards.seen.clear()
    with ThreadPoolExecutor(4) as pool:
        with scheduler.model_lock:  # so that all have arrived before the first forward ends
            futures = [pool.submit(guided.generate, one, **FIXED) for one in QUESTIONS[:4]]
            until(lambda: sum(scheduler.stats()[:2]) == 4)
        assert ids(future.result() for future in futures) == ids(alone)
    assert len(forwards.seen) <= 9


def test_a_cancelled_task_stops_within_one_forward(guided, forwards):
    async def cancel():
        task = asyncio.create_task(guided.agenerate("Hi", **ENDLESS))
        await asyncio.to_thread(until, lambda: len(forwards.seen) > 2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return len(forwards.seen)

    paid = asyncio.run(cancel())
    later = guided.generate("Hi", **FIXED)
    assert len(forwards.seen) - paid - later.forwards <= 1
    assert set(rows_of(forwards)) == {1}


def test_an_async_stream_gives_the_frames_of_a_stream_and_ends_when_it_is_left(guided):
    async def read():
        frames = [frame async for frame in guided.astream(PROMPTS[1], **FIXED)]
        async for _ in guided.astream("Hi", **ENDLESS):
            break
        await asyncio.to_thread(until, lambda: not guided._engine.scheduler.stats().running)
        return frames

    paid = guided._engine.scheduler.stats().forwards
    assert ids(asyncio.run(read())) == ids(guided.stream(PROMPTS[1], **FIXED))
    assert guided._engine.scheduler.stats().forwards - paid < 512


def test_an_async_call_keeps_its_constraint_and_raises_its_error(guided):
    assert asyncio.run(guided.agenerate("Hi", one_of=["yes", "no"])).text in ("yes", "no")
    with pytest.raises(unmask.SettingsError, match="lenght"):
        asyncio.run(guided.agenerate("Hi", lenght=3))


def test_a_stream_that_nobody_reads_takes_at_most_one_more_step(guided, forwards):
    stream, alone = guided.stream(PROMPTS[1], **FIXED), [*guided.stream(PROMPTS[1], **FIXED)]
    first = next(stream)
    forwards.seen.clear()
    guided.generate("Hi", **FIXED)
    assert rows_of(forwards) == [2] + [1] * 7
    assert ids([first, *stream]) == ids(alone)


def test_a_finished_rows_place_is_filled_at_once(guided, forwards):
    texts = ["A[MASK*6].", *["A[MASK*2]."] * 3]
    guided.generate_batch(infill=texts, preset="llada", batch_size=2)
    assert rows_of(forwards) == [2] * 6


@pytest.fixture
def picky():
    @unmask.order("picky")
    def order(step):
        assert len(step.confidence) != 3, "not three"
        return step.confidence

    return {"order": "picky", "preset": "llada", "steps": 1}


TEXTS = ["A[MASK*2].", "A[MASK*3].", "A[MASK*4].", "A[MASK*5]."]


def test_a_bad_row_holds_its_error(guided, picky):
    texts = [*TEXTS[:3], "no hole"]
    a, failed, b, refused = guided.generate_batch(infill=texts, return_exceptions=True, **picky)
    assert ids([a, b]) == ids(guided.infill(text, **picky) for text in TEXTS[::2])
    assert "not three" in str(failed)
    assert isinstance(refused, UnmaskError)


def test_a_batchs_error_names_its_row_and_carries_the_finished_results(guided, picky):
    with pytest.raises(UnmaskError, match=r"^infill\[1\]: .*not three") as raised:
        guided.generate_batch(infill=TEXTS, batch_size=3, **picky)
    assert raised.value.row == 1
    first, failed, third, _ = raised.value.results
    assert ids([first, third]) == ids(guided.infill(text, **picky) for text in TEXTS[::2])
    assert failed is None


def test_a_refused_row_costs_no_forward(guided, forwards):
    with pytest.raises(UnmaskError, match=r"^prompts\[1\]"):
        guided.generate_batch(["Hi", 5])
    assert not forwards.seen


def test_a_batch_that_does_not_fit_in_memory_waits(guided, forwards, monkeypatch):
    expected = guided.generate_batch(QUESTIONS[:6], **FIXED)
    engine = guided._engine
    one = engine.footprint(engine.prepare(QUESTIONS[0], FIXED)).memory
    monkeypatch.setattr(engine.scheduler, "memory", 2.5 * one)
    forwards.seen.clear()
    assert ids(guided.generate_batch(QUESTIONS[:6], **FIXED)) == ids(expected)
    assert set(rows_of(forwards)) == {2}


def test_a_fatal_device_error_stops_the_engine_and_blames_no_row(guided, forwards, monkeypatch):
    monkeypatch.setattr(guided._engine, "scheduler", Scheduler(guided._engine.model))
    forwards.fault = RuntimeError("CUDA error: device-side assert triggered")
    with pytest.raises(EngineStopped, match=r"^The device failed \(CUDA error"):
        guided.generate_batch(QUESTIONS[:3], return_exceptions=True)
    assert guided._engine.scheduler.stats().forwards == 1  # no row was tried alone
    forwards.fault = None
    with pytest.raises(EngineStopped):
        guided.generate("Hi")
    with pytest.raises(EngineStopped):
        asyncio.run(guided.agenerate("Hi"))
    with pytest.raises(EngineStopped):
        guided.log_likelihood("Hi", "there")


def test_a_fatal_error_reaches_the_tasks_that_wait(guided, forwards, monkeypatch):
    monkeypatch.setattr(guided._engine, "scheduler", scheduler := Scheduler(guided._engine.model))
    forwards.fault = RuntimeError("CUDA error: device-side assert triggered")

    def fits(lane, batch):  # which asks the device for its memory
        assert not scheduler.failure
        return False

    async def together():
        calls = asyncio.gather(*map(guided.agenerate, QUESTIONS[:4]), return_exceptions=True)
        return await asyncio.wait_for(calls, 60)

    monkeypatch.setattr(scheduler, "_fits", fits)
    assert [*map(type, asyncio.run(together()))] == [EngineStopped] * 4


def test_the_background_outlives_an_exit_in_a_rule_and_a_fork(guided, monkeypatch):
    monkeypatch.setattr(guided._engine, "scheduler", Scheduler(guided._engine.model))
    unmask.order("exits")(lambda step: sys.exit())

    def answer(**settings):
        return asyncio.run(asyncio.wait_for(guided.agenerate("Hi", **FIXED | settings), 60))

    for lane in guided._engine.scheduler._lanes:
        lane.thread = threading.Thread()  # not alive, as in a forked child
    with pytest.raises(UnmaskError, match="interrupted"):
        answer(order="exits")
    assert answer().token_ids == guided.generate("Hi", **FIXED).token_ids


def test_a_failed_run_leaves_the_callers_own_exception_alone(guided, picky):
    try:
        raise KeyError
    except KeyError as own:
        with pytest.raises(UnmaskError):
            guided.infill(TEXTS[1], **picky)
        kept = own
    assert kept.__traceback__


def test_a_pair_score_may_call_the_pipeline_from_another_core(guided, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    inner = []

    @unmask.pair_score("asks")
    def score(left, right):
        inner.append(guided.generate("Hi", **FIXED))
        return 0.0 * left * right

    asked = {"pair_score": "asks", "length": 2, "steps": 1}
    batch = partial(guided.generate_batch, QUESTIONS[:2], **asked)
    thread = threading.Thread(target=batch, daemon=True)
    thread.start()
    thread.join(60)
    assert len(inner) >= 2


def test_a_rule_may_call_the_pipeline_from_inside_a_step(guided):
    inner, expected = [], guided.generate("Hi", **FIXED)

    @unmask.order("asks")
    def order(step):
        inner.append(guided.generate("Hi", **FIXED))
        return step.confidence

    settings = {"order": "asks", "length": 2, "preset": "llada"}
    thread = threading.Thread(target=guided.generate, args=["Hi"], kwargs=settings, daemon=True)
    thread.start()
    thread.join(60)
    assert ids(inner) == ids([expected] * 2)
