"""Shared and chunked prompts, against the same request read whole into an empty cache."""

import copy
import math
from dataclasses import replace
from functools import cache
from itertools import count

import openai
import pytest
import twins
from stepping import Batch, Recorder
from support import LLADA, PANGU, free_port, twin

import unmask
from decoding import prefill
from decoding.batch import step_together
from decoding.denoiser import PAGE
from unmask.models.backends.weight_updates import update_weights
from unmask.models.runner import kv_cache

NAMES = {
    "sdar": "SDAR-4B-Chat",
    "llada2": "LLaDA2.1-mini",
    "nemotron": "Nemotron-Labs-Diffusion-3B",
    "gemma": "diffusiongemma",
}
EXACT = [*NAMES, "pangu", "causal"]
TEXT = "The quick brown fox jumps over the lazy dog. " * 4
SCOPES = map(str, count())


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    @cache
    def make(family):
        folder = tmp_path_factory.mktemp(family) / NAMES.get(family, "BYOD-Llama")
        if family == "causal":
            twin(folder := folder.parent, "llama")
        elif family not in ("pangu", "llada"):
            getattr(twins, family)(folder)
        return unmask.load(
            {"pangu": PANGU, "llada": LLADA}.get(family, folder), None, "cpu"
        )._engine

    return make


def request(engine, text, scope, **settings):
    settings = {"length": 8, "seed": 0, "early_stop": False} | settings
    return replace(engine.prepare(text, settings), cache_scope=scope)


def run(engine, text, scope, **settings):
    return engine.finish([request(engine, text, scope, **settings)])[0]


def fresh(engine, one):
    """Steps a row that has no `Prefill`."""
    row = engine.row(one)
    while not (step := step_together([row], engine.scheduler.forward)[row]).done:
        pass
    return row, step


def assert_is_fresh(engine, one, result):
    row, step = fresh(engine, one)
    assert (result.token_ids, result.forwards) == (step.token_ids, step.forwards)
    probabilities = [math.exp(value) for value in result.logprobs]
    assert probabilities == pytest.approx(row.canvas.own_probs[: len(step.token_ids)], abs=1e-3)


def prompt_ids(one):
    return [*one.encoded.before]


