"""What each release wrote still opens."""

import json
import shlex
import shutil

import httpx
import pytest
from support import ROOT, read_lines

import unmask
from unmask.runs import traces
from unmask.settings.saved import read_settings

RELEASES = [ROOT / "tests/formats" / name for name in ("v1", "v2", "v3")]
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


def test_the_second_releases_routes_still_answer(served):
    short = {"max_tokens": 4}
    chat = short | {"messages": [{"role": "user", "content": "Name a city."}]}
    for path in ("/health", "/v1/models"):
        assert httpx.get(served + path).status_code == 200
    for path, body in {"chat/completions": chat, "completions": short | {"prompt": "The"}}.items():
        assert httpx.post(f"{served}/v1/{path}", json=body, timeout=60).json()["choices"]


def test_complete_settings_replay_to_the_same_answer(guided, release, tmp_path):
    for one in read_lines(release / "results.jsonl"):
        (saved := tmp_path / "result.json").write_text(json.dumps(one))
        replayed = guided.generate(one.pop("prompt"), **read_settings(saved)).to_dict()
        assert holds(one, replayed), (one, replayed)


@pytest.mark.parametrize("name", ["settings.toml", "settings.json", "result.json"])
def test_a_settings_file_gives_the_same_text(cli, release, name):
    expected = stored_in(release, "expected.json")
    text = expected["texts"].get(name) or stored_in(release, name)["text"]
    assert (
        cli("generate", expected["prompt"], *MODEL, "--settings", release / name).out[:-1] == text
    )


def test_copied_code_gives_the_same_text_after_the_changelogs_upgrade_step(cli, capfd, release):
    shared = stored_in(release, "expected.json")["shared"]
    arguments = shlex.split(shared["command"])[2:]
    assert cli("generate", "--preset=guided", *arguments).out == shared["text"] + "\n"
    exec(shared["python"].replace("    length=", "    preset='guided', length="), {})
    assert capfd.readouterr().out == shared["text"] + "\n"


@pytest.mark.parametrize("folder", [V1, RELEASES[2]], ids=lambda folder: folder.name)
def test_a_recipe_gives_the_same_tables_and_they_guide(cli, tmp_path, folder):
    cli("scorer", "build", "--recipe", V1 / "recipe.toml", "--out", tmp_path / "tables.safetensors")
    stored, built = (one / "tables.safetensors" for one in (folder, tmp_path))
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
    flags = "--length", 24, "--seed", 1, "--preset", "guided"
    assert "already holds 3" in cli("generate", *MODEL, *files, *flags).err
    *kept, added = read_lines(log)
    assert (kept, added["text"]) == (stored[:3], stored[3]["text"])


def test_an_eval_folder_goes_on_and_gives_the_same_figures(cli, tmp_path, release):
    out = shutil.copytree(release / "eval", tmp_path / "eval")
    flags = "--judge", "none", "--length", 24, "--forwards", "2,8"
    flags += "--compare", "alone: choice=independent", "--compare", "guided"
    said = cli("eval", release / "prompts.jsonl", "--out", out, *MODEL, *flags).err
    assert "already holds 8" in said  # "alone" names no preset, and so follows today's default
    stored = read_lines(release / "eval/answers.jsonl")
    assert holds(stored, read_lines(out / "answers.jsonl")[: len(stored)])
    then, now = (json.loads((f / "summary.json").read_text()) for f in (release / "eval", out))
    guided = [[c["measures"] for c in one["cells"] if c["name"] == "guided"] for one in (then, now)]
    assert len(guided[0]) == 2
    assert holds(*guided)


EXAMPLES = json.loads((RELEASES[-1] / "examples.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_released_manuals_examples_still_run(modernbert, monkeypatch, tmp_path, capsys, page):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unmask.pipeline.load_engine", lambda *_, **__: modernbert._engine)
    exec("\n".join(EXAMPLES[page]), {})
    prints = sum(line.startswith("print(") for line in EXAMPLES[page])
    assert len(capsys.readouterr().out.splitlines()) >= prints > 0
