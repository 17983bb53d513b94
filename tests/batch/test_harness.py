"""Likelihoods, and the model for lm-evaluation-harness."""

import itertools
import json
import re
import shlex
import shutil
from functools import partialmethod
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import random_llada
import torch
from support import LLADA, MASK, PROMPTS, ROOT, TABLES, edit_json, read_lines, twin, unavailable

import unmask
from unmask.engine.engine import Engine

pytestmark = pytest.mark.slow


def test_the_estimate_equals_the_mean_over_every_order_of_unmasking(plain):
    """The bound is the mean log-likelihood over all orders, here through transformers' Llama."""
    llama, text = random_llada.as_llama(LLADA, "cpu", torch.float32), "The old fox looks"
    prompt = plain._engine.prepare(PROMPTS[1], {}).encoded.before
    answer = plain._engine.checkpoint.tokenizer.encode(text)

    def in_order(order):
        ids, total = torch.tensor([prompt + [MASK] * len(answer)]), 0.0
        for i in order:
            logits = llama(ids, attention_mask=torch.zeros(1, 1, *ids.shape[1:] * 2)).logits
            total += logits[0, len(prompt) + i].log_softmax(-1)[answer[i]].item()
            ids[0, len(prompt) + i] = answer[i]
        return total

    exact = np.mean([*map(in_order, itertools.permutations(range(len(answer))))])
    assert len(answer) == 4
    assert plain.log_likelihood(PROMPTS[1], text) == pytest.approx(exact, abs=1e-3)
    drawn = [plain.log_likelihood(PROMPTS[1], text, samples=6, seed=seed) for seed in range(100)]
    assert abs(np.mean(drawn) - exact) < 4 * np.std(drawn) / 10
    assert drawn[0] == plain.log_likelihood(PROMPTS[1], text, samples=6) != drawn[1]


def test_a_causal_models_is_exact_however_long(tmp_path):
    model = twin(tmp_path, "llama", max_position_embeddings=1024)
    pipe, text = unmask.load(tmp_path, None, "cpu"), " The old fox." * 150
    prompt, answer = (
        pipe._engine.prepare("Hi", {}).encoded.before,
        pipe._engine.checkpoint.tokenizer.encode(text),
    )
    loss = model(
        torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])
    ).loss
    assert len(answer) > 512
    assert pipe.log_likelihood("Hi", text) == pytest.approx(-loss.item() * len(answer), rel=1e-5)
    with pytest.raises(unmask.UnmaskError, match="the context is 1,024"):
        pipe.log_likelihood("Hi", text * 2)


@pytest.fixture
def harness():
    if not find_spec("lm_eval"):
        unavailable("The harness extra is not installed.")
    from unmask.batch.harness import HarnessModel

    return lambda model=LLADA, scorer=TABLES, **more: HarnessModel(
        str(model), scorer, "cpu", **more
    )


def asked(*arguments):
    return [SimpleNamespace(args=one) for one in arguments]


def test_a_context_stays_raw_and_an_assistants_prefix_is_continued(harness, monkeypatch):
    model, seen = harness(length=16), []
    finish = model._engine.finish
    monkeypatch.setattr(model._engine, "finish", lambda batch: seen.extend(batch) or finish(batch))
    chat = [{"role": "user", "content": "Count from 1 to 4."}]
    begun = model.apply_chat_template([*chat, {"role": "assistant", "content": "1, 2,"}], False)
    contexts = "The old", begun, model.apply_chat_template(chat) + "1, 2,"
    assert model.generate_until(asked(*((one, {}) for one in contexts)))[1:] == [" 3, 4."] * 2
    assert model._engine.checkpoint.tokenizer.decode(seen[0].encoded.before) == "The old"


def test_a_tasks_stops_hold_beside_the_users_and_its_other_arguments_do_no_harm(harness):
    task = asked(("Count from 1 to 4.", {"until": ["b"], "num_beams": 1, "do_sample": False}))
    assert harness(regex="abc").generate_until(task) == ["a"]
    whole = harness(length=8, min_tokens=8).generate_until(asked(("The old", {})))[0]
    cut = harness(length=8, min_tokens=8, stop=["never"]).generate_until(
        asked(("The old", {"until": whole[2:]}))
    )
    assert cut == [whole[:2]] != [whole]


def test_repeats_are_different_samples_that_replay(harness, caplog):
    def repeats(**options):
        model = harness(length=32)
        context = model.apply_chat_template([{"role": "user", "content": PROMPTS[1]}])
        return model.generate_until(asked((context, options)) * 3)

    assert len({*repeats(temperature=1.0)}) == 3
    assert repeats(temperature=1.0, top_p=0.9) == repeats(temperature=1.0, top_p=0.9)
    assert len({*repeats(temperature=1.0, do_sample=False)}) == 1
    assert repeats(temperature=0, num_beams=4) == repeats(temperature=0)
    assert caplog.text.count("No effect: the task's num_beams=4") == 1


def test_a_tasks_length_does_not_grow(harness, monkeypatch):
    model, seen = harness(), []
    finish = model._engine.finish
    monkeypatch.setattr(model._engine, "finish", lambda batch: seen.extend(batch) or finish(batch))
    model.generate_until(asked(("The old", {"max_gen_toks": 8, "max_length": 64})))
    assert seen[0].settings.cap == 8


