"""Tables carried to another tokenizer, against counting in plain Python."""

import hashlib
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LLADA, PANGU, ROOT, TABLES, read_lines

import unmask
from scorers import carry_over, table_format
from scorers.counts import Column, Counts, TokenBytes
from scorers.tables import Tables
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading import files
from unmask.table_sources import pinned, vocabularies
from unmask.table_sources.sources import load_tables

TEXTS = ["The old fox runs to the café.", "The old owl sees the moon.", "Name a city: Paris."] * 2


def ngrams(documents, size):
    return Counter(tuple(d[i : i + size]) for d in documents for i in range(len(d) - size + 1))


def as_counter(column, size, vocab_size):
    tokens = np.transpose(np.unravel_index(column.keys, [vocab_size] * size)).tolist()
    return Counter(dict(zip(map(tuple, tokens), column.counts.tolist(), strict=True)))


def as_column(counter, vocab_size):
    items = sorted(counter.items())
    keys = [np.ravel_multi_index(ngram, [vocab_size] * len(ngram)) for ngram, _ in items]
    return Column(np.array(keys, np.int64), np.array([n for _, n in items], np.float32))


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), at_once=st.sampled_from([1, 20, 10**6]))
def test_carrying_equals_counting_the_translated_text(tmp_path_factory, seed, at_once):
    rng, old, new = np.random.default_rng(seed), 7, 5
    documents, new_ids = rng.integers(old, size=(4, 30)).tolist(), rng.integers(-1, new, old)
    pairs, triples = ngrams(documents, 2), ngrams(documents, 3)
    contexts = Counter(triple[:2] for triple in triples.elements())
    columns = (as_column(one, old) for one in (pairs, contexts, triples))
    counts = Counts(old, "", np.bincount(np.ravel(documents), minlength=old), *columns)
    done = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(carry_over, "_AT_ONCE", at_once)
        carried = carry_over.carry(counts, new_ids, new, tmp_path_factory.mktemp("c"), done.append)

    Tables(carried)  # checks the order of the keys
    translated = new_ids[documents].tolist()
    kept = {
        size: Counter({k: n for k, n in ngrams(translated, size).items() if -1 not in k})
        for size in (1, 2, 3)
    }
    assert carried.unigrams.tolist() == [kept[1][i,] for i in range(new)]
    assert as_counter(carried.pairs, 2, new) == kept[2]
    assert as_counter(carried.triples, 3, new) == kept[3]
    assert as_counter(carried.contexts, 2, new) == Counter(t[:2] for t in kept[3].elements())
    assert carry_over.kept_share(counts.triples, 3, new_ids) == kept[3].total() / triples.total()
    assert sum(done) == len(pairs) + len(triples)


@pytest.fixture
def built(cli, tmp_path):
    def build(model):
        (tmp_path / "corpus.txt").write_text("\n".join(TEXTS), encoding="utf-8")
        out = tmp_path / f"{model.name}.safetensors"
        asked = tmp_path / "corpus.txt", "-m", model, "--out", out, "--keep-duplicates"
        cli("scorer", "build", *asked)
        return out

    return build


def spelled_pairs(counts, checkpoint):
    def spelled(i):
        return "END" if i in checkpoint.vocabulary.ending_ids else checkpoint.tokenizer.spelling(i)

    pairs = as_counter(counts.pairs, 2, counts.vocab_size).elements()
    return Counter(tuple(map(spelled, pair)) for pair in pairs)


@pytest.mark.parametrize(("source", "target"), [(LLADA, PANGU), (PANGU, LLADA)])
def test_byte_level_and_sentencepiece_tables_carry_both_ways(cli, built, tmp_path, source, target):
    table, out = built(source), tmp_path / "out"
    said = cli("scorer", "convert", table, "--model", target, "--out", out).err
    before, after, model = table_format.read(table), table_format.read(out), Checkpoint(str(target))
    known = {"END", *map(model.tokenizer.spelling, model.tokenizer.tokens)}
    pairs = spelled_pairs(before, Checkpoint(str(source)))
    expected = Counter({pair: n for pair, n in pairs.items() if known >= {*pair}})
    assert spelled_pairs(after, model) == expected
    assert expected[b".", "END"] == len(TEXTS)
    assert f"{expected.total() / pairs.total():.0%} of the pair counts" in said
    # The full stop that text is encoded with, and not SentencePiece's <0x2E>.
    assert after.unigrams[model.tokenizer.encode("moon.")[-1]] == len(TEXTS)
    assert load_tables(out, model)[1] == []
    assert sorted(path.name for path in tmp_path.glob(".*")) == []


