"""Counting corpora."""

import csv
import errno
import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EOS, LLADA, PROMPTS, ROOT, TABLES, cases, read_lines
from test_reference import assert_recorded_scores, holds

import unmask
from scorers import builder, table_format, tally
from scorers.corpora import Corpus
from scorers.counts import Smoothing

TEXTS = ["The old fox runs, far; away.", 'A "café" by the river.', "Count 1, 2, 3."]


def grams(path, order):
    counts = table_format.read(path)
    size = counts.vocab_size
    if order == 1:
        return {(i,): n for i, n in enumerate(counts.unigrams.tolist()) if n}
    keys, values = {2: counts.pairs, 3: counts.triples, "context": counts.contexts}[order]
    powers = [size**2, size, 1][order != 3 :]
    return {
        tuple(key // power % size for power in powers): n
        for key, n in zip(keys.tolist(), values.tolist(), strict=True)
    }


def counted(documents, order):
    return Counter(tuple(d[i : i + order]) for d in documents for i in range(len(d) - order + 1))


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def build_ids(source, out, **options):
    encoding = builder.Encoding(lambda texts: [], 6, "any", None)
    builder.build([Corpus("ids", [source.name], lambda _: source)], encoding, out, **options)


@pytest.fixture
def build(cli, tmp_path):
    def run(*arguments, out="out", status=0):
        path = tmp_path / out
        said = cli("scorer", "build", *arguments, "--model", LLADA, "--out", path, status=status)
        return said.err if status else path

    return run


@pytest.fixture
def written(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@settings(max_examples=25)
@given(
    documents=st.lists(st.lists(st.integers(0, 5), max_size=12), max_size=10).filter(any),
    chunk_tokens=st.integers(1, 40),
    least=st.integers(1, 3),
)
def test_counts_equal_a_counter(tmp_path_factory, documents, chunk_tokens, least):
    folder = tmp_path_factory.mktemp("counts")
    source, out = folder / "ids.jsonl", folder / "out"
    source.write_text(jsonl({"ids": ids} for ids in documents))
    with patch.multiple(tally, _STRIDE=2, _STRIDES_AT_ONCE=2):  # merged in many ranges
        build_ids(source, out, least_triple_count=least, chunk_tokens=chunk_tokens)
    triples = counted(documents, 3)
    kept = {gram: n for gram, n in triples.items() if n >= least}
    contexts = Counter(gram[:2] for gram in triples.elements())
    assert [grams(out, 1), grams(out, 2)] == [counted(documents, 1), counted(documents, 2)]
    assert grams(out, 3) == kept
    assert grams(out, "context") == {gram[:2]: contexts[gram[:2]] for gram in kept}
    build_ids(source, folder / "again", least_triple_count=least)
    assert out.read_bytes() == (folder / "again").read_bytes()


def test_built_tables_reproduce_the_recorded_cases(build):
    pipe = unmask.load(LLADA, scorer=build(TABLES / "corpus.jsonl"), device="cpu")
    assert_recorded_scores(pipe._engine.tables["out"])
    for case in cases("bigram", "lattice"):
        holds(pipe, *case.values)


def test_toy_chat_tables_make_one_forward_grammatical(build):
    tables = build(TABLES / "toy-chat.jsonl", "--keep-duplicates")
    pipe = unmask.load(LLADA, scorer=tables, device="cpu")
    corpus = [re.findall(r"\w+|\S", row["text"]) for row in read_lines(TABLES / "toy-chat.jsonl")]
    prompts = [PROMPTS[0], *(f"Tell me about the {one}." for one in ("cat", "dog", "fox", "owl"))]

    def grammatical(choice):
        results = pipe.generate_batch(prompts, length=24, steps=1, choice=choice)
        answers = [re.findall(r"\w+|\S", result.text) for result in results]
        return [counted([words], 3).keys() <= counted(corpus, 3).keys() for words in answers]

    assert all(grammatical("viterbi"))
    assert sum(grammatical("independent")) <= 1


def _csv(delimiter=",", header=("id", "text")):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(
        [header, *enumerate(TEXTS)]
    )
    return text.getvalue()


def _parquet():
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"Text": [*TEXTS, None]}), buffer)
    return buffer.getvalue()


