"""Damaged input to the readers that we wrote: a result or an UnmaskError, and nothing else.

FUZZ_ROUNDS raises the number of tries.
"""

import contextlib
import copy
import json
import os
import random
import shutil

import numpy as np
import pytest
from support import LLADA, PANGU, ROOT, TABLES

import unmask
from scorers.tables import Scorer
from unmask.batch.answerer import Answerer, Sample
from unmask.batch.prompts import read_prompts
from unmask.errors import explained
from unmask.runs import exports, snippets, traces
from unmask.settings.saved import read_settings
from unmask.table_sources.recipes import SHIPPED, read_recipe
from unmask.table_sources.sources import read_tables

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
FORMATS = ROOT / "tests/formats"
ODD_VALUES = [None, True, -1, 0, 1, 3, 2**31, 10**30, 1e308, -0.5, "", "x", "\ud800", [], [[1]], {}]
ODD_VALUES += [float("nan"), {"a": None}, "../x", [None]]


def survives(read, inputs):
    """Some inputs must be refused and some accepted, or the fuzzing has not reached the reader."""
    accepted = tried = 0
    for one in inputs:
        tried += 1
        with contextlib.suppress(unmask.UnmaskError), explained():
            read(one)
            accepted += 1
    assert 0 < accepted < tried


def test_the_helper_fails_a_reader_that_refuses_everything_or_nothing():
    for read in (lambda _: unmask.load(""), lambda _: None):
        with pytest.raises(AssertionError):
            survives(read, range(3))


def damaged_bytes(whole, path):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        content = bytearray(whole)
        for _ in range(rng.choice([1, 1, 5])):
            at = rng.randrange(min(len(content), rng.choice([1500, len(content)])))
            content[at : at + rng.choice([1, 1, 1, 0, 9])] = [rng.choice(b'\0\x7f\xff019-"[{,\n')]
        path.unlink(missing_ok=True)  # the last one may still be mapped
        path.write_bytes(content)
        yield path


def damaged_json(whole, path, rounds=ROUNDS):
    rng = random.Random(0)
    for _ in range(rounds):
        node = content = copy.deepcopy(whole)
        while True:
            key = rng.choice([*node] if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.1:
                break
            node = node[key]
        node[key] = rng.choice(ODD_VALUES)
        if rng.random() < 0.15:
            del node[key]
        path.write_text(json.dumps(content))
        yield path


@pytest.mark.parametrize("source", [FORMATS / "tables-v1.safetensors", TABLES / "trigram.pt"])
@pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, about damaged pickles
def test_tables(tmp_path, source):
    ids = np.array([[283, 13, 269], [461, 315, 385], [342, 313, 13], [386, 431, 492]])

    def read(path):
        tables = (
            read_tables(TABLES / "bigram.pt", path) if path.suffix == ".pt" else read_tables(path)
        )
        assert all(np.isfinite(scores).all() for scores in Scorer(tables, order=3)(ids))

    survives(read, damaged_bytes(source.read_bytes(), tmp_path / source.name))


def test_traces(tmp_path):
    def read(path):
        runs = traces.read(path)
        assert all(exports.exported(runs, suffix) for suffix in (".html", ".svg"))
        assert snippets.shared(runs)

    whole = (FORMATS / "trace-v1.json").read_bytes()
    survives(read, damaged_json(json.loads(whole), tmp_path / "trace"))
    survives(read, damaged_bytes(whole, tmp_path / "trace"))


def test_infill_templates(plain):
    rng = random.Random(0)
    parts = ["[MASK]", "[MASK", "*", "]", "[", "2", "0", "٣", "²", "-", " ", "é", "\0", "\ud800"]
    parts += ["[MASK*", "[MASK*2]", "9" * 19, "<|mdm_mask|>"]
    texts = ("".join(rng.choices(parts, k=rng.randint(0, 7))) for _ in range(3 * ROUNDS))
    survives(lambda text: plain.infill(text, steps=1), texts)


@pytest.mark.parametrize("model", [LLADA, PANGU], ids=lambda model: model.name)
@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json"])
def test_model_configs(tmp_path, model, name):
    folder, whole = shutil.copytree(model, tmp_path / "m"), json.loads((model / name).read_text())

    def read(_):
        unmask.load(folder, scorer=None, device="cpu").generate("Hi", length=2)

    survives(read, damaged_json(whole, folder / name, ROUNDS // 3))


def test_settings_prompts_and_recipes(tmp_path, guided):
    settings = guided.generate("Hi", length=2).settings
    survives(
        lambda path: guided.generate("Hi", **read_settings(path)),
        damaged_json(settings, tmp_path / "settings.json"),
    )

    def answer(path):
        tasks = [Sample(row, "", {"length": 2, **row.settings}) for row in read_prompts(path)]
        for _, outcome in Answerer(guided._engine).answers(tasks, 1):
            if "error" in outcome:
                raise unmask.UnmaskError(outcome["error"])

    row = {"messages": [{"role": "user", "content": "Hi"}], "system": "S", "infill": "[MASK]"}
    survives(answer, damaged_json(row | {"settings": {"steps": 1}}, tmp_path / "prompts.jsonl"))
    recipes = damaged_bytes(SHIPPED["expanded"].read_bytes(), tmp_path / "recipe.toml")
    survives(lambda path: read_recipe(str(path)), recipes)