def test_real_smollm_equals_the_harnesss_own_model(harness, smollm):
    ours = harness(smollm.model_name, None)
    from lm_eval.models.huggingface import HFLM

    theirs = HFLM(str(smollm._engine.checkpoint.loader.files.folder), device="cpu", dtype="float32")
    pairs = asked(
        ("The capital of France is", " Paris"),
        ("Q: 2 + 2?\nA: ", "four, I think"),
        ("It is un", "believably good"),
    )
    found, expected = (model.loglikelihood(pairs, disable_tqdm=True) for model in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    text = asked(("It rained, so we stayed at home.",))
    np.testing.assert_allclose(
        *(m.loglikelihood_rolling(text, disable_tqdm=True) for m in (ours, theirs)), atol=1e-3
    )


@pytest.fixture
def run_local(harness, cli, tmp_path, monkeypatch):
    """Runs `unmask harness` where two local tasks exist. Gives its output, results and samples."""
    from lm_eval.tasks import TaskManager

    without_public_tasks = partialmethod(TaskManager.__init__, include_defaults=False)
    monkeypatch.setattr(TaskManager, "__init__", without_public_tasks)  # they are slow to index
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    rows = [
        {"q": question, "a": a, "choices": ["The owl", a], "gold": 1}
        for question, a in [(PROMPTS[2], "2, 3, 4"), (PROMPTS[0], "wrong"), (PROMPTS[3], "wrong")]
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": str(tmp_path / "rows.jsonl"), "cache_dir": str(tmp_path)},
        "test_split": "train",
        "doc_to_text": "q",
    }
    tasks = {
        "counting": {
            "output_type": "generate_until",
            "doc_to_target": "a",
            "generation_kwargs": {"until": [", 5"], "max_gen_toks": 24, "do_sample": False},
            "metric_list": [{"metric": "exact_match"}],
        },
        "choosing": {
            "output_type": "multiple_choice",
            "doc_to_choice": "choices",
            "doc_to_target": "gold",
            "target_delimiter": "",
            "metric_list": [{"metric": "acc"}],
        },
    }
    for name, task in tasks.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name} | common | task))

    def run(*flags):
        shutil.rmtree(out := tmp_path / "out", ignore_errors=True)
        more = "--include_path", tmp_path, "--output_path", out, "--log_samples"
        printed = cli("harness", *flags, *more)
        results = json.loads(next(out.rglob("results*.json")).read_text())["results"]
        return printed, results, read_lines(next(out.rglob("samples_counting*.jsonl")))

    return run


FAST = "--apply_chat_template", "--model_args", f"model={LLADA},scorer={TABLES},preset=fast"


def test_local_tasks_are_scored_with_their_costs(run_local, guided):
    printed, scores, samples = run_local("--tasks", "counting,choosing", "--limit", 2, *FAST)
    counting, choosing = scores["counting"], scores["choosing"]
    assert counting["exact_match,none"] == 0.5
    liked = [guided.log_likelihood(PROMPTS[0], one) for one in ("The owl", "wrong")]
    assert choosing["acc,none"] == (1 + np.argmax(liked)) / 2

    alone = [guided.generate(PROMPTS[i], preset="fast", length=24, stop=[", 5"]) for i in (2, 0)]
    forwards, tokens = [one.forwards for one in alone], [one.tokens for one in alone]
    assert [one["forwards"] for one in samples] == forwards
    assert [one["tokens_per_forward"] for one in samples] == np.divide(tokens, forwards).tolist()
    assert counting["forwards,none"] == np.mean(forwards)
    assert counting["tokens_per_forward,none"] == pytest.approx(sum(tokens) / sum(forwards))
    assert counting["seconds,none"] == pytest.approx(np.mean([one["seconds"] for one in samples]))
    assert min(counting["seconds,none"], choosing["seconds,none"]) > 0
    assert re.search(rf"forwards *\|↓ *\| *{np.mean(forwards):.4f}", printed.out)


def test_costs_follow_chosen_samples_and_leave_out_cached_ones(run_local, tmp_path):
    flags = "--tasks", "counting", "--use_cache", tmp_path / "cache", *FAST
    _, _, (first,) = run_local(*flags, "--samples", '{"counting": [2]}')
    assert (first["doc_id"], first["forwards"] > 0) == (2, True)
    printed, _, samples = run_local(*flags)
    assert ["forwards" in one for one in samples] == [True, True, False]
    assert "leave out 1 samples" in printed.err


def test_each_published_rows_command_runs_with_its_settings(run_local, monkeypatch, tmp_path):
    import lm_eval.tasks

    model = shutil.copytree(LLADA, tmp_path / "model")
    edit_json(model / "config.json", max_sequence_length=1024)
    text, seen = (ROOT / "docs/evaluation.md").read_text(), []
    public = {path.stem for path in Path(lm_eval.tasks.__file__).parent.glob("*/*.yaml")}
    finish = Engine.finish
    monkeypatch.setattr(Engine, "finish", lambda *a, **k: seen.extend(r := finish(*a, **k)) or r)
    row = r"# .*: length (\d+), block (\d+), (\w+).*\nunmask harness (.*)"
    rows = re.findall(row, text.replace("\\\n", ""))
    assert len(rows) == 9
    for length, block, suppressed, command in rows:
        task = re.search(r"--tasks (\w+)", command)[1]
        assert task in public
        command = re.sub(r"GSAI-ML/[\w.-]+", str(model), command.replace(task, "counting"))
        _, scores, _ = run_local(*shlex.split(command), "--limit", 1)
        used = seen[-1].settings
        assert used["length"] == used["steps"] == int(length) >= len(seen[-1].token_ids)
        assert (used["block_length"], used["suppress_ending"]) == (int(block), suppressed)
        assert (used["choice"], used["temperature"]) == ("independent", 0)
        assert scores["counting"]["forwards,none"] == seen[-1].forwards