CLEAN = {"txt": "\n".join(TEXTS) + "\n", "jsonl": jsonl({"text": t} for t in TEXTS), "csv": _csv()}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf16": lambda text: text.encode("utf-16"),
    "utf16-unmarked": lambda text: text.encode("utf-16-be"),
    "blank-lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no-last-newline": str.rstrip,
    "gzip": lambda text: gzip.compress(text.encode()),
}
VARIANTS = {f"{how}.{kind}": save(CLEAN[kind]) for how, save in SAVED.items() for kind in CLEAN} | {
    "semicolons.csv": _csv(";"),
    "spaced.csv": re.sub(r"(?m)^(\w+),", r"\1, ", _csv()),
    "tabs.tsv": _csv("\t"),
    "unicode-text.txt": _csv("\t").encode("utf-16"),
    "title.CSV": "My corpus,\n,\n" + _csv(header=("ID", " Text ")),
    "content.jsonl": jsonl({"Content": text} for text in TEXTS),
    "twice.txt": CLEAN["txt"] * 2,
    "table.parquet": _parquet(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(build, written, plain, name):
    documents = [[*plain._engine.checkpoint.tokenizer.encode(text), EOS] for text in TEXTS]
    assert grams(build(written(name, VARIANTS[name])), 2) == counted(documents, 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "a.jsonl, line 2"),
        ("a.jsonl", '{"body": "a"}\n', "line 1: no column named text or content or ids"),
        ("a.jsonl", '\n{"ids": [1, 512]}\n', "line 2: an id lies outside"),
        ("a.jsonl", '{"text": 5}\n', "line 1: text is neither"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "a.csv, line 2: a quote"),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "a.csv, line 3"),
        ("a.csv", "id,body\n1,a\n", "no header with a column named text"),
        ("a.csv", "id,body\n1,a\n", "(it begins 'id,body')"),
        ("a.txt", b"one\n" * 300_000 + b"caf\xe9", "line 300001: the text is not UTF-8"),
        ("a.txt.gz", gzip.compress(b"one two" * 99, mtime=0)[:-12], "damaged or cut short"),
        ("a.parquet", "no", "not Parquet"),
        ("a.txt", "\n", "holds no text"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_source_is_named(build, written, tmp_path, name, content, cause):
    assert cause in build(written(name, content), status=1)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_folders_budgets_truncation_and_the_manifest(build, written, cli):
    written("corpus/.hidden.txt", "never")
    written("corpus/a.jsonl", jsonl([{"text": "zz", "answer_truncated": True}, {"text": "zq"}]))
    folder = written("corpus/b.txt", "zzzzzzzz\nnever").parent
    out = build(folder, "--max-tokens", 8)
    facts = json.loads(cli("scorer", "info", out, "--json").out)
    (source,) = facts["manifest"]["sources"]
    assert (source["files"], source["documents"], facts["tokens"]) == (["a.jsonl", "b.txt"], 3, 8)
    assert grams(out, 1)[EOS,] == 1


def test_a_recipe(build, written):
    written("a.csv", _csv(header=("id", "output")))
    recipe = 'min_trigram_count = 1\n[[sources]]\nlocation = "a.csv"\ncolumn = "output"\n'
    cooked = build("--recipe", written("mine.toml", recipe))
    direct = build(written("a.txt", CLEAN["txt"]), "--min-trigram-count", 1, out="direct")
    assert grams(cooked, 3) == grams(direct, 3) != {}
    misspelt = written("bad.toml", recipe.replace("column", "colum"))
    assert "sources 1 colum: not one of location, column" in build("--recipe", misspelt, status=1)


def test_a_recipes_model_counts_from_its_folder(cli, written, tmp_path):
    written("a.txt", CLEAN["txt"])
    (tmp_path / "beside").symlink_to(LLADA)
    recipe = written("mine.toml", 'model = "beside"\n[[sources]]\nlocation = "a.txt"\n')
    assert "Wrote" in cli("scorer", "build", "--recipe", recipe, "--out", tmp_path / "out").err


def test_a_corpus_or_weights_are_never_overwritten(build, written):
    weights = next(LLADA.glob("*.safetensors")).read_bytes()
    for name, content in {"other.jsonl": b"{}", "model.safetensors": weights}.items():
        kept = written(name, content)
        assert "is not a table" in build(written("a.txt", "one two"), out=name, status=1)
        assert kept.read_bytes() == content


def test_merging_prunes_last_and_refuses_pruned_parts(build, written, cli, tmp_path):
    lines = (TABLES / "corpus.jsonl").read_text().splitlines(keepends=True)
    parts = [
        build(written("a.jsonl", "".join(lines[i::2])), "--min-trigram-count", 1, out=f"part{i}")
        for i in (0, 1)
    ]
    whole, merged = build(TABLES / "corpus.jsonl"), tmp_path / "merged"
    cli("scorer", "merge", *parts, "--out", merged)
    for order in (1, 2, 3, "context"):
        assert grams(merged, order) == grams(whole, order)
    assert "twice" in cli("scorer", "merge", *parts, parts[0], "--out", merged, status=1).err
    assert "is pruned" in cli("scorer", "merge", parts[0], whole, "--out", merged, status=1).err


def test_merging_names_a_part_with_other_smoothing(build, written, cli, tmp_path):
    first = build(written("a.txt", "\n".join(TEXTS)), "--min-trigram-count", 1)
    same, other, merged = tmp_path / "same", tmp_path / "other", tmp_path / "merged"
    table_format.write(table_format.read(first), same)
    table_format.write(replace(table_format.read(first), smoothing=Smoothing(alpha=3.0)), other)
    said = cli("scorer", "merge", first, same, other, "--out", merged).err
    assert re.findall("constants of (.*) differ", said) == [str(other)]
    assert table_format.read(merged).smoothing == Smoothing()


@pytest.mark.parametrize(
    ("name", "content", "flag", "has_effect"),
    [
        ("a.txt", "one\ntwo\n", "--column=body", False),
        ("a.txt", "body\tyear\none\t1\n", "--column=body", True),
        ("a.txt", "[5, 6]\n", "--column=ids", True),
        ("a.txt", "one\ntwo\n", "--whole-files", True),
        ("a.csv", "text\none\ntwo\n", "--whole-files", False),
        ("a.jsonl", '{"text": "one"}\n', "--whole-files", False),
    ],
)
def test_a_flag_that_does_not_suit_a_file_is_named_once(
    cli, written, tmp_path, name, content, flag, has_effect
):
    source = written(name, content)
    said = cli("scorer", "build", source, flag, "--model", LLADA, "--out", tmp_path / "out").err
    assert said.count(f"{flag.split('=')[0]} has no effect on {name}") == (not has_effect)


_KILLED = """
import os, signal, sys
from pathlib import Path
from scorers import builder, corpora
source, out = map(Path, sys.argv[1:])
builder.build(
    [corpora.Corpus("ids", [source.name], lambda _: source)],
    builder.Encoding(lambda texts: [], 6, "any", None),
    out,
    progress=lambda share, tokens: tokens > 250 and os.kill(os.getpid(), signal.SIGKILL),
    chunk_tokens=100,
)
"""


def test_a_killed_build_goes_on(written, tmp_path):
    source = written("a.jsonl", jsonl({"ids": [i % 6, i % 5, i % 4, i % 3]} for i in range(100)))
    out, seen = written("out", "older"), []
    killed = subprocess.run([sys.executable, "-c", _KILLED, source, out], cwd=ROOT)
    assert (killed.returncode, out.read_text()) == (-signal.SIGKILL, "older")
    build_ids(source, out, chunk_tokens=100, progress=lambda share, tokens: seen.append(tokens))
    assert seen == [300, 400]
    build_ids(source, tmp_path / "whole")
    assert out.read_bytes() == (tmp_path / "whole").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"a.jsonl", "out", "whole"}


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 1, "out: No space left"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_a_failed_write_harms_nothing(build, written, monkeypatch, tmp_path, fault, status, cause):
    source, out, sync = written("a.txt", CLEAN["txt"]), written("out", "older"), os.fsync

    def failing(descriptor):
        if any(tmp_path.glob(".out.*")):
            raise fault
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        assert cause in build(source, status=status)
    assert out.read_text() == "older"
    assert not any(tmp_path.glob(".out.*"))
    assert grams(build(source), 1)[EOS,] == 3
