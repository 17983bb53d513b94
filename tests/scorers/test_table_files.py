"""Reading, naming, fetching and sharing tables."""

import gzip
import hashlib
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from hub_server import COMMIT
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LLADA, PANGU, ROOT, TABLES, read_lines
from test_reference import assert_recorded_scores

import unmask
from scorers import table_format
from scorers.counts import Column, Counts
from scorers.tables import Scorer, Tables
from unmask.models.checkpoint import Checkpoint
from unmask.table_sources import pinned, recipes, starter
from unmask.table_sources.sources import read_tables

VERSION_1 = ROOT / "tests/formats/tables-v1.safetensors"


def test_a_version_1_file_opens_whole(guided):
    tables, original = read_tables(VERSION_1), guided._engine.tables["tables"].counts
    assert_recorded_scores(tables)
    assert tables.counts.fingerprint == original.fingerprint
    assert tables.counts.sources[0]["files"] == ["corpus.jsonl"]
    for name, column in original.columns.items():
        np.testing.assert_array_equal(tables.counts.columns[name], column)


def test_import_writes_plain_safetensors_that_score_the_same(cli, tmp_path):
    cli("scorer", "import", TABLES, "--out", tmp_path / "out")
    assert_recorded_scores(read_tables(tmp_path / "out"))
    arrays = safetensors.numpy.load_file(tmp_path / "out")
    original = torch.load(TABLES / "bigram.pt", weights_only=True)
    assert arrays["pair_counts"].dtype == np.uint32
    assert arrays["pair_counts"].tolist() == original["pair_counts"].tolist()


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32), size=st.sampled_from([3, 40, 90]), fill=st.floats(0.01, 0.9))
def test_look_ups_equal_dense_arrays(seed, size, fill):
    """Rows from empty to long, so that both the scan and the directory are used."""
    rng = np.random.default_rng(seed)
    skew = rng.random(size) ** 3 + 0.2
    triples = rng.integers(1, 9, (size,) * 3) * (rng.random((size,) * 3) < fill * skew)
    triples[rng.random((size, size)) < 0.3] = 0
    pairs, unigrams = triples.sum(2), triples.sum((1, 2))

    def column(dense):
        return Column(np.flatnonzero(dense), dense[dense > 0])

    tables = Tables(Counts(size, "", unigrams, column(pairs), column(pairs), column(triples)))
    ids = np.array([rng.permutation(size)[:3] for _ in range(5)])
    ids[rng.random(ids.shape) < 0.2] = -1
    a, b, c = ids[:-2, :, None, None], ids[1:-1, None, :, None], ids[2:, None, None, :]
    first, second = ids[:-1, :, None], ids[1:, None, :]
    expected = pairs[first, second] * (first >= 0) * (second >= 0)
    np.testing.assert_array_equal(tables.pair_counts(ids), expected)

    backoff = 10 * (unigrams + 0.1) / (unigrams + 0.1).sum()
    p = (pairs[b, c] + backoff[c]) / (pairs.sum(1)[b] + 10)
    delta = np.log((triples[a, b, c] + 50 * p) / (pairs[a, b] + 50) / p).clip(-2, 2)
    delta *= (triples[a, b, c] >= 2) & (a >= 0) & (b >= 0) & (c >= 0)
    np.testing.assert_allclose(Scorer(tables, order=3, trigram_weight=1)(ids)[1], delta, atol=1e-5)


@pytest.mark.parametrize("name", ["pairs", "contexts", "triples"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda keys: keys[::-1], "ascending"),
        (lambda keys: keys - keys[1], "negative"),
        (lambda keys: np.append(keys[:-1], 2**40), "outside the vocabulary"),
    ],
)
def test_bad_keys_never_reach_compiled_code(tmp_path, monkeypatch, name, spoil, cause):
    counts = table_format.read(VERSION_1)
    keys, values = getattr(counts, name)
    table_format.write(replace(counts, **{name: Column(spoil(keys), values)}), tmp_path / "bad")
    monkeypatch.setattr("scorers.tables.fill_directory", lambda *_: pytest.fail("reached"))
    with pytest.raises(ValueError, match=f"bad is damaged: .*{cause}"):
        read_tables(tmp_path / "bad")


