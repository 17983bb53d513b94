"""A stored answer is kept exactly while it would be the same, and no row's settings are lost."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file
from support import LLADA, MASK, PROMPTS, ROOT, encoder_twin, read_lines

import unmask
from unmask.batch.prompts import read_prompts
from unmask.engine.engine import Engine

NULL = {"type": "null"}
AB, BA = (
    {"properties": dict.fromkeys(keys, NULL), "required": ["a", "b"]} for keys in ("ab", "ba")
)


@pytest.fixture
def job(cli, tmp_path):
    def run(rows, *flags, model=LLADA, status=0):
        source, out = tmp_path / "prompts.jsonl", tmp_path / "answers.jsonl"
        source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        files = "--input", source, "--output", out
        cli("generate", "-m", model, "--scorer", "none", *files, *flags, status=status)
        return read_lines(out)

    return run


HI = [{"prompt": "Hi", "settings": {"length": 32, "steps": 2}}]


def test_a_field_named_after_a_setting_is_used(job):
    (line,) = job([{"prompt": "Hi", "max_length": 40, "json_schema": AB, "topic": "greeting"}])
    assert json.loads(line["text"]) == {"a": None, "b": None}
    assert line["settings"]["max_length"] == 40


def test_an_id_that_is_not_a_number_is_written_as_valid_json(job):
    assert job([HI[0] | {"id": float("nan")}])[0]["id"] is None


def test_columns_are_settings_or_data_or_errors(tmp_path):
    rows = [
        "prompt,Temperature,top-k,stop,choices,max_tokens,settings",
        "Hi,0.5,4,END,a or b,,steps=2",
        "Hi,NaN,,,,,",
        "Hi,,,,,9,",
        "Hi,1,,,,,temperature=2",
    ]
    (tmp_path / "prompts.csv").write_text("\n".join(rows))
    full, empty, foreign, twice = read_prompts(tmp_path / "prompts.csv")
    assert full.settings == {"temperature": 0.5, "top_k": 4, "stop": ["END"], "steps": 2}
    assert (full.fields["choices"], empty.settings, empty.error) == ("a or b", {}, None)
    assert "line 4: There is no setting 'max_tokens'; here it is length" in foreign.error
    assert "temperature is given both" in twice.error


def test_swapping_two_properties_gives_new_answers_and_marks_the_old(job):
    job(HI, "--json-schema", json.dumps(AB))
    lines = job(HI, "--json-schema", json.dumps(BA))
    found = [("".join(json.loads(line["text"])), line.get("outdated")) for line in lines]
    assert found == [("ab", True), ("ba", None)]


def test_schemas_that_differ_only_in_order_share_no_answers_in_a_study(plain):
    compare = {"ab": {"json_schema": AB}, "ba": {"json_schema": BA}}
    report = unmask.evaluate(plain, ["Hi"], compare, length=32, steps=2)
    assert ["".join(json.loads(one["text"])) for one in report.answers] == ["ab", "ba"]


def test_a_change_to_any_tensor_is_noticed(job, llada_copy, monkeypatch):
    monkeypatch.setattr("unmask.files.stamps._SAMPLE_BYTES", 16)  # as for a large file
    path = max(llada_copy.glob("*.safetensors"))
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path)
    before = job(HI, model=llada_copy)
    tensors[max(tensors)].view(-1)[5] += 1
    save_file(tensors, path)
    assert job(HI, model=llada_copy, status=1) == before


@pytest.mark.slow
def test_a_comment_in_our_code_redoes_nothing(job, tmp_path):
    before, edited = job(HI), tmp_path / "edited"
    shutil.copytree(ROOT / "decoding", edited / "decoding")
    with (edited / "decoding/loop.py").open("a") as file:
        file.write("# A comment.\n")
    asked = "-m", "unmask", "generate", "-m", LLADA, "--scorer", "none"
    asked += "--input", tmp_path / "prompts.jsonl", "--output", tmp_path / "answers.jsonl"
    paths = {"PYTHONPATH": os.pathsep.join([str(edited), str(ROOT)])}
    subprocess.run([sys.executable, *asked], cwd=edited, env=os.environ | paths, check=True)
    assert read_lines(tmp_path / "answers.jsonl") == before


def test_a_row_that_raises_costs_no_other_row(job, monkeypatch):
    prepare = Engine.prepare

    def failing(engine, messages, *more):
        if messages[0]["content"] == PROMPTS[1]:
            raise RuntimeError("in preparing")
        return prepare(engine, messages, *more)

    @unmask.logits_processor("bad_shape")
    def bad_shape(logits, step):
        return logits @ logits

    monkeypatch.setattr(Engine, "prepare", failing)
    rows = [{"prompt": prompt} for prompt in PROMPTS[:4]]
    rows[2]["processors"] = ["bad_shape"]
    for _ in range(2):
        lines = sorted(job(rows, "--length", 8, status=1), key=lambda line: line["line"])
        assert ["RuntimeError" in line.get("error", "") for line in lines] == [0, 1, 1, 0]
        assert ["text" in line for line in lines] == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "flags", [("--regex", "(?=a)"), ("--pin", "999=a"), ("--choice", "viterbi")]
)
def test_overwrite_erases_nothing_until_there_is_a_new_answer(job, flags):
    before = job(HI)
    assert job(HI, "--overwrite", *flags, status=1) == before
    lines = job([{"prompt": ""}, *HI], "--overwrite", status=1)
    assert [line["line"] for line in lines] == [1, 2]


def test_a_study_that_is_refused_erases_nothing(plain, tmp_path):
    unmask.evaluate(plain, ["Hi"], length=4, out=tmp_path)
    before, compare = read_lines(tmp_path / "answers.jsonl"), {"a": {}, "b": {"choice": "viterbi"}}
    with pytest.raises(unmask.UnmaskError, match=r"b, prompts\[0\]: choice=viterbi needs"):
        unmask.evaluate(plain, ["Hi"], compare, length=8, out=tmp_path, overwrite=True)
    assert read_lines(tmp_path / "answers.jsonl") == before


def test_a_study_drops_nothing_that_a_row_gives(plain):
    row = {"prompt": "Hi", "Temperature": 2, "settings": {"seed": 5}}
    found = [one["settings"] for one in unmask.evaluate(plain, [row], seeds=[0, 1]).answers]
    assert [(one["seed"], one["temperature"]) for one in found] == [(5, 2), (6, 2)]
    with pytest.raises(unmask.UnmaskError, match="system needs a prompt"):
        unmask.evaluate(plain, [{"infill": "A [MASK].", "system": "Be brief."}])


def test_a_change_to_a_module_that_keeps_its_sums_is_noticed(tmp_path):
    module = encoder_twin(tmp_path / "model")
    pipe = unmask.load(module, scorer=None, tokenizer=str(LLADA), mask_id=MASK)
    table = module.bert.embeddings.position_embeddings.weight.data
    table.zero_()[20, 0] = 1
    unmask.evaluate(pipe, ["Hi"], length=32, steps=1, out=tmp_path / "study")
    table.zero_()[21, 0] = 1
    with pytest.raises(unmask.UnmaskError, match="is not from a job with this model"):
        unmask.evaluate(pipe, ["Hi"], length=32, steps=1, out=tmp_path / "study")