def test_loading_carries_once_and_again_when_the_table_changes(built, monkeypatch):
    table, calls, carry = built(LLADA), [], carry_over.carry
    monkeypatch.setattr(carry_over, "carry", lambda *a: calls.append(1) or carry(*a))
    monkeypatch.setenv("UNMASK_CACHE", str(table.parent / "cache"))
    for _ in range(2):
        pipe = unmask.load(PANGU, scorer=table)
        assert any("of the triple counts were kept" in notice for notice in pipe.notices)
    assert pipe.generate("Name a city.", preset="guided", length=8).settings["ngram_order"] == 3
    assert len(calls) == 1
    counts = table_format.read(table)
    table_format.write(replace(counts, unigrams=counts.unigrams + 1), table)
    load_tables(table, Checkpoint(str(PANGU)))
    assert len(calls) == 2


def test_pinned_tables_fetch_their_tokenizer_and_no_weights(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("UNMASK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pinned, "LLADA_FINGERPRINT", Checkpoint(str(LLADA)).tokenizer.fingerprint)
    hub.repos[files.LLADA] = {path.name: path.read_bytes() for path in LLADA.iterdir()}
    pins = []
    for pin, name in zip(pinned.PINNED["expanded"], ["bigram.pt", "trigram.pt"], strict=True):
        content = hub.repos.setdefault(pin.repo, {})[pin.filename] = (TABLES / name).read_bytes()
        pins.append(pin._replace(sha256=hashlib.sha256(content).hexdigest()))
    monkeypatch.setitem(pinned.PINNED, "expanded", pins)
    model = Checkpoint(str(PANGU))
    tables, notices = load_tables("expanded", model)
    assert "carried over" in notices[0]
    assert not [name for *_, name in hub.downloads if name.endswith(".safetensors")]
    documents = [row["ids"] for row in read_lines(TABLES / "corpus.jsonl")]
    pair = tuple(Checkpoint(str(LLADA)).tokenizer.encode(" the moon"))
    asked = np.array(model.tokenizer.encode("see the moon")[-2:])[:, None]
    assert tables["expanded"].pair_counts(asked).item() == ngrams(documents, 2)[pair] > 0


def test_a_version_1_file_is_carried_once_its_model_is_named(cli, tmp_path):
    old = ROOT / "tests/formats/tables-v1.safetensors"
    asked = "scorer", "convert", old, "--model", PANGU, "--out", tmp_path / "out"
    assert "--source-model" in cli(*asked, status=1).err
    assert "not counted with" in cli(*asked, "--source-model", PANGU, status=1).err
    cli(*asked, "--source-model", LLADA)
    assert json.loads(cli("scorer", "info", tmp_path / "out", "--json").out)["records_vocabulary"]


def test_a_poor_match_is_refused_with_its_figures(built):
    table, model = built(LLADA), Checkpoint(str(PANGU))
    counts = table_format.read(table)
    spellings, used = counts.token_bytes.spellings(), counts.unigrams > 0
    for unknown, figure in [(used, r": 0% of their pair"), (~used, r"know [1-4]?\d% of the model")]:
        changed = [b"?!" + one if odd else one for one, odd in zip(spellings, unknown, strict=True)]
        table_format.write(replace(counts, token_bytes=TokenBytes.of(changed, [])), table)
        with pytest.raises(unmask.UnmaskError, match=figure):
            load_tables(table, model)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda counts: {"token_bytes": TokenBytes.of([b"a"], [])},
        lambda counts: {"token_bytes": replace(counts.token_bytes, ending_ids=(-1,))},
        lambda counts: {"contexts": Column(*(array[1:] for array in counts.contexts))},
    ],
)
def test_a_damaged_table_is_not_carried(built, spoil):
    counts = table_format.read(table := built(LLADA))
    table_format.write(replace(counts, **spoil(counts)), table)
    with pytest.raises(unmask.UnmaskError, match="is damaged"):
        load_tables(table, Checkpoint(str(PANGU)))


def test_real_vocabularies_match_where_their_texts_do(smollm, modernbert):
    old, new = smollm._engine.checkpoint, modernbert._engine.checkpoint
    spelled = vocabularies.token_bytes_of(old), vocabularies.token_bytes_of(new)
    new_ids = vocabularies.matching_ids(spelled[0], old.dimensions.vocab_size, spelled[1], new)
    text = "The old fox runs.\nIt was never seen again, they said."
    assert new_ids[old.tokenizer.encode(text)].tolist() == new.tokenizer.encode(text)
    assert (new_ids[[*old.tokenizer.control_ids]] == carry_over.NO_MATCH).all()
    assert vocabularies.covered_share(new_ids, new) > 0.9
