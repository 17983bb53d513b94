"""A request's answer does not depend on other requests, before it or beside it."""

import json
import multiprocessing
import random
import threading

import pytest
from support import EOS, LLADA, PROMPTS, TABLES

import unmask
from unmask.constraints import patterns, schemas
from unmask.constraints.shared_cache import SharedCache

# A backtracking matcher needs far too long to find that this pattern does not match the long note.
NOTE = {"anyOf": [{"pattern": r"^(\w+\s*){1,12}$"}, {"maxLength": 200}], "type": "string"}
LIST = {"items": {"type": "integer"}, "uniqueItems": True}
SCHEMA = {"properties": {"note": NOTE, "ids": LIST}, "required": ["note", "ids"]}
WORDY = "The extraordinarily beautiful mountains surrounding Switzerland attract thousands!"
LONG = {"note": WORDY, "ids": []}
SHORT = {"note": "ok", "ids": [1, 2, 3]}


def scripted(pipe, value):
    """Settings that make the model sure of this value."""
    ids, name = [*pipe.tokenizer.encode(json.dumps(value)), EOS, EOS], f"says_{len(value['note'])}"

    @unmask.logits_processor(name)
    def say(logits, step):
        logits[range(len(logits)), [ids[at] for at in step.positions]] += 50
        return logits

    settings = {"length": len(ids), "block_length": len(ids), "steps": 2, "seed": 0}
    return settings | {"preset": "llada", "processors": [name], "json_schema": SCHEMA}


def test_a_value_that_is_slow_to_validate_spoils_no_later_answer(guided):
    for value in (SHORT, LONG, SHORT):
        assert json.loads(guided.generate("Hi", **scripted(guided, value)).text) == value


FEATURES = [
    {},
    {"json_schema": SCHEMA},
    {"json_schema": LIST, "ban": ["2"]},
    {"json_schema": LIST | {"minItems": 2}},
    {"regex": "[a-z ]+"},
    {"regex": "[a-z ]+", "ban": ["the"]},
    {"regex": "(?=a)"},
    {"one_of": ["San Diego", "Oslo"], "ban": ["Diego"]},
    {"pins": {1: " fox"}},
    {"logit_bias": {EOS: -5}},
    {"stop": ["."]},
    {"cfg_scale": 1},
]


def drawn_request(rng, feature):
    settings = {"length": rng.choice([32, 40]), "steps": 5, "seed": rng.randrange(9)}
    settings |= {"choice": rng.choice(["independent", "sample"]), "temperature": rng.choice([1, 2])}
    settings |= {"cache": rng.choice(["none", "prefix", "dual"]), "block_length": 8}
    return rng.choice(PROMPTS), settings | feature


def outcome(pipe, prompt, settings):
    try:
        result = pipe.generate(prompt, **settings)
    except unmask.UnmaskError as error:
        return str(error)
    return result.token_ids, result.finish_reason, result.notices


@pytest.mark.parametrize("seed", [0, 1])
def test_an_answer_does_not_depend_on_the_requests_before_it(guided, monkeypatch, seed):
    rng = random.Random(seed)
    requests = [drawn_request(rng, feature) for feature in FEATURES]
    requests += [("Hi", scripted(guided, value)) for value in (LONG, SHORT)]
    alone = []
    for request in requests:
        monkeypatch.setattr(patterns, "_compiled", SharedCache(16))
        alone.append(outcome(unmask.load(LLADA, scorer=TABLES, device="cpu"), *request))
    assert len(refusals := [one for one in alone if isinstance(one, str)]) == 1, refusals
    for _ in range(2):  # so each request also comes after every other
        for number in rng.sample(range(len(requests)), len(requests)):
            assert outcome(guided, *requests[number]) == alone[number], requests[number]


def test_a_worker_that_is_forked_during_a_compilation_can_compile_the_same(monkeypatch):
    asked = {"json_schema": {"$defs": {"forked": {"type": "null"}}, "$ref": "#/$defs/forked"}}
    inside, forked = threading.Event(), threading.Event()

    def stalled(*_):
        if not inside.is_set():
            inside.set()
            forked.wait()

    monkeypatch.setattr(schemas.Schema, "check_target", stalled)
    thread = threading.Thread(target=patterns.pattern_of, args=[asked])
    worker = multiprocessing.get_context("fork").Process(target=patterns.pattern_of, args=[asked])
    thread.start()
    inside.wait()
    worker.start()
    forked.set()
    thread.join()
    worker.join(30)
    worker.kill()
    assert worker.exitcode == 0
