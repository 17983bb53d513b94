"""What each release wrote still opens, and what was written against one still runs."""

import inspect
import json
import shlex
import shutil
from functools import reduce

import httpx
import pytest
from gradio_client import Client
from support import ROOT, read_lines

import unmask
from unmask.cli.commands import commands
from unmask.runs import traces

RELEASES = [ROOT / "tests/formats" / name for name in ("v1", "v2")]
V1 = RELEASES[0]
MODEL = "--model", "tests/reference/tiny-llada", "--scorer", "tests/reference/tables"
MODEL += "--device", "cpu"


@pytest.fixture(autouse=True)
def _from_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def stored_in(release, name):
    return json.loads((release / name).read_text())


def pinned(kind):
    """Each name of this kind in each release's interface, with what it was then."""
    return [
        pytest.param(name, then, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, then in stored_in(release, "interface.json")[kind].items()
    ]


def public(name):
    return reduce(getattr, name.split("."), unmask)


def test_public_names(release):
    assert all(public(name) is not None for name in stored_in(release, "interface.json")["names"])


@pytest.mark.parametrize(("name", "then"), pinned("signatures"))
def test_a_signature_has_only_gained_optional_parameters(name, then):
    now = inspect.signature(public(name)).parameters.values()
    described = [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in now
    ]
    required = {one[0] for one in then if one[2] is None}  # these may have gained a default
    described = [[*one[:2], None] if one[0] in required else one for one in described]
    positional = [one for one in then if one[1] == "POSITIONAL_OR_KEYWORD"]
    assert described[: len(positional)] == positional
    assert [one for one in then if one not in described] == []
    assert all(one[2] is not None for one in described if one not in then)


@pytest.mark.parametrize(("name", "then"), pinned("flags"))
def test_a_command_keeps_its_flags_and_variables(name, then):
    command = reduce(lambda group, word: group.commands[word], name.split(), commands)
    now = {o for p in command.params for o in [*p.opts, *p.secondary_opts, f"${p.envvar}"]}
    assert now >= {*then}


def fields(value, at=""):
    if isinstance(value, dict):
        return {at + key for key in value}.union(*(fields(value[k], f"{at}{k}.") for k in value))
    return set().union(*(fields(item, at) for item in value)) if isinstance(value, list) else set()


def test_endpoints_keep_their_parameters_and_fields(served, release):
    interface = stored_in(release, "interface.json")
    client = Client(served, verbose=False, analytics_enabled=False)
    listed = client.view_api(print_info=False, return_format="dict")["named_endpoints"]
    for name, then in interface["endpoints"].items():
        keys = "parameter_name", "parameter_has_default", "parameter_default"
        assert [[p[key] for key in keys] for p in listed[name]["parameters"]][: len(then)] == then
    asked = stored_in(release, "expected.json")["prompt"], {"length": 8, "steps": 2}
    replies = {name: client.predict(*asked, api_name=name) for name in ("/decode", "/answer")}
    replies["/describe"] = described = client.predict(api_name="/describe")
    for name, then in interface["replies"].items():
        assert fields(replies[name]) >= {*then}
    assert described["presets"].keys() >= {*interface["presets"]}
    for name, options in interface["settings"].items():
        assert {*described["settings_schema"]["properties"][name].get("enum", [])} >= {*options}


def test_the_second_releases_routes_still_answer(served):
    short = {"max_tokens": 4}
    chat = short | {"messages": [{"role": "user", "content": "Name a city."}]}
    for path in ("/health", "/v1/models"):
        assert httpx.get(served + path).status_code == 200
    for path, body in {"chat/completions": chat, "completions": short | {"prompt": "The"}}.items():
        assert httpx.post(f"{served}/v1/{path}", json=body, timeout=60).json()["choices"]


def test_complete_settings_replay_to_the_same_answer(guided, release):
    for one in read_lines(release / "results.jsonl"):
        replayed = guided.generate(one.pop("prompt"), **one["settings"]).to_dict()
        assert holds(one, replayed), (one, replayed)


@pytest.mark.parametrize("name", ["settings.toml", "settings.json", "result.json"])
def test_a_settings_file_gives_the_same_text(cli, release, name):
    expected = stored_in(release, "expected.json")
    text = expected["texts"].get(name) or stored_in(release, name)["text"]
    assert (
        cli("generate", expected["prompt"], *MODEL, "--settings", release / name).out[:-1] == text
    )


def test_copied_python_and_a_copied_command_give_the_same_text(cli, capfd, release):
    shared = stored_in(release, "expected.json")["shared"]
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


def test_a_trace_opens_whole_and_its_settings_replay(cli, guided, release):
    stored = json.loads((release / "comparison.json").read_text())["runs"]
    opened = traces.read(release / "comparison.json")
    assert holds(stored, opened)
    texts = [run["result"]["text"] for run in stored]
    assert cli("replay", release / "comparison.json").out.splitlines() == texts
    assert [guided.generate(run["messages"], **run["settings"]).text for run in opened] == texts


def test_a_stopped_job_goes_on_and_keeps_its_answers(cli, tmp_path, release):
    stored, log = read_lines(release / "answers.jsonl"), tmp_path / "answers.jsonl"
    log.write_text("".join((release / log.name).read_text().splitlines(keepends=True)[:3]))
    files = "--input", release / "prompts.jsonl", "--output", log
    assert "already holds 3" in cli("generate", *MODEL, *files, "--length", 24, "--seed", 1).err
    *kept, added = read_lines(log)
    assert (kept, added["text"]) == (stored[:3], stored[3]["text"])


def test_an_eval_folder_goes_on_and_gives_the_same_figures(cli, tmp_path, release):
    out = shutil.copytree(release / "eval", tmp_path / "eval")
    flags = "--judge", "none", "--length", 24, "--forwards", "2,8"
    flags += "--compare", "alone: choice=independent", "--compare", "guided"
    assert (
        "already holds 16"
        in cli("eval", release / "prompts.jsonl", "--out", out, *MODEL, *flags).err
    )
    assert read_lines(out / "answers.jsonl") == read_lines(release / "eval/answers.jsonl")
    stored, written = (
        json.loads((f / "summary.json").read_text()) for f in (release / "eval", out)
    )
    assert holds(stored | {"version": 2}, written)
