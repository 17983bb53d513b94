"""GGUF files on stock llama.cpp."""

import json
import random
import shutil
import sys

import numpy as np
import pytest
import torch
from support import LLADA, MASK, PANGU, PROMPTS, TABLES, cases, edit_json, twin, unavailable
from test_reference import holds

import unmask
from decoding.denoiser import Pass, SequenceCache
from unmask.errors import require_extra
from unmask.models.backends.gguf.header import Header
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading import hardware

pytestmark = pytest.mark.slow
TEXTS = ["It's 12,345 é!\n\n\tx = 1  # 蜜蜂 🐝", " Hi,  you ", "\0a"]


def converted(model, out, quant="f32"):
    try:
        require_extra("gguf", "This test")
    except unmask.UnmaskError as error:
        unavailable(str(error))
    from unmask.models.backends.gguf.convert import convert

    convert(Checkpoint(str(model)), out, quant, lambda *_: None)
    return out


@pytest.fixture(scope="module")
def llada_file(tmp_path_factory):
    return converted(LLADA, tmp_path_factory.mktemp("gguf") / "llada.gguf")


@pytest.fixture(scope="module")
def pangu_file(tmp_path_factory):
    return converted(PANGU, tmp_path_factory.mktemp("gguf") / "pangu.gguf")


@pytest.fixture(scope="module")
def llada(llada_file):
    return unmask.load(llada_file, scorer=TABLES)


@pytest.fixture(scope="module")
def blocks(pangu_file):
    return unmask.load(pangu_file)


@pytest.mark.parametrize("case", cases("llada", "bigram", "lattice", "caches"))
def test_llada_cases(llada, case):
    if case["settings"]["cache"] == "dual":
        with pytest.raises(unmask.SettingsError, match="no dual cache; use cache=none or prefix"):
            holds(llada, case)
    else:
        holds(llada, case)


@pytest.mark.parametrize("case", cases("pangu"))
def test_pangu_cases(blocks, case):
    holds(blocks, case)


@pytest.mark.parametrize(("ours", "theirs"), [("llada", "plain"), ("blocks", "pangu")])
def test_the_tokenizer_comes_from_the_file(request, ours, theirs):
    read, original = (request.getfixturevalue(name)._engine for name in (ours, theirs))
    tokenizer = read.checkpoint.tokenizer
    assert read.checkpoint.vocabulary == original.checkpoint.vocabulary
    assert tokenizer.fingerprint == original.checkpoint.tokenizer.fingerprint
    for text in TEXTS:
        assert read.prepare(text, {}).encoded == original.prepare(text, {}).encoded
    typed = " <|mdm_mask|>[unused0]<|eot_id|> "  # each back end has its own spelling of these
    assert tokenizer.control_ids.isdisjoint(tokenizer.encode(typed))
    for text in (*TEXTS, typed):
        assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("preset", ["pangu", "pangu-fast", "autoregressive", "guided"])
def test_unequal_sequences_in_a_batch(blocks, preset):
    settings = {"preset": preset, "length": 21, "block_length": 1 if "auto" in preset else 8}
    expected = unmask.load(PANGU).generate_batch(PROMPTS, **settings)
    rows = blocks.generate_batch(PROMPTS, **settings)
    assert [row.token_ids for row in rows] == [row.token_ids for row in expected]


def test_a_store_grows_and_keeps_what_it_holds(blocks, pangu):
    def logits(pipe):
        store, spans = SequenceCache(), [(0, 200), (200, 260), (260, 270), (270, 900)]
        passes = [Pass(ids[a:b], np.arange(3), a, store, b) for a, b in spans]
        return torch.cat([pipe._engine.model.denoiser([one]) for one in passes])

    ids = np.random.default_rng(0).integers(20, 400, 900)
    torch.testing.assert_close(logits(blocks), logits(pangu), atol=5e-3, rtol=0)


def test_long_prompts_and_blocks(blocks, llada, pangu, plain):
    settings = {"preset": "llada", "length": 600, "block_length": 600, "steps": 1}
    for ours, theirs in ((blocks, pangu), (llada, plain)):
        last = [[*pipe.stream("z" * 1200, **settings)][-1] for pipe in (ours, theirs)]
        found, expected = ([one.confidence for one in frame.predictions] for frame in last)
        np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("model_type", ["Dream", "a2d-qwen3", "llama", "qwen2", "qwen3"])
