"""The API, through real clients."""

import html
import json
import re
import subprocess
import sys

import gradio as gr
import httpx
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from gradio_client.utils import apply_diff
from support import LLADA, PROMPTS, ROOT, cases, free_port

from unmask.engine.plain_frames import plain_frames
from unmask.settings.presets import PRESETS
from unmask.settings.schema import Settings
from unmask.web.api import gradio_faults

SHORT = {"length": 16, "steps": 4, "seed": 1}
ORIGINAL_PARAMETERS = {
    "question": "What do you know about Amsterdam?",
    "system_prompt": "You are a helpful assistant.",
    "max_new_tokens": 64,
    "num_steps": 64,
    "block_length": 64,
    "temperature": 1.0,
    "top_k": 16,
    "pause_per_step": 0,
    "trajectory_color_mode": "Prediction iteration",
    "remasking_strategy": "Bigram Viterbi",
    "revisable_tokens": False,
    "ar_check_interval": 4,
    "delay_eos_eot": True,
    "early_stopping": True,
    "bigram_model_path": "bigram.pt",
    "bigram_scoring_method": "PMI bigram",
    "pmi_min_count": 1,
    "pmi_clip": 2.0,
    "generation_seed": -1,
    "measure_decoding": False,
    "bigram_eos_delay_penalty": 10,
    "bigram_remasking_confidence": "Diffusion probability",
    "repetition_penalty_strength": 1.0,
    "adaptive_parallel_decoding": False,
    "sequence_sampling": False,
    "count_all_candidate_bigrams": False,
    "bigram_weight": 1.0,
    "repetition_risk_penalty": False,
    "decay_repetition_penalty": False,
    "apd_aggressiveness": 0,
    "ngram_guidance": "Original bigram",
}


@pytest.fixture(scope="module")
def client(served):
    return Client(served, verbose=False, analytics_enabled=False)


def test_decode_streams_frames_and_ends_in_the_result(client, guided):
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": PROMPTS[1]}]
    settings = {"preset": "revise", **SHORT}
    frames, expected = (
        [*client.submit(chat, settings, api_name="/decode")],
        guided.generate(chat, **settings),
    )
    assert [frame["done"] for frame in frames] == [False] * (expected.forwards - 1) + [True]
    assert None in frames[0]["pieces"]
    for result in (frames[-1], client.predict(chat, settings, api_name="/answer")):
        assert result["seconds"] > 0
        for name in ("text", "token_ids", "forwards", "finish_reason", "settings"):
            assert result[name] == getattr(expected, name)


@pytest.mark.parametrize("seed", range(4))
def test_every_streamed_frame_arrives_as_it_was_sent(client, guided, seed):
    """Hot draws make the lists of candidates grow and shrink, which Gradio's diffs get wrong."""
    settings = {"length": 16, "steps": 4, "choice": "independent", "temperature": 3, "seed": seed}
    settings["early_stop"] = False  # so that the last frame's token_ids, the result's, are whole
    sent = plain_frames(guided._engine, guided._engine.prepare(PROMPTS[1], settings))
    job = client.submit(PROMPTS[1], settings, api_name="/decode")
    job.result(timeout=60)
    for arrived, frame in zip(job.outputs(), sent, strict=True):
        for name in frame.keys() - {"result", "guidance_seconds"}:
            assert arrived[name] == frame[name], name


def test_describe(client):
    described = client.predict(api_name="/describe")
    assert described["model"]["name"] == str(LLADA)
    assert described["tables"]["tables"]["order"] == 3
    assert described["presets"].keys() == {name for name in PRESETS if PRESETS[name].general}
    assert described["settings_schema"]["properties"].keys() == {*Settings.model_fields, "preset"}


