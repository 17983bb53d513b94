"""What holds under every combination of settings."""

import random
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PANGU, PROMPTS

import unmask
from decoding.choosing.lattice.chain import Lattice
from unmask.settings.descriptions import descriptions

LATTICE_ORDERS = "path_margin", "path_probability"
REVISING = "edit", "renoise"


@pytest.fixture(scope="module")
def guided_pangu():
    return unmask.load(PANGU, device="cpu")


@pytest.fixture(params=["guided", "guided_pangu"])
def pipe(request):
    return request.getfixturevalue(request.param)


@st.composite
def combinations(draw, pipe, without=()):
    def one_of(*values):
        return draw(st.sampled_from(values))

    refused = {
        "autoregressive",
        *without,
        *(REVISING if pipe._engine.abilities.traits.lead else ()),
    }
    offered = {d.name: [one for one in d.options if one not in refused] for d in descriptions()}
    chosen = {name: one_of(*options) for name, options in offered.items() if options}
    chosen |= {d.name: draw(st.booleans()) for d in descriptions() if d.kind == "boolean"}
    chosen |= {
        "length": draw(st.integers(1, 14)),
        "block_length": one_of(1, 2, 5, 32),
        "small_block": one_of(None, None, 1, 3),
        "temperature": one_of(0, 1e-9, 0.8, 100),
        "top_k": one_of(1, 4, 16),
        "final_temperature": one_of(None, None, 0, 0.4),
        "edit_steps": one_of(1, 3),
        "top_p": one_of(1, 0.7),
        "cfg_scale": one_of(0, 0, 1.5),
        "threshold": one_of(0, 0.6, 1),
        "remask": one_of(0, 1, 50) * (chosen["commit"] not in REVISING),
        "ending_delay": one_of(0, 1, 10),
        "left_bias": one_of(0, 0, 1),
        "seed": draw(st.integers(0, 1000)),
    }
    if chosen["order"] in LATTICE_ORDERS:
        chosen["choice"] = one_of("viterbi", "sample")
    if not pipe._engine.abilities.caches:
        chosen["cache"] = "none"
    if chosen["commit"] == "verify" and not pipe._engine.abilities.shadows:
        chosen["commit"] = "leap"
    blocks = range(0, chosen["length"], chosen["block_length"])
    sizes = [min(chosen["block_length"], chosen["length"] - start) for start in blocks]
    windows = sum(-(-size // (chosen["small_block"] or size)) for size in sizes)
    return chosen | {"steps": windows + one_of(0, 1, 4, 20)}


@settings(max_examples=120)
@given(data=st.data())
def test_a_run(pipe, data):
    chosen, prompt = data.draw(combinations(pipe)), data.draw(st.sampled_from(PROMPTS))
    vocabulary, causal = pipe._engine.checkpoint.vocabulary, pipe._engine.abilities.traits.lead
    frames = [*pipe.stream(prompt, **chosen)]
    result = frames[-1].result
    assert not any(frame.result or frame.done for frame in frames[:-1])
    assert [frame.forwards for frame in frames] == [*range(1, result.forwards + 1)]
    causal_passes = -(-chosen["length"] // chosen["block_length"]) if causal else 0
    edits = (
        min(chosen["length"], chosen["steps"]) * chosen["edit_steps"] * (chosen["commit"] == "edit")
    )
    assert result.forwards <= chosen["steps"] + causal_passes + edits
    assert not {vocabulary.mask_id, *vocabulary.banned_ids} & set(result.token_ids)
    assert result.token_ids == frames[-1].token_ids[: len(result.token_ids)]

    before = [vocabulary.mask_id] * chosen["length"]
    for frame in frames:
        changed = {i for i, token in enumerate(frame.token_ids) if token != before[i]}
        assert changed <= {*frame.committed, *frame.reopened, *frame.edited}
        assert chosen["commit"] in REVISING or not frame.edited
        assert frame.token_ids[: frame.settled] == frames[-1].token_ids[: frame.settled]
        before = frame.token_ids

    again = pipe.generate(prompt, **result.settings)
    assert (again.token_ids, again.text) == (result.token_ids, result.text)
    assert again.forwards == result.forwards


@settings(max_examples=60)
@given(data=st.data())
def test_given_text_never_changes(guided, data):
    parts = st.sampled_from(["The old", " fox ", "é\n", "[MASK]", "[MASK*3]", "<|eot_id|>"])
    text = "".join(data.draw(st.permutations([*data.draw(st.lists(parts, max_size=4)), "[MASK]"])))
    chosen = data.draw(combinations(guided))
    del chosen["length"], chosen["steps"]
    request = guided._engine.prepare(PROMPTS[1], chosen, infill=text)
    template, mask = request.encoded.template, guided._engine.checkpoint.vocabulary.mask_id
    for frame in guided._engine.frames(request):
        assert all(old in (mask, new) for old, new in zip(template, frame.token_ids, strict=True))
    assert mask not in frame.result.token_ids
    rest = frame.result.text
    for kept in request.encoded.given:
        rest = rest[rest.index(kept) + len(kept) :]


@settings(max_examples=25)
@given(data=st.data())
def test_each_row_of_a_batch_equals_its_solo_run(pipe, data):
    chosen = data.draw(combinations(pipe))
    chosen["temperature"] = min(chosen["temperature"], 0.8)
    for prompt, row in zip(PROMPTS, pipe.generate_batch(PROMPTS, **chosen), strict=True):
        solo = pipe.generate(prompt, **chosen)
        assert (row.token_ids, row.forwards) == (solo.token_ids, solo.forwards)


@settings(max_examples=80)
@given(data=st.data())
def test_drafts_change_nothing_but_the_calls(pipe, data):
    chosen, prompt = data.draw(combinations(pipe, REVISING)), data.draw(st.sampled_from(PROMPTS))
    chosen["temperature"] = min(chosen["temperature"], 0.8)
    plain, drafted = (
        pipe.trace(prompt, **chosen, drafts=d) for d in (0, data.draw(st.integers(2, 8)))
    )
    assert [f.token_ids for f in drafted.frames] == [f.token_ids for f in plain.frames]
    assert drafted.result.forwards <= plain.result.forwards


@pytest.mark.parametrize("cache", ["none", "prefix", "dual"])
@pytest.mark.parametrize("steps", [32, 16])
def test_drafts_save_model_calls_and_not_arithmetic(guided, forwards, cache, steps):
    asked = {"preset": "llada", "length": 32, "steps": steps, "cache": cache, "early_stop": False}
    drafted = guided.generate(PROMPTS[1], drafts=8, **asked)
    assert drafted.forwards == len(forwards.seen) <= {32: 20, 16: 14}[steps]
    assert drafted.tokens_read == sum(len(one.ids) for passes, _ in forwards.seen for one in passes)
    plain = guided.generate(PROMPTS[1], **asked)
    assert drafted.token_ids == plain.token_ids
    assert drafted.tokens_read > plain.tokens_read


def test_unseeded_runs_differ_and_leave_the_global_generators_alone(guided):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    results = [guided.generate(PROMPTS[1], choice="sample", temperature=5) for _ in range(3)]
    assert states() == before
    assert len({result.settings["seed"] for result in results}) == 3
    assert len({result.text for result in results}) > 1


def test_a_batchs_lattices_are_searched_on_other_threads_and_fail_alone(guided, monkeypatch):
    engine, draw, threads = guided._engine, Lattice.draw_path, set()
    asked = [{"length": n, "choice": "sample", "temperature": 1, "seed": 1} for n in (8, 9, 10)]
    expected = [guided.generate(PROMPTS[1], **one).token_ids for one in asked[:2]]

    def watched(lattice, *arguments):
        threads.add(threading.current_thread())
        assert len(lattice.log_probs) != 12, "this row's fault"
        return draw(lattice, *arguments)

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(Lattice, "draw_path", watched)
    *right, wrong = engine.run([engine.prepare(PROMPTS[1], one) for one in asked])
    assert [job.result.token_ids for job in right] == expected
    assert "this row's fault" in str(wrong.error)
    others = threads - {threading.current_thread()}
    assert others
    assert not any(thread.is_alive() for thread in others)
