"""Passes that share a forward and a cache, against transformers with no cache at all."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import LLADA, PROMPTS, twin
from twins import logits_under

import unmask
from decoding.denoiser import Attention, Pass, SequenceCache
from unmask.models.runner import batch_metadata, kv_cache
from unmask.models.runner.kv_cache import KVCache, slot_size


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    oracle = twin(folder := tmp_path_factory.mktemp("dream"), "Dream", max_position_embeddings=999)
    return unmask.load(folder, None, "cpu")._engine.model.denoiser, oracle.requires_grad_(False)


class Sequence:
    """Appends random passes. What each token has seen is kept as a mask for the oracle."""

    def __init__(self, rng):
        self.rng, self.cache = rng, SequenceCache()
        self.ids, self.visible = np.zeros(0, np.int64), torch.zeros(0, 0, dtype=torch.bool)

    def extend(self, size):
        start, stop = len(self.ids), len(self.ids) + size
        self.ids = np.append(self.ids, self.rng.integers(490, size=size))
        block_size = int(self.rng.choice([1, 4, stop]))
        blocks = torch.arange(stop) // block_size
        visible = blocks <= blocks[:, None]
        visible[:start] = torch.nn.functional.pad(self.visible, (0, size))
        self.visible = visible
        wanted = np.flatnonzero(self.rng.random(size) < 0.5)
        attention = Attention.FULL if block_size == stop else Attention.CAUSAL
        one = Pass(self.ids[start:], wanted, start, self.cache, stop, attention, block_size)
        return one, (self.ids, visible, start + wanted)


def with_a_new_cache(model, monkeypatch, tokens):
    """Whatever is read before it is written is NaN."""
    monkeypatch.setattr(kv_cache, "_MOST_TOKENS", tokens)
    monkeypatch.setattr(
        model, "kv_cache", KVCache(model.dimensions.cache_sizes, 1, model.embedding)
    )
    filled(model)
    model.kv_cache.tensor.fill_(torch.nan)
    return model.kv_cache


@pytest.mark.parametrize(("seed", "gathered"), [(0, 2**24), (1, 2**12), (2, 2**24), (0, 0)])
def test_sequences_that_join_grow_wait_and_leave_keep_their_own_keys(
    models, monkeypatch, seed, gathered
):
    (model, oracle), rng = models, np.random.default_rng(seed)
    monkeypatch.setattr(batch_metadata, "_MOST_GATHERED_ON_A_CPU", gathered)
    with_a_new_cache(model, monkeypatch, 4096)
    running, lengths = [], []
    for _ in range(10):
        running = [one for one in running if rng.random() < 0.8]
        running += [Sequence(rng) for _ in range(rng.integers(1, 4))]
        asked = [
            one.extend(rng.choice([1, 5, 8, 8, 13, 130]))
            for one in running
            for _ in range(rng.choice([0, 1, 1, 1, 2]))
        ]
        for size in rng.integers(3, 7, size=2):
            ids = rng.integers(490, size=size)
            asked.append((Pass(ids, np.arange(size)), (ids, torch.ones(size, size) > 0, ...)))
        asked.append(Sequence(rng).extend(4))
        expected = [logits_under(oracle, ids, seen)[wanted] for _, (ids, seen, wanted) in asked]
        found = model([one for one, _ in asked])
        torch.testing.assert_close(found, torch.cat(expected), atol=2e-4, rtol=0)
        lengths += [len(one.ids) for one in running]
    assert max(lengths) > 256


def test_shadows_of_unequal_length_equal_each_alone(models):
    def passes(size):
        ids, cache = np.arange(20 + size), SequenceCache()
        shadow = Pass(ids[:size], np.arange(size), 9, cache, len(ids), Attention.SHADOW)
        return [Pass(ids, ids[:1], 0, cache, len(ids)), shadow]

    model, sizes = models[0], (5, 7, 6)
    together = model([one for size in sizes for one in passes(size)])
    expected = torch.cat([model(passes(size)) for size in sizes])
    torch.testing.assert_close(together, expected, atol=1e-4, rtol=0)


def filled(model, size=10):
    model([Pass(np.arange(size), np.arange(1), 0, cache := SequenceCache(), size)])
    return cache


def test_a_slot_holds_at_most_15_percent_or_a_page_more_than_it_needs():
    lengths = np.arange(1, 70_000)
    sizes = np.array([*map(slot_size, lengths)])
    assert (sizes >= lengths).all()
    assert (sizes <= np.maximum(1.15 * lengths, lengths + 16)).all()
    assert (np.diff(sizes) >= 0).all()


def test_the_cache_is_allocated_once_at_its_first_use():
    pipe = unmask.load(LLADA, None, "cpu")
    pipe.generate("Hi", length=8, cache="none")
    cache = pipe._engine.model.kv_cache
    assert cache.tensor is None
    pipe.generate("Hi", length=8, cache="dual")
    address = cache.tensor.data_ptr()
    pipe.generate_batch(PROMPTS, length=64, steps=2, cache="dual")
    gc.collect()
    assert (cache.tensor.data_ptr(), cache.used) == (address, 0)


def test_the_cache_takes_half_of_the_free_memory(monkeypatch):
    monkeypatch.setattr(kv_cache, "free_bytes", lambda device: 2**33)
    llada = KVCache((32, 64, 128), 4096, torch.empty(0, dtype=torch.bfloat16))
    assert llada.capacity == 2**32 // (32 * 64 * 128 * 2)


def test_whatever_fits_the_capacity_finds_room_and_keeps_its_keys(models, monkeypatch):
    (model, oracle), rng = models, np.random.default_rng(0)
    cache, running, moved = with_a_new_cache(model, monkeypatch, 256), [], []
    move = cache._move
    monkeypatch.setattr(cache, "_move", lambda starts: (moved.append(len(starts)), move(starts)))
    for _ in range(40):
        running.append(Sequence(rng))
        asked = {one: one.extend(rng.integers(1, 20)) for one in running}
        while sum(slot_size(len(one.ids)) for one in running) > cache.capacity:
            del asked[running.pop(rng.integers(len(running)))]
        expected = [logits_under(oracle, ids, seen)[at] for _, (ids, seen, at) in asked.values()]
        found = model([one for one, _ in asked.values()])
        torch.testing.assert_close(found, torch.cat(expected), atol=2e-4, rtol=0)
        assert cache.used == sum(slot_size(len(one.ids)) for one in running)
    assert max(moved) > 2, "the gaps were never closed"
    with pytest.raises(unmask.UnmaskError, match="Out of memory: the cache has room for"):
        filled(model, 257)


@pytest.mark.parametrize("seed", range(3))
def test_paused_sequences_and_their_forks_make_room_and_keep_their_keys(models, monkeypatch, seed):
    (model, oracle), rng = models, np.random.default_rng(seed)
    cache, held, resumed = with_a_new_cache(model, monkeypatch, 256), [], 0
    for _ in range(30):
        held.append(Sequence(rng))
        held.append(copy.deepcopy(held[rng.integers(len(held))], {id(rng): rng}))
        running = [one for one in rng.choice(held, 2, replace=False) if len(one.ids) < 90]
        resumed += sum(one.cache.slot.swapped is not None for one in running if one.cache.slot)
        if asked := [one.extend(rng.integers(1, 30)) for one in running]:
            expected = [logits_under(oracle, ids, seen)[at] for _, (ids, seen, at) in asked]
            found = model([one for one, _ in asked])
            torch.testing.assert_close(found, torch.cat(expected), atol=2e-4, rtol=0)
    assert resumed > 5
    whole = filled(model, 256)
    fork = copy.deepcopy(whole)
    assert torch.equal(step(model, whole, start=254), step(model, fork, start=254))
    assert cache.used == 256


def step(model, *caches, start=10):
    return model([Pass(np.arange(2), np.arange(2), start, one, start + 2) for one in caches])


def test_a_deep_copy_is_an_independent_fork(models):
    model, original = models[0], filled(models[0])
    fork, expected = copy.deepcopy(original), step(model, original)
    step(model, original, start=3)
    assert not torch.allclose(step(model, original), expected)
    del original
    filled(model, 16)
    assert torch.equal(step(model, fork), expected)


def test_an_overflow_in_one_sequence_reaches_no_neighbour_and_no_successor(models, monkeypatch):
    model = models[0]
    cache = with_a_new_cache(model, monkeypatch, 256)
    broken, sound = filled(model, 40), filled(model)
    cache.tensor.narrow(2, broken.slot.start, broken.slot.size).fill_(torch.nan)
    assert step(model, broken, sound).isnan().any(1).tolist() == [True, True, False, False]
    del broken
    assert step(model, filled(model), sound).isfinite().all()


def test_padding_is_bounded():
    passes = [Pass(np.arange(n), np.arange(1)) for n in [4] * 6 + [200, 210, 300, 300]]
    groups = batch_metadata.batch_metadata(passes, 64, torch.device("cpu")).groups
    assert [(len(g.passes), g.keys) for g in groups] == [(6, 4), (2, 210), (1, 300), (1, 300)]


def test_threads_may_share_a_model(plain):
    def answer(prompt):
        return plain.generate(prompt, length=8, block_length=4, cache="dual").token_ids

    with ThreadPoolExecutor(5) as threads:
        assert [*threads.map(answer, PROMPTS)] == [*map(answer, PROMPTS)]