class _Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_named_tables_that_fail_are_an_error(tmp_path):
    torch.save({"version": _Hostile(tmp_path / "ran")}, tmp_path / "bigram.pt")
    (tmp_path / "short").write_bytes(VERSION_1.read_bytes()[:-5])
    (tmp_path / "newer").write_bytes(VERSION_1.read_bytes().replace(b'n":"1"', b'n":"9"'))
    failures = [
        (LLADA, tmp_path, "bigram.pt is damaged"),
        (LLADA, tmp_path / "short", "short is damaged"),
        (LLADA, tmp_path / "newer", "needs a newer unmask"),
        (LLADA, tmp_path / "absent", "absent is not a file"),
        (LLADA, LLADA / "model-00001-of-00002.safetensors", "not an n-gram table"),
        (PANGU, TABLES, "another tokenizer"),
    ]
    for model, scorer, cause in failures:
        with pytest.raises(unmask.UnmaskError, match=cause):
            unmask.load(model, scorer=scorer)
    assert not (tmp_path / "ran").exists()


def test_query_scores_each_pair_and_triple(cli):
    asked = "scorer", "query", VERSION_1, " the moon.", "--model", LLADA
    first, _, triple = json.loads(cli(*asked, "--json").out)
    corpus = [row["ids"] for row in read_lines(TABLES / "corpus.jsonl")]
    seen = sum(d[i : i + 2] == first["ids"] for d in corpus for i in range(len(d)))
    assert (first["tokens"], first["count"]) == ([" the", " moon"], seen)
    assert triple["tokens"] == [" the", " moon", "."]
    assert f"{first['pmi']:.3f}" in cli(*asked).out


@pytest.fixture
def as_llada(hub, monkeypatch):
    """Makes tiny-llada the pinned tokenizer, and puts its tables where the pins point."""
    monkeypatch.setattr(pinned, "LLADA_FINGERPRINT", Checkpoint(str(LLADA)).tokenizer.fingerprint)
    for name, pins in pinned.PINNED.items():
        repinned = []
        for pin, source in zip(pins, ["bigram.pt", "trigram.pt"], strict=False):
            content, prefix = (TABLES / source).read_bytes(), "spaces/" * (pin.repo_type == "space")
            hub.repos.setdefault(prefix + pin.repo, {})[pin.filename] = content
            repinned.append(pin._replace(sha256=pin.sha256 and hashlib.sha256(content).hexdigest()))
        monkeypatch.setitem(pinned.PINNED, name, repinned)
    return hub


def test_pinned_tables_are_fetched_at_their_revisions(as_llada):
    pipe = unmask.load(LLADA)
    assert pipe._engine.abilities.table_orders == {"expanded": 3, "original": 2}
    assert {(name, revision[:7]) for _, revision, name in as_llada.downloads} == {
        ("bigram.pt", "b31a17a"),
        ("bigram_expanded.pt", "5ad854a"),
        ("trigram_expanded.pt", "5ad854a"),
    }
    unmask.load(LLADA)
    assert len(as_llada.downloads) == 3


def test_a_wrong_checksum_is_a_notice_unless_the_tables_were_named(as_llada):
    as_llada.repos["Ruurd/llada-ngram-guidance-877m"]["trigram_expanded.pt"] += b"!"
    pipe = unmask.load(LLADA)
    assert pipe.table_names == ["original"]
    assert "expanded tables are missing" in pipe.notices[0]
    with pytest.raises(unmask.UnmaskError, match="wrong SHA-256"):
        unmask.load(LLADA, scorer="expanded")


def test_unreachable_pins_give_way_to_starter_tables(as_llada):
    as_llada.repos.clear()
    pipe = unmask.load(LLADA)
    assert (pipe.table_names, len(pipe.notices)) == (["starter"], 2)


def test_another_tokenizer_downloads_nothing_and_caches_its_starter_tables(hub, monkeypatch):
    assert unmask.load(LLADA).table_names == ["starter"]
    assert not hub.downloads
    monkeypatch.setattr(starter, "build", lambda *_: pytest.fail("counted again"))
    assert unmask.load(LLADA).generate("Name a city.", length=8).settings["ngram_order"] == 3


