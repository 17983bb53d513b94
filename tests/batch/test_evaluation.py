"""`unmask eval`."""

import json

import numpy as np
import pytest
import torch
from support import LLADA, PANGU, PROMPTS, TABLES, read_lines, twin

import unmask
from unmask.batch.answerer import Sample
from unmask.batch.judge import Judge
from unmask.batch.measures import contains, matches, measure
from unmask.batch.prompts import Entry
from unmask.batch.statistics import estimate, summarise
from unmask.engine.engine import Engine
from unmask.models.loading.placement import Placement

MODEL = "--model", LLADA, "--scorer", TABLES, "--device", "cpu"


@pytest.fixture(scope="module")
def judge_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    return folder, twin(folder, "llama")


def test_the_judges_loss_is_transformers_loss_on_the_answer(judge_folder, plain):
    folder, model = judge_folder
    judge = Judge(str(folder), Placement(torch.device("cpu"), torch.float32))
    encode = plain._engine.checkpoint.tokenizer.encode
    lead, scored = [491, *encode("The old")], encode(" fox <|eot_id|>")
    labels = torch.tensor([[-100] * len(lead) + scored])
    expected = model(torch.tensor([lead + scored]), labels=labels).loss.item()
    assert judge.loss("The old", " fox <|eot_id|>") == pytest.approx(expected, abs=1e-4)
    assert judge.loss("The old", "") is None
    assert judge.loss("z" * 999, "z" * 999) > 0


@pytest.mark.parametrize(
    ("text", "expected", "right"),
    [
        ("2 + 3 makes 1,250.0.", "1250", True),
        ("It is 72, not 7.", "72", False),
        ("So 9-4", "4", True),
        ("It fell to -4", "4", False),
        ("No number", "4", False),
        (" paris.\n", "Paris", True),
        ("Not Paris", "Paris", False),
    ],
)
def test_matching(text, expected, right):
    assert matches(text, expected) == right


@pytest.mark.parametrize(
    ("text", "expected", "right"),
    [
        ("It is in New  york, I think.", "New York", True),
        ("A comparison", "Paris", False),
        ("17 or 1,250.0 or 3", "1250", True),
        ("17 or 7.5", "7", False),
        ("首都是北京。", "北京", True),
    ],
)
def test_containing(text, expected, right):
    assert contains(text, expected) == right


def test_repetition_and_token_accuracy(plain):
    checkpoint = plain._engine.checkpoint

    def measured(text, **fields):
        ids = [*checkpoint.tokenizer.encode(text), 492, 492]
        result = {"text": text, "token_ids": ids, "forwards": 1, "seconds": 1}
        return measure(Entry("", 1, "", fields), result, checkpoint, None)

    found = measured(" the the fox the fox")
    assert (found["doubled"], found["distinct_bigrams"], found["length"]) == (0.25, 0.75, 5)
    holes = {"infill": "The [MASK*2] runs [MASK].", "answer": "The old fox runs the."}
    found = measured("The old owl runs the.", **holes)
    assert (found["token_accuracy"], found["length"], found["match"]) == (2 / 3, 3, 0)


def test_an_interval_agrees_with_the_normal_approximation():
    values = np.random.default_rng(1).normal(3, 2, 400)
    margin = 1.96 * values.std() / 20
    expected = [values.mean() - margin, values.mean() + margin]
    assert estimate(values.tolist())["interval"] == pytest.approx(expected, abs=0.01)
    assert estimate([1.0])["interval"] is None


def test_differences_are_paired_by_prompt_and_seeds_are_averaged():
    tasks, answered = [], {}
    for prompt in range(10):
        for name, losses in (("a", [0, 0]), ("b", [-2, 0])):
            for seed, loss in enumerate(losses):
                key, row = f"{prompt}{name}{seed}", Entry("", prompt, str(prompt))
                tasks.append(Sample(row, key, {}, {"name": name, "budget": 4}))
                answered[key] = {"measures": {"judge_loss": 100 * prompt + loss}}
    first, second = summarise(tasks, answered, "a", None)
    assert first["differences"] == {}
    assert second["differences"]["judge_loss"] == {"mean": -1, "interval": [-1, -1], "prompts": 10}