@pytest.mark.parametrize("family", EXACT)
def test_a_shared_prompt_read_in_chunks_gives_a_fresh_runs_tokens(engines, monkeypatch, family):
    monkeypatch.setattr(prefill, "CHUNK", 20)
    engine, scope = engines(family), next(SCOPES)
    first, second = (request(engine, TEXT + end, scope) for end in ("Why?", "So " + TEXT))
    results = [engine.finish([one])[0] for one in (first, second)]
    common = [a == b for a, b in zip(prompt_ids(first), prompt_ids(second), strict=False)]
    page = max(PAGE, first.settings.block_length * engine.abilities.traits.grid)
    assert [one.tokens_cached for one in results] == [0, common.index(False) // page * page]
    assert results[1].tokens_cached >= 2 * PAGE
    for one, result in zip((first, second), results, strict=True):
        assert_is_fresh(engine, one, result)


@pytest.mark.parametrize("family", ["sdar", "gemma", "pangu", "causal"])
def test_a_prompt_may_end_at_a_page_or_a_chunk_or_beside_one(engines, monkeypatch, family):
    monkeypatch.setattr(prefill, "CHUNK", 2 * PAGE)
    engine = engines(family)
    for size in (1, PAGE, 2 * PAGE - 1, 2 * PAGE, 2 * PAGE + 1, 4 * PAGE):
        one = request(engine, TEXT, next(SCOPES), length=2)
        one = replace(one, encoded=replace(one.encoded, before=prompt_ids(one)[:size]))
        first, second = engine.finish([one, one])
        assert first.token_ids == second.token_ids
        assert size - PAGE <= second.tokens_cached <= size
        assert_is_fresh(engine, one, second)


@pytest.mark.parametrize("family", ["llada", "byod"])
def test_a_prompt_that_sees_its_answer_is_neither_shared_nor_split(engines, monkeypatch, family):
    monkeypatch.setattr(prefill, "CHUNK", 20)
    engine = engines(family)
    first, second = (run(engine, TEXT, "", cache="prefix") for _ in range(2))
    row, _ = fresh(engine, request(engine, TEXT, "", cache="prefix"))
    assert (second.tokens_cached, second.tokens_read) == (0, row.tokens_read)
    assert first.token_ids == second.token_ids


@pytest.mark.parametrize("settings", [{}, {"cfg_scale": 1.5}, {"drafts": 3, "temperature": 0}])
def test_samples_read_their_prompt_once_and_count_what_they_read(engines, monkeypatch, settings):
    monkeypatch.setattr(prefill, "CHUNK", 32)
    engine, scope = engines("sdar"), next(SCOPES)
    monkeypatch.setattr(engine, "model", engine.model)
    model = Recorder(engine)
    samples = [request(engine, TEXT, scope, seed=seed, **settings) for seed in range(3)]
    results, size = engine.finish(samples), len(prompt_ids(samples[0]))
    assert [one.tokens_cached for one in results] == [0, *[size - size % PAGE] * 2]
    assert sum(one.tokens_read for one in results) == sum(model.tokens)
    for one, result in zip(samples, results, strict=True):
        assert_is_fresh(engine, one, result)


def test_another_scope_shares_nothing_and_is_not_waited_for(engines):
    engine = engines("causal")
    before = engine.scheduler.stats().forwards
    together = engine.finish([request(engine, TEXT, next(SCOPES)) for _ in range(2)])
    assert engine.scheduler.stats().forwards - before == together[0].forwards
    later = run(engine, TEXT, next(SCOPES))
    assert [one.tokens_cached for one in (*together, later)] == [0, 0, 0]


def test_another_grid_of_blocks_shares_nothing(engines):
    engine, scope = engines("sdar"), next(SCOPES)
    cached = [run(engine, TEXT, scope, block_length=size).tokens_cached for size in (4, 8, 4)]
    assert cached[:2] == [0, 0] != cached[1:]


def test_a_next_turn_reads_its_new_tokens_and_at_most_a_page_more(engines):
    engine = engines("causal")
    first = request(engine, TEXT, next(SCOPES), length=40)
    ids = [*prompt_ids(first), *engine.finish([first])[0].token_ids, 7, 8, 9]
    second = replace(first, encoded=replace(first.encoded, before=ids))
    (result,) = engine.finish([second])
    assert len(ids) - result.tokens_cached <= 3 + PAGE
    assert_is_fresh(engine, second, result)


def test_a_row_steps_on_while_a_long_prompt_is_read(engines, monkeypatch):
    monkeypatch.setattr(prefill, "CHUNK", 16)
    engine = engines("causal")
    monkeypatch.setattr(engine, "model", engine.model)
    short, long = (request(engine, text, next(SCOPES), length=4) for text in ("Hi", TEXT * 2))
    (batch := Batch(engine, [short])).step()
    model = Recorder(engine)
    batch.add([long])
    while len(batch) == 2:
        batch.step()
    assert model.tokens == [1 + 16] * 3
    while batch:
        batch.step()


def test_a_row_forked_in_the_middle_of_its_prompt_ends_alike(engines, monkeypatch):
    monkeypatch.setattr(prefill, "CHUNK", 16)
    engine = engines("causal")
    one = request(engine, TEXT, next(SCOPES))
    (row,) = engine.work(one, False).members
    assert not step_together([row], engine.scheduler.forward)
    rows, steps = [row, copy.deepcopy(row)], {}
    while not any(step.done for step in steps.values()):
        steps = step_together(rows, engine.scheduler.forward)
    assert [step.token_ids for step in steps.values()] == [fresh(engine, one)[1].token_ids] * 2


def test_unused_prompts_make_room_and_the_oldest_goes_first(tmp_path, monkeypatch):
    twin(tmp_path, "llama")
    engine = unmask.load(tmp_path, None, "cpu")._engine
    size = kv_cache.slot_size(len(prompt_ids(request(engine, TEXT, ""))) + 8)
    monkeypatch.setattr(kv_cache.KVCache, "capacity", 2 * size)
    shared = [run(engine, TEXT, scope).tokens_cached > 0 for scope in "abacab"]
    assert shared == [False, False, True, False, True, False]


def test_new_weights_end_the_sharing_of_old_prompts(tmp_path):
    weights = twin(tmp_path, "llama").state_dict()
    engine = unmask.load(tmp_path, None, "cpu")._engine
    name = "model.layers.0.self_attn.v_proj.weight"
    before = run(engine, TEXT, "")
    update_weights(engine.model.denoiser, engine.model.placement, [(name, -weights[name])])
    after, again = run(engine, TEXT, ""), run(engine, TEXT, "")
    assert after.tokens_cached == 0 < again.tokens_cached
    assert before.token_ids != after.token_ids == again.token_ids
    assert_is_fresh(engine, request(engine, TEXT, ""), after)


def test_openai_clients_are_told_what_was_cached(pangu):
    app = pangu.serve(port=free_port(), block=False)
    try:
        client = openai.OpenAI(base_url=f"{app.local_url}v1", api_key="unused")
        chat = {"model": "any", "messages": [{"role": "user", "content": f"Only here: {TEXT}"}]}
        first, second = (
            client.chat.completions.create(**chat, max_tokens=4, n=2).usage for _ in range(2)
        )
    finally:
        app.close(verbose=False)
    at_first, cached = (one.prompt_tokens_details.cached_tokens for one in (first, second))
    assert cached >= second.prompt_tokens - PAGE
    assert at_first < cached - 2 * PAGE  # other tests may have left the template's start
