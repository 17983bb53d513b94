"""Users' own modules, orders and commit rules."""

import json
import math
import re

import numpy as np
import pytest
import random_llada
import tokenizers
import torch
import transformers
from gradio_client import Client
from support import LLADA, MASK, PROMPTS, ROOT, TABLES, encoder_twin, free_port, read_lines, twin

import unmask
from unmask.engine.task import Call
from unmask.settings import parts

MODEL = "--model", LLADA, "--scorer", TABLES, "--device", "cpu"
PLUGIN = """
import unmask

def direction():
    return -1

@unmask.order("edge")
def edge(step):
    return direction() * step.positions

@unmask.commit_rule("sure")
def sure(step, level=0.9):
    return step.confidence >= level
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path / "mine.py"


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.PreTrainedTokenizerFast.from_pretrained(LLADA)


@pytest.fixture
def llama():
    return random_llada.as_llama(LLADA, "cpu", torch.float32)


class Plain(torch.nn.Module):
    def __init__(self, model, causal=False):
        super().__init__()
        self.model, self.causal, self.dropout = model, causal, torch.nn.Dropout(0.5)

    def forward(self, ids):
        mask = None if self.causal else torch.zeros(1, 1, ids.shape[1], ids.shape[1])
        return self.dropout(self.model(ids, attention_mask=mask).logits)


def with_lora(model):
    import peft

    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return peft.get_peft_model(model, config)


def tokens(pipe):
    """With no cache, which a module lacks."""
    rows = pipe.generate_batch(PROMPTS, length=24, steps=6, cfg_scale=0.5, cache="none")
    rows.append(pipe.infill("The[MASK*2] runs[MASK*3].", prompt=PROMPTS[1], cache="none"))
    rows.append(pipe.trace(PROMPTS[0], length=12, temperature=1, seed=0, cache="none").result)
    return [row.token_ids for row in rows]


@pytest.mark.parametrize("wrap", [Plain, lambda model: model], ids=["plain", "transformers"])
def test_a_module_gives_the_tokens_of_the_same_weights_from_a_folder(
    guided, llama, tokenizer, wrap
):
    module = wrap(llama).train()
    pipe = unmask.load(module, tokenizer=tokenizer, mask_id=MASK, shift=0, scorer=TABLES)
    assert tokens(pipe) == tokens(guided)
    assert ["causal class" in notice for notice in pipe.notices] == [True] * (module is llama)
    assert all(one.training for one in module.modules())
    assert not tokenizer.backend_tokenizer.encode_special_tokens


@pytest.mark.parametrize(("model_type", "shift"), [("Dream", 1), ("encoder", 0)])
def test_so_do_a_shifted_module_and_an_encoder(tmp_path, tokenizer, model_type, shift):
    module = encoder_twin(tmp_path) if model_type == "encoder" else twin(tmp_path, model_type)
    pipe = unmask.load(module, TABLES, tokenizer=tokenizer, mask_id=MASK, shift=shift)
    assert tokens(pipe) == tokens(unmask.load(tmp_path, TABLES, "cpu", tokenizer=tokenizer))


def test_a_peft_model_equals_its_merge(llama, tokenizer, guided):
    adapted = with_lora(llama)
    found = tokens(unmask.load(adapted, TABLES, tokenizer=tokenizer, mask_id=MASK))
    merged = unmask.load(adapted.merge_and_unload(), TABLES, tokenizer=LLADA, mask_id=MASK)
    assert found == tokens(merged) != tokens(guided)


def test_a_bare_tokenizer_gets_starter_tables_and_the_page(llama):
    bare = tokenizers.Tokenizer.from_file(str(LLADA / "tokenizer.json"))
    pipe = unmask.load(Plain(llama), "starter", tokenizer=bare, mask_id=MASK)
    app = pipe.serve(port=free_port(), block=False)
    try:
        client = Client(app.local_url, verbose=False, analytics_enabled=False)
        result = client.predict("The old", {"length": 8}, api_name="/answer")
    finally:
        app.close()
    assert result["token_ids"] == pipe.generate("The old", length=8).token_ids
    assert result["settings"]["tables"] == "starter"


def test_a_module_that_cannot_be_decoded_is_named(llama, tokenizer):
    given = {"tokenizer": tokenizer, "mask_id": MASK}
    for module, arguments, cause in [
        (Plain(llama, causal=True), given, "Plain cannot see to its right"),
        (llama, {"mask_id": MASK}, "needs its tokenizer"),
        (llama, {"tokenizer": tokenizer}, "give mask_id"),
        (llama, given | {"mask_id": 512}, "below the module's 512"),
        (llama, given | {"shift": 2}, "shift must be 0 or 1"),
        (llama, given | {"tokenizer": 5}, "tokenizer must be"),
        (torch.nn.Identity(), given, "Identity must return logits"),
        (torch.nn.Linear(3, 3), given, "Linear raised RuntimeError"),
        (LLADA, {"mask_id": MASK}, "go with a module"),
    ]:
        with pytest.raises(unmask.UnmaskError, match=cause):
            unmask.load(module, None, **arguments)


def test_decode_ids_says_that_a_guided_preset_has_no_tables():
    with pytest.warns(UserWarning, match="without n-gram tables"):
        unmask.decode_ids(None, [0], 1, preset="fluent")


def test_an_order_and_a_rule_equal_their_built_in_twins(guided, plugin):
    parts.load_plugin(plugin)
    frames = guided.trace(PROMPTS[1], length=8, order="edge", preset="llada").frames
    assert [frame.committed for frame in frames] == [[i] for i in range(8)]
    for level in (0.5, 2):
        common = {"length": 24, "steps": 6, "early_stop": False}
        ours = guided.trace(PROMPTS[1], commit="threshold", threshold=min(level, 1), **common)
        theirs = guided.trace(PROMPTS[1], commit="sure", options={"level": level}, **common)
        steps = [[(f.committed, f.forced) for f in run.frames] for run in (ours, theirs)]
        assert steps[0] == steps[1]
    result = guided.generate(PROMPTS[1], length=8, commit="sure")
    assert result.settings["options"] == {"level": 0.9}
    with pytest.raises(unmask.SettingsError, match="level must be a number"):
        guided.generate("Hi", commit="sure", options={"level": "high"})
    with pytest.raises(unmask.SettingsError, match="they take level"):
        guided.generate("Hi", commit="sure", options={"levle": 1})


def test_a_step_shows_the_models_own_figures():
    probs, seen = torch.tensor([[1, 0, 0, 0], [0, 0, 0.5, 0.5], [0, 0, 0.1, 0.9]]), []
    unmask.order("spy")(lambda step: seen.append(step) or step.rng.random(len(step.positions)))
    next(unmask.decode_ids(lambda ids: probs.log()[None], [0], 1, length=2, steps=2, order="spy"))
    (step,) = seen
    assert (step.positions.tolist(), step.tokens.tolist()) == ([0, 1], [2, 3])
    assert (step.index, step.steps) == (0, 2)
    np.testing.assert_allclose([step.confidence, step.margin], [[0.5, 0.9], [0, 0.8]], atol=1e-6)
    np.testing.assert_allclose(step.entropy, [math.log(2), 0.32508], atol=1e-5)


@pytest.mark.parametrize(
    ("setting", "function", "cause"),
    [
        ("order", lambda step: 1 / 0, r"ZeroDivisionError at test_own_parts.py, line \d+"),
        ("order", lambda step: step.confidence[:1], r"for each of the 4 open positions"),
        ("order", lambda step: None, "must return a number"),
        ("order", lambda step: step.confidence * math.nan, "returned NaN"),
        ("order", lambda step: step.tokens.sort(), "read-only"),
        ("commit", lambda step: step.confidence, "must return true or false"),
        ("commit", lambda step, level: True, "needs level in options"),
    ],
)
def test_a_faulty_part_is_named(guided, setting, function, cause):
    (unmask.order if setting == "order" else unmask.commit_rule)("faulty")(function)
    with pytest.raises(unmask.UnmaskError, match=f"'faulty' .*{cause}"):
        guided.generate("Hi", length=4, **{setting: "faulty"})


def test_our_names_are_not_for_the_taking():
    for register, name in ((unmask.order, "entropy"), (unmask.commit_rule, "schedule")):
        with pytest.raises(unmask.UnmaskError, match="unmask's own"):
            register(name)(len)
    with pytest.raises(unmask.UnmaskError, match="Name the order"):
        unmask.order(len)


def test_rows_of_any_settings_join_and_leave_and_an_error_is_one_rows_own(guided, forwards):
    unmask.order("faulty")(
        lambda step: step.confidence[: 3 - step.index * 3 or None : 1 + step.index]
    )
    engine, common = (
        guided._engine,
        {"preset": "guided", "length": 3, "seed": 0, "early_stop": False},
    )
    modes = [{"cache": "dual", "length": 9}, {"cfg_scale": 1}, {"cache": "prefix", "cfg_scale": 2}]
    solo = [guided.generate(PROMPTS[1], **common | mode).token_ids for mode in modes]
    modes += [{"order": "faulty"}, {"length": 99}]
    first, *later, endless = enumerate(engine.prepare(PROMPTS[1], common | m) for m in modes)
    call, aborted, paid = Call(), Call(), len(forwards.seen)
    lane = engine.add(call, [first], detailed=True)
    engine.add(aborted, [endless], detailed=True)
    engine.scheduler.step_until(lane, lambda: call.outputs)
    aborted.close()
    engine.add(call, later, detailed=True)
    engine.scheduler.step_until(lane, lambda: not call.works)
    ended = {output.number: output for output in call.outputs}
    assert [ended[number].result.token_ids for number in range(3)] == solo
    assert (len(forwards.seen) - paid, len(aborted.outputs)) == (9, 1)
    assert "'faulty'" in str(ended[3].error)


def test_a_prompt_that_breaks_the_forward_fails_alone(llama, tokenizer):
    module = Plain(llama)
    pipe = unmask.load(module, None, tokenizer=tokenizer, mask_id=MASK)
    module.register_forward_pre_hook(lambda _, ids: 1 / 0 if ids[0].shape[1] > 99 else None)
    good, bad = pipe._engine.run([pipe._engine.prepare(p, {"length": 4}) for p in ("Hi", "z" * 99)])
    assert good.result.token_ids == pipe.generate("Hi", length=4).token_ids
    assert "ZeroDivisionError" in str(bad.error)


def test_a_run_prints_in_a_few_lines_and_saves_a_trace(guided, cli, tmp_path, plugin):
    parts.load_plugin(plugin)
    run = guided.trace(PROMPTS[1], length=256, order="edge")
    assert all(len(repr(one)) < 600 for one in (run, run.result, run.frames[0]))
    assert run.result.text[:20] in repr(run)
    run.save(tmp_path / "run.json")
    del parts.REGISTRY["order"]["edge"]  # a trace opens without its plugin
    assert cli("replay", tmp_path / "run.json").out == run.result.text + "\n"


def test_only_the_flag_loads_a_plugin(cli, plugin, tmp_path):
    asked = "generate", PROMPTS[2], *MODEL, "--length", 16, "--commit", "sure", "--json"
    assert "commit must be one of" in cli(*asked, status=1).err
    (tmp_path / "settings.json").write_text(json.dumps({"plugin": str(plugin)}))
    assert (
        "no setting 'plugin'" in cli(*asked, "--settings", tmp_path / "settings.json", status=1).err
    )
    result = json.loads(cli(*asked, "--options", "level=0", "--plugin", plugin).out)
    assert (result["forwards"], result["settings"]["options"]) == (1, {"level": 0})
    for content, cause in (("x = 1", "registers nothing"), ("\n1 / 0", "at mine.py, line 2")):
        plugin.write_text(content)
        assert cause in cli(*asked, "--plugin", plugin, status=1).err


def test_eval_makes_again_only_what_an_edit_has_changed(cli, plugin, tmp_path, monkeypatch):
    from unmask.settings.presets import PRESETS

    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    asked = "eval", tmp_path / "prompts.txt", "--out", tmp_path, *MODEL, "--plugin", plugin
    asked += "--judge", "none", "--length", 24, "--forwards", 4
    asked += "--compare", "guided", "--compare", "mine: preset=fluent order=edge"

    def made(*more, **status):
        log = tmp_path / "answers.jsonl"
        before = len(read_lines(log)) if log.exists() and "--overwrite" not in more else 0
        cli(*asked, *more, **status)
        return [line["name"] for line in read_lines(log)[before:]]

    assert len(made()) == 10
    assert made() == made("--model", f"{LLADA}/") == []
    plugin.write_text(PLUGIN.replace("return -1", "return +1"))
    assert made() == ["mine"] * 5
    monkeypatch.setitem(PRESETS["guided"].values, "ngram_weight", 2)
    assert made() == ["guided"] * 5
    assert made("--dtype", "bfloat16", status=1) == []
    assert len(made("--dtype", "bfloat16", "--overwrite")) == 10


def test_evaluate_gives_records_with_the_users_metrics(guided, tmp_path, forwards):
    prompts = [{"prompt": PROMPTS[2], "answer": ["eight", "5"], "weight": 2}, *PROMPTS[:2]]
    compare = {"a": {"steps": 1}, "b": {"steps": 24}}
    metrics = {"chars": lambda result: len(result.text), "own": lambda _, row: row.get("weight")}
    report = unmask.evaluate(guided, prompts, compare, metrics, length=24, out=tmp_path)
    lengths = [
        [len(guided.generate(p, length=24, **one).text) for p in (PROMPTS[2], *PROMPTS[:2])]
        for one in compare.values()
    ]
    a, b = report.to_records()
    assert [a["chars"], b["chars"]] == pytest.approx(np.mean(lengths, 1))
    assert b["chars_difference"] == pytest.approx(b["chars"] - a["chars"])
    assert b["chars_difference_low"] <= b["chars_difference"] <= b["chars_difference_high"]
    assert (b["own"], b["contains"], b["match"], b["against"]) == (2, 1, 0, "a")
    assert str(report) == (tmp_path / "table.md").read_text()

    paid = len(forwards.seen)
    again = unmask.evaluate(
        guided, prompts, compare, {"chars": lambda r: 7}, length=24, out=tmp_path
    )
    assert (again.to_records()[0]["chars"], len(forwards.seen)) == (7, paid)
    with pytest.raises(unmask.UnmaskError, match="metric 'bad' raised AttributeError"):
        unmask.evaluate(guided, ["Hi"], metrics={"bad": lambda result: result.split()}, length=2)


def test_a_module_that_has_trained_since_gets_no_stored_answers(llama, tokenizer, tmp_path):
    pipe = unmask.load(llama, None, tokenizer=tokenizer, mask_id=MASK)
    first, again = (unmask.evaluate(pipe, ["Hi"], length=4, out=tmp_path) for _ in range(2))
    assert first.answers[0]["seconds"] == again.answers[0]["seconds"]
    llama(torch.tensor([[1, 2, 3]]), labels=torch.tensor([[1, 2, 3]])).loss.backward()
    torch.optim.SGD(llama.parameters(), 1e-3).step()
    with pytest.raises(unmask.UnmaskError, match="not from a job with this model"):
        unmask.evaluate(pipe, ["Hi"], length=4, out=tmp_path)


@pytest.mark.slow
def test_the_manuals_page_runs(modernbert, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/extending.md").read_text(), {}
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks[0].splitlines()) <= 24
    for code in blocks:
        exec(code, names)
    assert "95% bootstrap intervals" in capsys.readouterr().out
    assert names["report"].to_records()[1]["prompts"] == 32
