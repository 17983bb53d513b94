"""Passes that share a forward and a pool, against transformers with no cache at all."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import PROMPTS, twin
from twins import logits_under

import unmask
from decoding.denoiser import Attention, Pass, SequenceCache
from unmask.models.backends.packing import pack


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    oracle = twin(folder := tmp_path_factory.mktemp("dream"), "Dream", max_position_embeddings=999)
    return unmask.load(folder, None, "cpu")._engine.model.denoiser, oracle.requires_grad_(False)


class Sequence:
    """Appends random passes. What each token has seen is kept as a mask for the oracle."""

    def __init__(self, rng):
        self.rng, self.store = rng, SequenceCache()
        self.ids, self.visible = np.zeros(0, np.int64), torch.zeros(0, 0, dtype=torch.bool)

    def extend(self, size):
        start, stop = len(self.ids), len(self.ids) + size
        self.ids = np.append(self.ids, self.rng.integers(490, size=size))
        grain = int(self.rng.choice([1, 4, stop]))
        blocks = torch.arange(stop) // grain
        visible = blocks <= blocks[:, None]
        visible[:start] = torch.nn.functional.pad(self.visible, (0, size))
        self.visible = visible
        wanted = np.flatnonzero(self.rng.random(size) < 0.5)
        attention = Attention.FULL if grain == stop else Attention.CAUSAL
        one = Pass(self.ids[start:], wanted, start, self.store, stop, attention, grain)
        return one, (self.ids, visible, start + wanted)


@pytest.mark.parametrize("seed", range(3))
def test_sequences_that_join_grow_wait_and_leave_keep_their_own_keys(models, seed):
    (model, oracle), rng = models, np.random.default_rng(seed)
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
        ids, store = np.arange(20 + size), SequenceCache()
        shadow = Pass(ids[:size], np.arange(size), 9, store, len(ids), Attention.SHADOW)
        return [Pass(ids, ids[:1], 0, store, len(ids)), shadow]

    model, sizes = models[0], (5, 7, 6)
    together = model([one for size in sizes for one in passes(size)])
    expected = torch.cat([model(passes(size)) for size in sizes])
    torch.testing.assert_close(together, expected, atol=1e-4, rtol=0)


def filled(model, size=10):
    model([Pass(np.arange(size), np.arange(1), 0, store := SequenceCache(), size)])
    return store


def test_memory_follows_the_stores_that_live(models):
    model = models[0]
    gc.collect()
    stores = [filled(model) for _ in range(9)]
    shelf = weakref.ref(stores[0].slot.shelf)
    assert shelf().layers[0].shape[::2] == (12, 256)
    del stores[:-1]
    stores.append(filled(model))
    assert shelf().layers[0].shape[::2] == (2, 256)
    stores.clear()
    assert shelf() is None


def test_an_overflow_in_one_sequence_reaches_no_neighbour_and_no_successor(models):
    def step(*stores):
        return model([Pass(np.arange(2), np.arange(2), 10, store, 12) for store in stores])

    model = models[0]
    broken, sound = filled(model, 40), filled(model)
    for layer in broken.slot.shelf.layers:
        layer[broken.slot.slot] = torch.nan
    assert step(broken, sound).isnan().any(1).tolist() == [True, True, False, False]
    del broken
    assert step(filled(model), sound).isfinite().all()


def test_padding_is_bounded(models):
    model, sizes = models[0], [4] * 6 + [200, 210, 300, 300]
    packed = pack([Pass(np.arange(n), np.arange(1)) for n in sizes], model.pool, model.embedding)
    assert [(g.rows, g.queries) for g in packed.groups] == [(6, 4), (2, 216), (1, 300), (1, 300)]


def test_threads_may_share_a_model(plain):
    def answer(prompt):
        return plain.generate(prompt, length=8, block_length=4, cache="dual").token_ids

    with ThreadPoolExecutor(5) as threads:
        assert [*threads.map(answer, PROMPTS)] == [*map(answer, PROMPTS)]