def test_other_families_equal_the_torch_back_end(tmp_path, model_type):
    twin(tmp_path, model_type)
    pipes = [
        unmask.load(m, scorer=None) for m in (tmp_path, converted(tmp_path, tmp_path / "m.gguf"))
    ]
    for cache in ("none", *pipes[1]._engine.abilities.caches):
        expected, found = (
            [one.confidence for f in p.stream("Hi", length=6, cache=cache) for one in f.predictions]
            for p in pipes
        )
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_relabelled_copy_is_made_once_and_on_request(llada_file, tmp_path, monkeypatch):
    import gguf

    monkeypatch.setenv("UNMASK_CACHE", str(tmp_path))
    pipe = unmask.load(llada_file, scorer=None)
    pipe.generate(PROMPTS[0], preset="fast", length=8)
    assert not any(tmp_path.iterdir())
    expected = pipe.generate(PROMPTS[0], cache="prefix", length=8).token_ids
    (copy,) = tmp_path.iterdir()
    assert gguf.GGUFReader(copy).fields["general.architecture"].contents() == "llama"
    monkeypatch.setattr(Header, "relabel", lambda *_: pytest.fail("copied again"))
    for path in (llada_file, copy):
        again = unmask.load(path, scorer=None).generate(PROMPTS[0], cache="prefix", length=8)
        assert again.token_ids == expected


def test_calls_that_would_abort_or_mislead_are_refused(llada_file, pangu_file, llada):
    from unmask.models.backends.gguf.library import Context, Weights

    cached, stateless = (Context(Weights(path), 64, 8, 1) for path in (pangu_file, llada_file))
    ids, first = np.full(80, 20), np.array([0])
    refusals = [
        (cached, (ids[:9], first), "takes 8 tokens at once"),
        (stateless, (ids[:9], first), "takes 8 tokens at once"),
        (stateless, (ids[:4], first, 4), "keeps no keys and values"),
        (cached, (ids[:4], first, 4), "lacks the tokens before position 4"),
        (cached, (ids, first, 0, True), "context of 64 tokens is full"),
        (cached, (np.array([10**6]), first), "cannot run these tokens: .*token"),
    ]
    for context, arguments, cause in refusals:
        with pytest.raises(unmask.UnmaskError, match=cause):
            context.logits(*arguments)
    assert cached.logits(ids[:20], np.array([3, 19]), causal=True).shape == (2, 544)
    with pytest.raises(unmask.UnmaskError, match="no dual cache"):
        llada._engine.model.denoiser([Pass(ids[:4], first, 2, SequenceCache(), kv_length=10)])
    with pytest.raises(unmask.UnmaskError, match="prompt is too long"):
        llada.generate("z" * 5000)


def rewritten(source, out, **changes):
    """With these metadata values, through the gguf package. None drops a key."""
    import gguf

    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(out, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        value = changes.get(key.rpartition(".")[2], field.contents())
        if value is not None and not key.startswith("GGUF."):
            writer.add_key_value(key, value, *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"block_count": 600}, "llama.cpp aborts on it"),
        ({"tokens": ["a"] * 512}, "llama.cpp aborts on it"),
        ({"feed_forward_length": 96}, "llama.cpp cannot load .*wrong shape"),
        ({"architecture": "mamba"}, "the architecture 'mamba'"),
        ({"model": "none"}, "no usable tokenizer; give one with --tokenizer"),
    ],
)
def test_a_bad_header_is_named(llada_file, tmp_path, changes, cause):
    with pytest.raises(unmask.UnmaskError, match=cause):
        unmask.load(rewritten(llada_file, tmp_path / "bad.gguf", **changes), scorer=None)


@pytest.mark.parametrize("size", [0, 20, 3000, -5000])
def test_a_truncated_file_is_named(llada_file, tmp_path, size):
    (tmp_path / "cut.gguf").write_bytes(llada_file.read_bytes()[:size])
    with pytest.raises(unmask.UnmaskError, match=r"cut\.gguf"):
        unmask.load(tmp_path / "cut.gguf", scorer=None)


def test_a_fuzzed_header_is_read_or_named(llada_file, tmp_path):
    rng, whole, refused = random.Random(0), llada_file.read_bytes()[:20_000], 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[rng.randrange(1000)] = rng.choice([0, 9, 127, 255])
        (tmp_path / "file").write_bytes(damaged)
        try:
            Header(tmp_path / "file")
        except unmask.UnmaskError:
            refused += 1
    assert 0 < refused < 200


def test_a_huge_word_does_not_overflow_the_stack(llada_file, tmp_path):
    path = rewritten(llada_file, tmp_path / "m.gguf", pre="bailingmoe")
    tokenizer = Checkpoint(str(path)).tokenizer
    for text in ("z" * 200_000, " \n" * 100_000, "-" * 200_000):
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_what_the_header_says_is_followed(llada_file, pangu_file, tmp_path, plain):
    bare = rewritten(llada_file, tmp_path / "bare.gguf", model="none", tokens=None)
    pipe = unmask.load(bare, scorer=None, tokenizer=LLADA)
    assert pipe.generate(PROMPTS[2], length=24).text == "2, 3, 4, 5, 6, 7."

    official = rewritten(llada_file, tmp_path / "bos.gguf", add_bos_token=True, mask_token_id=None)
    engine = unmask.load(official, scorer=None)._engine
    assert engine.prepare("Hi", {}).encoded == plain._engine.prepare("Hi", {}).encoded
    assert engine.checkpoint.vocabulary.mask_id == MASK

    parent = rewritten(pangu_file, tmp_path / "parent.gguf", block_attention=None)
    assert Checkpoint(str(parent)).family.kind == "autoregressive"