def test_eval_writes_answers_tables_and_a_plot_and_resumes(
    cli, guided, judge_folder, tmp_path, monkeypatch
):
    prompts, out = tmp_path / "prompts.csv", tmp_path / "study"
    prompts.write_text(f'prompt,answer\n{PROMPTS[1]},\n{PROMPTS[2]},7\n" ",\n{PROMPTS[0]},\n')
    common = "eval", prompts, "--out", out, *MODEL, "--judge", judge_folder[0], "--length", 24
    common += "--forwards", "1,8", "--seeds", "3,4", "--compare", "alone: choice=independent"
    printed = cli(*common, "--compare", "guided").out
    assert printed == (out / "table.md").read_text()
    headings = [line for line in printed.splitlines() if "Judge's loss" in line]
    assert len(headings) == 2
    assert all("Doubled tokens" in line and "Distinct bigrams" in line for line in headings)
    assert (out / "plot.png").read_bytes().startswith(b"\x89PNG")
    rows = read_lines(out / "answers.jsonl")
    assert len(rows) == 3 * 2 * 2 * 2
    assert all(r["text"] == guided.generate(r["prompt"], **r["settings"]).text for r in rows)
    cells = json.loads((out / "summary.json").read_text())["cells"]
    assert [(c["name"], c["budget"]) for c in cells][1:3] == [("alone", 8), ("guided", 1)]
    assert cells[3]["measures"]["match"] == {"mean": 1, "interval": None, "prompts": 1}

    monkeypatch.setattr(Engine, "run", lambda *_: pytest.fail("answered again"))
    again = cli(*common, "--compare", "renamed@1: preset=guided", "--against", "alone@8").out
    assert "| renamed  | 1      | alone at 8 |" in again


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--compare", "a: stepz=1"], "no setting 'stepz'"),
        (["--compare", "choice=sample"], "NAME: setting=value"),
        (["--compare", "guided", "--compare", "guided"], "a name of its own"),
        (["--forwards", "2,x"], "--forwards"),
        (["--against", "guided@3"], "--against"),
        (["--judge", "/absent"], "/absent"),
        (["absent.txt"], "absent.txt"),
    ],
)
def test_a_bad_study_is_named(cli, tmp_path, arguments, cause):
    assert cause in cli("eval", "--out", tmp_path, *MODEL, *arguments, status=1).err


@pytest.mark.slow
def test_real_gpt2_prefers_guided_text_in_one_forward(modernbert, cli, tmp_path):
    flags = "-m", modernbert.model_name, "--forwards", 1, "--out", tmp_path
    cli("eval", "infills", *flags)
    _, _, guided = json.loads((tmp_path / "summary.json").read_text())["cells"]
    assert guided["differences"]["judge_loss"]["interval"][1] < 0
    assert guided["differences"]["doubled"]["interval"][1] < 0


def test_entries_with_pipelines_of_their_own_are_paired_and_resumed(plain, pangu, guided, tmp_path):
    def study(other):
        compare = {"main": {}, "other": {"pipeline": other}}
        return unmask.evaluate(plain, PROMPTS[:2], compare, out=tmp_path, length=8)

    report = study(pangu)
    texts = [pipe.generate(one, length=8).text for pipe in (plain, pangu) for one in PROMPTS[:2]]
    assert [one["text"] for one in report.answers] == texts
    assert texts[:2] != texts[2:]
    assert report.to_records()[1]["against"] == "main"
    assert json.loads((tmp_path / "summary.json").read_text())["models"] == {"other": str(PANGU)}
    study(pangu)
    assert len(read_lines(tmp_path / "answers.jsonl")) == 4
    assert study(guided).answers[2]["text"] == guided.generate(PROMPTS[0], length=8).text
    assert len(read_lines(tmp_path / "answers.jsonl")) == 6
    with pytest.raises(unmask.UnmaskError, match="other: pipeline must be"):
        study("a name")


PARTS = {
    "processors": (unmask.logits_processor, lambda n: lambda logits, step: logits * n),
    "reopen_rule": (unmask.reopen_rule, lambda n: lambda step: step.confidence < n / 10),
    "pair_score": (unmask.pair_score, lambda n: lambda first, second: -n * (first == second)),
}


@pytest.mark.parametrize("setting", PARTS)
def test_editing_any_kind_of_part_makes_its_answers_again(guided, tmp_path, setting):
    register, make = PARTS[setting]
    chosen = {setting: ["mine"] if setting == "processors" else "mine"}
    lines = []
    for value in 1, 1, 2:
        register("mine")(make(value))
        unmask.evaluate(guided, PROMPTS[:1], {"a": chosen}, length=8, out=tmp_path)
        lines.append(len(read_lines(tmp_path / "answers.jsonl")))
    assert lines == [1, 1, 2]


def test_holes_that_chose_their_length_are_measured_as_they_came_out(plain):
    checkpoint, whole = plain._engine.checkpoint, "The old fox sees the moon."
    entry = Entry("", 1, "", {"infill": "The [MASK*0-3] fox [MASK*1-4].", "answer": whole})
    ids, holes = checkpoint.tokenizer.encode("The fox sees the moon."), [{"length": 0}]
    length, missing = (len(checkpoint.tokenizer.encode(t)) for t in (" sees the moon", " old"))
    result = {"token_ids": ids, "holes": [*holes, {"length": length}], "text": ""}
    found = measure(entry, result | {"forwards": 1, "seconds": 1}, checkpoint, None)
    assert (found["length"], found["token_accuracy"]) == (length, length / (length + missing))