def test_only_the_documented_endpoints_are_listed(client):
    listed = client.view_api(print_info=False, return_format="dict")["named_endpoints"]
    assert listed.keys() == {
        *re.findall(r"^\| `(/\w+)` \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    }
    parameters = listed["/generate"]["parameters"]
    defaults = [(one["parameter_name"], one["parameter_default"]) for one in parameters]
    assert defaults == [*ORIGINAL_PARAMETERS.items()]
    assert "Expanded bigram + trigram" in parameters[-1]["type"]["enum"]


@pytest.mark.parametrize(
    ("prompt", "settings", "cause"),
    [
        (5, {}, "prompt must be text"),
        (None, {}, "prompt must be text"),
        ([["user", "Hi"]], {}, "Message 1"),
        ("Hi", "fast", "settings must be an object"),
        ("Hi", {"steps": "4"}, "steps"),
        ("Hi", {"preset": ["fast"]}, "preset"),
        ("Hi", {"length": 1025}, "length may be at most 1,024"),
        ("Hi", {"steps": 1025}, "steps may be at most 1,024"),
        ("Hi", {"top_k": 101, "length": 4}, "top_k may be at most 100"),
        ("z" * 4500, {}, "exceed the model's context of 4,096"),
        ("Hi", {"min_tokens": 2000}, "min_tokens may be at most 1,024"),
        pytest.param("z" * 10**6, {}, "1,000,000 characters", id="1 MB"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_request_is_refused_by_name(client, prompt, settings, cause):
    with pytest.raises(AppError, match=cause):
        client.predict(prompt, settings, api_name="/decode")


def test_editing_equals_the_library(client, guided):
    text, seeded = "The old cat cat sleeps on the moon.", {"seed": 1}
    versions = client.predict(text, 4, 7, 3, seeded, api_name="/rewrite")
    assert (
        [v["text"] for v in versions]
        == [r.text for r in guided.rewrite(text, 4, 7, n=3, **seeded)]
        != []
    )
    doubts = client.predict(text, api_name="/proofread")
    assert (
        [(d["start"], d["replacements"]) for d in doubts]
        == [(s.start, s.replacements) for s in guided.proofread(text)]
        != []
    )
    steered = SHORT | {"pins": {"2": " owl"}, "ban": ["the"]}
    found = client.predict(PROMPTS[1], steered, api_name="/answer")
    assert found["text"] == guided.generate(PROMPTS[1], **steered).text


def test_a_branch_needs_only_the_trace_and_can_be_branched_again(client, guided):
    trace, run = (
        client.predict(PROMPTS[1], SHORT, api_name="/trace"),
        guided.trace(PROMPTS[1], **SHORT),
    )
    assert trace["runs"][0]["result"]["text"] == run.result.text
    for step, pins, reopen in ((1, {2: " owl"}, []), (2, {}, [0])):
        trace = client.predict(
            trace, step, {str(k): v for k, v in pins.items()}, reopen, api_name="/branch"
        )
        run = guided.branch(run, step=step, pins=pins, reopen=reopen)
        assert trace["runs"][0]["result"]["text"] == run.result.text
    trace["runs"][0]["settings"]["steps"] = 10**6
    with pytest.raises(AppError, match="steps may be at most"):
        client.predict(trace, 1, api_name="/branch")


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("/rewrite", ["The cat.", 4, 99], "outside|within|at most|beyond"),
        ("/rewrite", ["The cat.", 4, 7, 17], "n may be at most 16"),
        ("/rewrite", ["The cat.", 4, 7, 2, {"steps": 9999}], "steps may be at most"),
        ("/rewrite", [5, 0, 1], "must be a string"),
        ("/proofread", ["word " * 10**5], "500,000 characters"),
        ("/branch", [{"runs": []}, 1], "not an unmask trace"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_edit_is_refused_by_name(client, name, arguments, cause):
    with pytest.raises(AppError, match=cause):
        client.predict(*arguments, api_name=name)


def answer_in(page):
    return html.unescape(re.search(r"<textarea[^>]*>(.*)</textarea>", page, re.DOTALL)[1])


@pytest.mark.parametrize("case", cases("bigram", "lattice"))
def test_the_original_endpoint_gives_the_originals_answers(client, guided, case):
    s = case["settings"]
    strategy = "Bigram Viterbi" if s["choice"] == "viterbi" else "Confidence-guided"
    _, page = client.predict(
        question=case["prompt"],
        system_prompt="",
        max_new_tokens=s["length"],
        num_steps=s["steps"],
        block_length=s["block_length"],
        temperature=s["temperature"],
        top_k=s["top_k"],
        remasking_strategy=strategy
        if s["repetition"] == "off"
        else "PMI Viterbi + Repetition Penalty",
        delay_eos_eot=bool(s["ending_delay"]),
        bigram_eos_delay_penalty=s["ending_delay"] or 1,
        early_stopping=False,
        bigram_scoring_method="PMI bigram" if s["pair_score"] == "pmi" else "Conditional bigram",
        bigram_remasking_confidence="Viterbi path margin"
        if s["order"] == "path_margin"
        else "Diffusion probability",
        repetition_penalty_strength=s["repetition_strength"],
        adaptive_parallel_decoding=s["commit"] == "apd",
        apd_aggressiveness=s["apd_aggressiveness"],
        count_all_candidate_bigrams=s["repetition"] == "candidates",
        repetition_risk_penalty=s["repetition"] == "risk",
        bigram_weight=s["ngram_weight"],
        ngram_guidance="Expanded bigram" + " + trigram" * (s["ngram_order"] == 3),
        api_name="/generate",
        **{"decay_repetition_penalty": True} if s["repetition_fade"] else {},
    )
    checkpoint = guided._engine.checkpoint
    recorded = case["token_ids"][: checkpoint.vocabulary.first_ending(case["token_ids"])]
    assert answer_in(page) == checkpoint.tokenizer.decode(recorded)


def test_the_original_endpoints_status(client):
    asked = {"question": PROMPTS[2], "system_prompt": "", "max_new_tokens": 24, "num_steps": 8}
    asked |= {"bigram_model_path": "/absent/bigram.pt", "measure_decoding": True}
    first, *_, (status, page) = client.submit(**asked, api_name="/generate")
    assert first[0].startswith("Denoising step 1/8 · ")
    assert "masked at iteration" in first[1]
    assert "masked at iteration" not in page
    assert "bigram_model_path is ignored" in status
    assert "the original tables are not loaded" in status
    assert "No effect" not in status
    assert (
        "choice=viterbi: temperature"
        in client.predict(**asked, temperature=0.5, api_name="/generate")[0]
    )
    assert json.loads(status.partition("Decoding metrics: ")[2])["selector_calls"] <= 8
    with pytest.raises(AppError, match="remasking_strategy"):
        client.predict(remasking_strategy="Other", api_name="/generate")


@pytest.mark.parametrize(("language", "program"), [("python", sys.executable), ("sh", "sh")])
def test_the_examples_in_the_docs(served, guided, language, program):
    examples = re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL
    )
    assert language == "sh" or examples[0].startswith("from openai import")
    for code in examples:
        code = code.replace("http://127.0.0.1:7860", served)
        printed = subprocess.check_output([program, "-c", code], text=True, timeout=60)
        if f"{served}/infill" in code:
            fill = guided.infill("The old[MASK*0-8] the moon.").holes[0]["text"]
            assert json.loads(printed)["content"] == fill
        else:
            assert guided.generate(PROMPTS[0], **SHORT).text in printed


def test_gradio_still_needs_our_mending_of_its_diffs():
    """Once this fails, `mend_stream_diffs` can go."""
    old, new = [[1, 2], [3, 4]], [[1], [3]]
    assert apply_diff(old, gradio_faults._gradios_diff(old, new)) == [[1], [4]]


def test_gradio_still_answers_a_wrong_key_with_a_bare_500():
    """Once this fails, `refuse_wrong_keys` can go."""
    with gr.Blocks(analytics_enabled=False) as plain:
        gr.api(_echo, api_name="echo")
    url = plain.launch(server_port=free_port(), prevent_thread_lock=True, quiet=True)[1]
    try:
        statuses = [
            httpx.post(f"{url}gradio_api/call/v2/echo", json={key: "a"}).status_code
            for key in ("text", "txt")
        ]
    finally:
        plain.close()
    assert statuses == [200, 500]


def _echo(text: str) -> str:
    return text


def test_gradio_computes_no_statistics_of_requests(client, served):
    client.predict(api_name="/describe")
    client.predict(api_name="/describe")
    assert httpx.get(f"{served}/monitoring/summary").json() == {"functions": {}}


@pytest.mark.parametrize(("body", "named"), [({"promt": "Hi"}, "promt"), ({}, "prompt")])
def test_a_wrong_key_in_a_plain_call_is_named(served, body, named):
    reply = httpx.post(f"{served}/gradio_api/call/v2/answer", json=body)
    assert reply.status_code == 422
    assert named in reply.json()["detail"]


def test_auth_keeps_strangers_out(guided):
    from support import free_port

    from unmask.web.app import launch

    app = launch(guided._engine, port=free_port(), auth=("me", "secret"))
    try:
        assert (app.server_name, app.analytics_enabled) == ("127.0.0.1", False)
        with pytest.raises(ValueError, match="credentials"):
            Client(app.local_url, verbose=False, analytics_enabled=False)
        known = Client(app.local_url, auth=("me", "secret"), analytics_enabled=False)
        assert known.predict(PROMPTS[0], SHORT, api_name="/answer")["text"]
    finally:
        app.close()


def test_running_out_of_memory_leaves_the_server_usable(client, forwards):
    import torch

    forwards.fault = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
    with pytest.raises(AppError, match="Out of memory; try a shorter prompt"):
        client.predict(PROMPTS[0], SHORT, api_name="/answer")
    forwards.fault = None
    assert client.predict(PROMPTS[0], SHORT, api_name="/answer")["text"]


@pytest.mark.slow
def test_leaving_in_the_middle_of_a_run_is_no_crash():
    """As on Ctrl-C: the server's threads are daemons, and torch aborts if one is cut off."""
    script = f"""
import dataclasses, threading, torch, unmask
from unmask.web.worker import Worker

engine, begun = unmask.load({str(LLADA)!r}, None, "cpu")._engine, threading.Event()
model, square = engine.model, torch.ones(200, 200)

def busy(passes):
    begun.set()
    for _ in range(500):
        square @ square
    return model.denoiser(passes)

engine.model = dataclasses.replace(model, denoiser=busy)
request = engine.prepare("Hi", dict(length=1024, steps=1024, early_stop=False))
threading.Thread(target=list, args=[Worker(engine).frames([request])], daemon=True).start()
begun.wait()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
