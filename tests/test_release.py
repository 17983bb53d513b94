"""What the first release wrote still opens, and what was written against it still runs."""

import inspect
import json
import shlex
import shutil
from functools import reduce

import pytest
from gradio_client import Client
from support import ROOT, read_lines

import unmask
from unmask.cli import commands
from unmask.runs import traces

V1 = ROOT / "tests/formats/v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
INTERFACE = json.loads((V1 / "interface.json").read_text())
MODEL = "--model", "tests/reference/tiny-llada", "--scorer", "tests/reference/tables"
MODEL += "--device", "cpu"


@pytest.fixture(autouse=True)
def _from_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)


def public(name):
    return reduce(getattr, name.split("."), unmask)


def test_public_names():
    assert all(public(name) is not None for name in INTERFACE["names"])


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_a_signature_has_only_gained_optional_parameters(name):
    now = inspect.signature(public(name)).parameters.values()
    described = [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in now
    ]
    then = INTERFACE["signatures"][name]
    positional = [one for one in then if one[1] == "POSITIONAL_OR_KEYWORD"]
    assert described[: len(positional)] == positional
    assert [one for one in then if one not in described] == []
    assert all(one[2] is not None for one in described if one not in then)


@pytest.mark.parametrize("name", INTERFACE["flags"])
def test_a_command_keeps_its_flags_and_variables(name):
    command = reduce(lambda group, word: group.commands[word], name.split(), commands)
    now = {o for p in command.params for o in [*p.opts, *p.secondary_opts, f"${p.envvar}"]}
    assert now >= {*INTERFACE["flags"][name]}


def fields(value, at=""):
    if isinstance(value, dict):
        return {at + key for key in value}.union(*(fields(value[k], f"{at}{k}.") for k in value))
    return set().union(*(fields(item, at) for item in value)) if isinstance(value, list) else set()


def test_endpoints_keep_their_parameters_and_fields(served):
    client = Client(served, verbose=False, analytics_enabled=False)
    listed = client.view_api(print_info=False, return_format="dict")["named_endpoints"]
    for name, then in INTERFACE["endpoints"].items():
        keys = "parameter_name", "parameter_has_default", "parameter_default"
        assert [[p[key] for key in keys] for p in listed[name]["parameters"]][: len(then)] == then
    asked = EXPECTED["prompt"], {"length": 8, "steps": 2}
    replies = {name: client.predict(*asked, api_name=name) for name in ("/decode", "/answer")}
    replies["/describe"] = described = client.predict(api_name="/describe")
    for name, then in INTERFACE["replies"].items():
        assert fields(replies[name]) >= {*then}
    assert described["presets"].keys() >= {*INTERFACE["presets"]}
    for name, options in INTERFACE["settings"].items():
        assert {*described["settings_schema"]["properties"][name].get("enum", [])} >= {*options}


def test_complete_settings_replay_to_the_same_text(guided):
    saved = read_lines(V1 / "results.jsonl")
    replayed = [guided.generate(one["prompt"], **one["settings"]).text for one in saved]
    assert replayed == [one["text"] for one in saved]


@pytest.mark.parametrize("name", [*EXPECTED["texts"], "result.json"])
def test_a_settings_file_gives_the_same_text(cli, name):
    expected = EXPECTED["texts"].get(name) or json.loads((V1 / name).read_text())["text"]
    assert cli("generate", EXPECTED["prompt"], *MODEL, "--settings", V1 / name).out[:-1] == expected


def test_copied_python_and_a_copied_command_give_the_same_text(cli, capfd):
    shared = EXPECTED["shared"]
    assert cli(*shlex.split(shared["command"])[1:]).out == shared["text"] + "\n"
    exec(shared["python"], {})
    assert capfd.readouterr().out == shared["text"] + "\n"


def test_a_recipe_gives_the_same_tables_and_they_guide(cli, tmp_path):
    cli("scorer", "build", "--recipe", V1 / "recipe.toml", "--out", tmp_path / "tables.safetensors")
    stored, built = (folder / "tables.safetensors" for folder in (V1, tmp_path))
    query = "The old fox runs.", "--json", *MODEL[:2]
    assert cli("scorer", "query", stored, *query).out == cli("scorer", "query", built, *query).out
    assert json.loads(cli("scorer", "info", stored, "--json").out)["tokens"] == 18
    pipe = unmask.load(MODEL[1], scorer=stored, device="cpu")
    assert pipe.generate("Count from 2 to 7.", length=24).text == "2, 3, 4, 5, 6, 7."


def holds(stored, opened):
    """Every stored value is still there."""
    if isinstance(stored, dict):
        return all(holds(value, opened[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(opened) and all(map(holds, stored, opened))
    return stored == opened


def test_a_trace_opens_whole_and_its_settings_replay(cli, guided):
    stored = json.loads((V1 / "comparison.json").read_text())["runs"]
    opened = traces.read(V1 / "comparison.json")
    assert holds(stored, opened)
    texts = [run["result"]["text"] for run in stored]
    assert cli("replay", V1 / "comparison.json").out.splitlines() == texts
    assert [guided.generate(run["messages"], **run["settings"]).text for run in opened] == texts


def test_a_stopped_job_goes_on_and_keeps_its_answers(cli, tmp_path):
    stored, log = read_lines(V1 / "answers.jsonl"), tmp_path / "answers.jsonl"
    log.write_text("".join((V1 / log.name).read_text().splitlines(keepends=True)[:3]))
    files = "--input", V1 / "prompts.jsonl", "--output", log
    assert "already holds 3" in cli("generate", *MODEL, *files, "--length", 24, "--seed", 1).err
    *kept, added = read_lines(log)
    assert (kept, added["text"]) == (stored[:3], stored[3]["text"])


def test_an_eval_folder_goes_on_and_gives_the_same_figures(cli, tmp_path):
    out = shutil.copytree(V1 / "eval", tmp_path / "eval")
    flags = "--judge", "none", "--length", 24, "--forwards", "2,8"
    flags += "--compare", "alone: choice=independent", "--compare", "guided"
    assert "already holds 16" in cli("eval", V1 / "prompts.jsonl", "--out", out, *MODEL, *flags).err
    assert read_lines(out / "answers.jsonl") == read_lines(V1 / "eval/answers.jsonl")
    stored, written = (json.loads((f / "summary.json").read_text()) for f in (V1 / "eval", out))
    assert holds(stored | {"version": 2}, written)