def test_a_cache_that_cannot_be_written_still_gives_tables(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("UNMASK_CACHE", str(tmp_path / "file/cache"))
    assert unmask.load(LLADA).table_names == ["starter"]


def test_the_starter_corpus_is_large_enough_and_small_enough(smollm):
    texts = [
        json.loads(line)["text"]
        for line in gzip.decompress(starter.CORPUS.read_bytes()).splitlines()
    ]
    assert sum(map(len, smollm._engine.checkpoint.tokenizer.encode_many(texts))) >= 500_000
    assert starter.CORPUS.stat().st_size <= 2_000_000


def test_push_prints_the_pin_that_loads(hub, cli):
    pin = cli("scorer", "push", VERSION_1, "me/tables").out.strip()
    assert pin == f"me/tables@{COMMIT}"
    assert json.loads(hub.posts["/api/repos/create"])["visibility"] == "private"
    assert_recorded_scores(unmask.load(LLADA, scorer=pin)._engine.tables["tables"])


def test_a_repository_of_pt_files_loads(hub):
    hub.repos["me/old"] = {path.name: path.read_bytes() for path in TABLES.glob("*.pt")}
    assert_recorded_scores(unmask.load(LLADA, scorer="me/old@main")._engine.tables["old"])


def test_a_dataset_is_fetched_only_as_far_as_needed_and_its_revision_recorded(hub, cli, tmp_path):
    hub.repos["datasets/me/texts"] = {
        "README.md": b"About.",
        "data/test.txt": b"never",
        "data/train-0.txt": b"zzzz\nqqqq",
        "data/train-1.txt": b"never",
    }
    source, out = "hf://datasets/me/texts/*train*", tmp_path / "out"
    cli("scorer", "build", source, "--model", LLADA, "--out", out, "--max-tokens", 7)
    (record,) = table_format.read(out).sources
    assert (record["revision"], record["files"]) == (COMMIT, ["data/train-0.txt"])
    assert hub.downloads == [("datasets/me/texts", COMMIT, "data/train-0.txt")]


def test_the_shipped_recipe_builds_from_its_pins(hub, cli, tmp_path):
    import pyarrow.parquet

    ingredients = recipes.read_recipe("expanded").sources
    assert recipes.read_recipe("original").sources == ingredients[:1]
    rows = {"text": ["z" * 80, "short"], "output": ["qq", "qq"], "answer_truncated": [False, True]}
    pyarrow.parquet.write_table(pyarrow.table(rows), tmp_path / "rows")
    for ingredient in ingredients:
        *repo, name = ingredient.location.removeprefix("hf://").split("/", 3)
        files = {name.replace("*train*", "train.parquet"): (tmp_path / "rows").read_bytes()}
        hub.repos["/".join(repo).partition("@")[0]] = files
    cli("scorer", "build", "--recipe", "expanded", "--model", LLADA, "--out", tmp_path / "out")
    records = table_format.read(tmp_path / "out").sources
    assert [record["tokens"] for record in records] == [5, 81, 81, 81]
    assert [record["revision"][:6] for record in records] == [
        "c0ffee",
        "87f091",
        "3fedf5",
        "e92b25",
    ]


def test_a_broken_download_is_named_and_the_next_try_works(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's pause between tries
    hub.repos["me/model"] = {path.name: path.read_bytes() for path in LLADA.iterdir()}
    hub.cut_short = {"model-00002-of-00002.safetensors"}
    with pytest.raises(unmask.UnmaskError, match="Cannot get model-00002-of-00002"):
        unmask.load("me/model", scorer=None)
    hub.cut_short = set()
    pipe = unmask.load("me/model", scorer=None)
    assert pipe.generate("Count from 2 to 7.", length=24).text == "2, 3, 4, 5, 6, 7."
    assert [name for *_, name in hub.downloads].count("model-00001-of-00002.safetensors") == 1


def test_building_needs_no_weights(cli, llada_copy, tmp_path):
    for shard in llada_copy.glob("model*"):
        shard.unlink()
    shutil.copy(TABLES / "corpus.jsonl", tmp_path)
    cli("scorer", "build", tmp_path / "corpus.jsonl", "-m", llada_copy, "--out", tmp_path / "out")
    assert_recorded_scores(read_tables(tmp_path / "out"))