def test_a_file_on_the_hub(hub, llada_file):
    hub.repos["me/models"] = {"q/llada.gguf": llada_file.read_bytes()}
    pipe = unmask.load("me/models/q/llada.gguf", scorer=None)
    assert pipe._engine.checkpoint.revision.startswith("c0ffee")
    assert "F32 through llama.cpp" in repr(pipe)


@pytest.mark.parametrize("quant", ["f16", "q8_0", "q4_k_m"])
def test_convert_at_a_width_that_k_quants_take(llada_file, cli, tmp_path, quant):
    import gguf

    parent = twin(tmp_path, "Dream", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    cli("convert", tmp_path, "--out", tmp_path / "m.gguf", "--quant", quant)
    stored = {tensor.tensor_type.name for tensor in gguf.GGUFReader(tmp_path / "m.gguf").tensors}
    assert quant.upper().removesuffix("_M") in stored
    assert not any(tmp_path.glob(".*"))
    denoiser = unmask.load(tmp_path / "m.gguf", scorer=None)._engine.model.denoiser
    found, expected = denoiser([Pass(np.array([7]), np.array([0]))]), parent(torch.tensor([[7]]))
    assert torch.cosine_similarity(found, expected.logits[0]) > 0.95


def test_real_smollm_at_q4_answers(smollm, tmp_path):
    pipe = unmask.load(converted(smollm.model_name, tmp_path / "m.gguf", "q4_k_m"), scorer=None)
    assert "Paris" in pipe.generate("What is the capital of France?", length=16).text
    for text in TEXTS:
        assert pipe._engine.prepare(text, {}).encoded == smollm._engine.prepare(text, {}).encoded


def test_without_the_extra_the_install_command_is_given(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    assert "pip install -e '.[gguf]'" in cli("generate", "Hi", "-m", "a.gguf", status=1).err


def test_threads_stay_within_a_containers_quota(monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "_CGROUP", tmp_path)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
    for quota, cores in (("max 100000", 16), ("350000 100000", 3), ("50000 100000", 1)):
        (tmp_path / "cpu.max").write_text(quota)
        assert hardware.usable_cores() == cores


def test_the_server_runs_a_gguf_file(llada_file, tmp_path):
    from gradio_client import Client
    from support import server_process

    path = shutil.copy(llada_file, tmp_path)
    with server_process("-m", "unmask", "serve", "--model", path) as url:
        client = Client(url, verbose=False, analytics_enabled=False)
        result = client.predict(PROMPTS[2], {"length": 24, "cache": "prefix"}, api_name="/answer")
    assert result["text"] == "2, 3, 4, 5, 6, 7."


def test_ngl_is_accepted_and_says_when_it_can_do_nothing(cli, llada_file, monkeypatch):
    from unmask.models.backends.gguf import library

    flags = "generate", PROMPTS[2], "--scorer=none", "--length=8", "-ngl", 99
    assert (
        "gpu_layers has no effect, because this model is not a GGUF" in cli(*flags, "-m", LLADA).err
    )
    monkeypatch.setattr(library, "can_offload", lambda: False)
    said = cli(*flags, "-m", llada_file)
    assert (said.out[:4], "No layer is offloaded" in said.err) == ("2, 3", True)
    asked, load = [], library.c.llama_model_load_from_file
    monkeypatch.setattr(library, "can_offload", lambda: True)
    monkeypatch.setattr(
        library.c,
        "llama_model_load_from_file",
        lambda path, how: asked.append(how.n_gpu_layers) or load(path, how),
    )
    assert cli(*flags, "-m", llada_file).out == said.out
    assert asked[-1] == 99


def test_a_tokenizer_that_llama_cpp_cannot_follow_still_gives_its_own_tokens(llada_copy, tmp_path):
    file = llada_copy / "tokenizer.json"
    old = json.loads(file.read_text())["pre_tokenizer"]
    at_each_e = {
        "type": "Split",
        "pattern": {"String": "e"},
        "behavior": "Isolated",
        "invert": False,
    }
    edit_json(file, pre_tokenizer={"type": "Sequence", "pretokenizers": [at_each_e, old]})
    models = llada_copy, converted(llada_copy, tmp_path / "m.gguf"), LLADA
    own, stored, usual = (
        unmask.load(one, scorer=None).tokenizer.encode("The green tree <|eot_id|>")
        for one in models
    )
    assert stored == own != usual
