"""regex, json_schema, one_of, stop and min_tokens."""

import itertools
import json
import math
import re
import shlex
import time
from collections import Counter

import jsonschema
import numpy as np
import pydantic
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LLADA, PROMPTS, scripted
from test_properties import combinations, guided_pangu, pipe  # noqa: F401

import unmask
from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.choosing.choice import IndependentChoice, LatticeChoice
from decoding.choosing.constraint.automaton import Automaton
from decoding.choosing.constraint.choice import ValidIndependently, ValidOnALattice
from decoding.choosing.constraint.constraint import Constraint
from decoding.choosing.constraint.tokens import Spellings
from decoding.choosing.lattice.chain import Lattice
from decoding.choosing.lattice.guidance import Guidance
from decoding.sampler.distribution import sample
from decoding.types import StepPlan, Vocabulary
from unmask.constraints import token_automata
from unmask.constraints.patterns import pattern_of

# A small vocabulary, of which two tokens are the halves of é.
MASK, END = 0, 1
TEXTS = {2: b"a", 3: b"b", 4: b"ab", 5: b"ba", 6: b"\xc3", 7: b"\xa9"}
PATTERNS = "a|ab", "(ab)*", "a+éb?", "[ab]{3}", "b*é*", "^(a|b)*abb$", "a?"
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 1, "exclusiveMaximum": 99},
        "pets": {"type": "array", "items": {"enum": ["cat", "蜂"]}, "minItems": 1},
    },
    "required": ["name", "age", "pets"],
}


def valid(regex, path):
    spelled = b"".join(TEXTS[token] for token in itertools.takewhile(lambda t: t != END, path))
    return bool(re.fullmatch(regex, spelled.decode(errors="replace")))


class Small:
    """A random step over four positions, of which the last may lie beyond the block."""

    def __init__(self, regex, seed, order):
        rng, self.regex, self.order = np.random.default_rng(seed), regex, order
        self.logits, self.block = 2 * rng.normal(size=(4, 8)).astype(np.float32), 4 - seed % 2
        self.pairs, self.triples = rng.normal(size=(8, 8)), rng.normal(size=(8, 8, 8))
        self.triples *= rng.random((8, 8, 8)) < 0.3
        every = [p for p in itertools.product(range(1, 8), repeat=4) if valid(regex, p)]
        self.fixed = {1: every[rng.integers(len(every))][1]} if seed % 3 == 0 else {}
        kept = (p for p in every if all(p[i] == token for i, token in self.fixed.items()))
        self.paths = sorted({p[: self.block] for p in kept})
        self.open = [i for i in range(self.block) if i not in self.fixed]
        self.log_probs = torch.from_numpy(self.logits).log_softmax(-1).numpy()
        arrays = token_automata.as_arrays(pattern_of({"regex": regex}))
        self.automaton = Automaton.of(*arrays, Spellings.of(TEXTS), 8, [END], padded=False)

    def scorer(self, ids):
        a, b, c = ids[:-2, :, None, None], ids[1:-1, None, :, None], ids[2:, None, None, :]
        present = (ids[:-1, :, None] >= 0) & (ids[1:, None, :] >= 0)
        triples = self.triples[a, b, c][: len(ids) * (self.order == 3)].astype(np.float32)
        return self.pairs[ids[:-1, :, None], ids[1:, None, :]] * present, triples

    def score(self, path):
        total = sum(self.log_probs[i, path[i]] for i in self.open)
        total += sum(self.pairs[path[i : i + 2]] for i in range(len(path) - 1) if self.order > 1)
        return total + sum(
            self.triples[path[i : i + 3]] for i in range(len(path) - 2) if self.order > 2
        )

    def propose(self, temperature, k, seed=0):
        answer = [self.fixed.get(i, MASK) for i in range(4)]
        canvas = Canvas(
            Vocabulary(MASK, (END,)), [], answer, seed=seed, holes=np.equal(answer, MASK)
        )
        constraint, span = Constraint(self.automaton, canvas), slice(0, self.block)
        choose = ValidOnALattice(LatticeChoice(Guidance(self.scorer, temperature), k), constraint)
        if self.order == 1:
            choose = ValidIndependently(IndependentChoice(temperature, k), constraint)
        plan = StepPlan(span, span, 4, 1, 0)
        query = choose.choice.bare_query(torch.tensor(self.logits[self.open]), canvas, plan)
        proposal = choose(sample([query])[0], canvas, plan)()
        canvas.commit(proposal, np.arange(len(self.open)))
        offers = np.where(np.isfinite(proposal.candidates.log_probs), proposal.candidates.ids, -1)
        offered = [
            p
            for p in self.paths
            if all(p[i] in row for i, row in zip(self.open, offers, strict=True))
        ]
        return tuple(canvas.answer[span].tolist()), offered, proposal

    def shares(self, paths, temperature):
        scores = np.array([*map(self.score, paths)], np.float64)
        weights = np.exp((scores - scores.max()) / temperature)
        return dict(zip(paths, weights / weights.sum(), strict=True))


@settings(max_examples=150)
@given(
    st.sampled_from(PATTERNS), st.integers(0, 999), st.integers(1, 3), st.sampled_from([1, 2, 7])
)
def test_the_best_valid_path_and_its_figures_equal_enumerations(regex, seed, order, k):
    case = Small(regex, seed, order)
    path, offered, proposal = case.propose(0, k)
    assert path in offered
    everything = case.paths if order == 1 or k == 7 else offered
    assert case.score(path) == pytest.approx(max(map(case.score, everything)), abs=1e-4)
    favourites = case.log_probs[:, 1:].argmax(1) + 1
    barred = [(*path[:i], favourites[i], *path[i + 1 :]) not in case.paths for i in case.open]
    assert [row in proposal.displaced for row in range(len(case.open))] == barred
    if order > 1:
        shares = case.shares(offered, 1)
        through = [sum(s for p, s in shares.items() if p[i] == path[i]) for i in case.open]
        np.testing.assert_allclose(proposal.path_probabilities(), through, atol=1e-4)
        rivals = [[case.score(p) for p in offered if p[i] != path[i]] for i in case.open]
        leads = [case.score(path) - max(scores, default=-math.inf) for scores in rivals]
        np.testing.assert_allclose(proposal.path_margins(), leads, atol=1e-4)


@pytest.mark.parametrize(("order", "temperature"), [(1, 1.5), (2, 2), (3, 2), (3, 0.03)])
@pytest.mark.parametrize(("regex", "seed"), [("[ab]{3}", 2), ("b*é*", 3)])
def test_sampled_frequencies_equal_enumerations(regex, seed, order, temperature):
    case, n = Small(regex, seed, order), 500
    drawn = Counter(case.propose(temperature, 3, i)[0] for i in range(n))
    shares = case.shares(case.propose(temperature, 3)[1], temperature)
    assert drawn.keys() <= shares.keys()
    for path, p in shares.items():
        assert abs(drawn[path] - n * p) <= 4 * math.sqrt(n * p * (1 - p)) + 1


def test_a_lattice_with_no_path_is_an_error():
    pairs = np.full((2, 1, 1), -np.inf)
    lattice = Lattice(np.zeros((3, 1)), pairs, np.zeros((0, 1, 1, 1), np.float32))
    with pytest.raises(DecodingError, match="No path"):
        lattice.draw_path(0, np.random.default_rng(0))


@settings(max_examples=120)
@given(data=st.data())
def test_the_guarantee_under_any_settings(pipe, data):  # noqa: F811
    chosen = data.draw(combinations(pipe, without=["edit"]))
    chosen["drafts"] = data.draw(st.sampled_from([0, 0, 3])) * (chosen["commit"] != "renoise")
    regex = data.draw(
        st.sampled_from([r"\d(, \d)*\.", r"(owl|蜂|The \w+)+", r"[^e]{2,9}", r"\[\d{2}\]"])
    )
    try:
        results = pipe.generate_batch(PROMPTS[1:3], regex=regex, **chosen)
    except unmask.SettingsError as error:
        least = int(re.search(r"a length of at least (\d+)", str(error))[1])
        assert least > chosen["length"]
        results = [pipe.generate(PROMPTS[0], regex=regex, length=least, steps=1)]
    assert all(re.fullmatch(regex, result.text) for result in results)


@pytest.mark.parametrize("steps", [1, 8])
@pytest.mark.parametrize("fixture", ["guided", "pangu", "modernbert", "smollm"])
def test_json_on_each_kind_of_model(request, fixture, steps):
    loaded = request.getfixturevalue(fixture)
    asked = {} if fixture in ("pangu", "smollm") else {"steps": steps}
    result = loaded.generate("A person, as JSON:", json_schema=PERSON, length=64, **asked)
    jsonschema.validate(json.loads(result.text), PERSON)


def test_a_model_with_no_ending_finishes_early(modernbert):
    result = modernbert.generate("The capital of France is", one_of=[" Rome.", " Paris."])
    assert (result.text, result.finish_reason) == (" Paris.", "ending")


def test_a_pydantic_model_and_its_replay(guided):
    class Pet(pydantic.BaseModel):
        legs: int = pydantic.Field(ge=2, le=4)

    class Owner(pydantic.BaseModel):
        pet: Pet
        name: str | None

    result = guided.generate(PROMPTS[1], json_schema=Owner, length=48, steps=4)
    assert Owner.model_validate_json(result.text)
    assert (
        guided.generate(PROMPTS[1], **json.loads(json.dumps(result.settings))).text == result.text
    )


def test_exclusive_branches_beside_properties_are_enforced(guided):
    schema = {"properties": {name: {"type": "boolean"} for name in "abc"}, "required": ["c"]}
    schema["oneOf"] = [{"required": ["a"]}, {"required": ["b"]}]
    for seed in range(4):
        text = guided.generate("Hi", json_schema=schema, temperature=9, steps=1, seed=seed).text
        jsonschema.validate(json.loads(text), schema)


def test_infilling_covers_the_given_text(guided):
    regex = r"The (fox|owl) counts \d, \d\."
    assert re.fullmatch(regex, guided.infill("The [MASK] counts[MASK*4]", regex=regex).text)
    with pytest.raises(unmask.SettingsError, match="cannot be met by filling"):
        guided.infill("A [MASK] counts[MASK*4]", regex=regex)


def test_a_constrained_token_is_marked_beside_the_models_favourite(guided):
    free, (frame,) = (
        guided.trace(PROMPTS[2], length=2, steps=1, **more).frames
        for more in ({}, {"one_of": ["zq"]})
    )
    first = frame.predictions[0]
    assert (frame.result.text, first.constrained, first.overruled) == ("zq", True, False)
    assert first.candidates[0].token_id == free[0].predictions[0].candidates[0].token_id


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"regex": "(a"}, "does not parse"),
        ({"regex": "a)(b"}, "does not parse"),
        ({"regex": "(?=a)a"}, "look-ahead"),
        ({"regex": "(a$|b)c"}, "away from its ends"),
        ({"regex": r"a(?:b|\Ac)"}, "away from its ends"),
        (
            {
                "json_schema": {
                    "$schema": "http://json-schema.org/draft-03/schema#",
                    "required": True,
                }
            },
            "must be a list",
        ),
        ({"regex": r"(a)\1"}, "back-reference"),
        ({"regex": "z{9}", "length": 8}, "a length of at least 9"),
        ({"regex": "z", "min_tokens": 3}, "change min_tokens"),
        ({"regex": "z{5000}"}, "too large"),
        ({"regex": "(a|b)*a(a|b){30}"}, "too large"),
        ({"regex": "z", "one_of": ["z"]}, "cannot be combined"),
        ({"regex": "z", "stop": "z"}, "cannot be combined"),
        ({"one_of": []}, "one_of"),
        ({"stop": [""]}, "stop"),
        ({"stop": "\ud800"}, "stop"),
        ({"json_schema": {"type": "thing"}}, "not valid at"),
        ({"json_schema": {"$ref": "http://127.0.0.1:1/schema"}}, "none is ever fetched"),
        ({"json_schema": {"$ref": "#/$defs/absent"}}, "which is not in the schema"),
        (
            {"json_schema": {"items": {"const": 1}, "minItems": 2, "uniqueItems": True}},
            "uniqueItems at #",
        ),
        ({"min_tokens": 9, "length": 8}, "min_tokens"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_shape_is_refused_before_any_forward(guided, forwards, asked, cause):
    with pytest.raises(unmask.SettingsError, match=cause):
        guided.generate("Hi", **asked)
    assert not forwards.seen


def test_a_run_that_time_cuts_short_says_that_it_is_incomplete(guided):
    engine = guided._engine
    (frame,) = engine.frames(engine.prepare("Hi", {"json_schema": PERSON}), time.monotonic())
    assert frame.result.finish_reason == "time"
    assert "incomplete" in frame.result.notices[0]


@settings(max_examples=40)
@given(data=st.data())
def test_a_stop_string_cuts_the_text_that_would_have_come(pipe, data):  # noqa: F811
    chosen = data.draw(combinations(pipe)) | {"early_stop": False}
    stops = data.draw(
        st.lists(st.sampled_from([", 4", "3", "3, 4, 5", " ", "e"]), min_size=1, max_size=2)
    )
    whole, cut = (pipe.generate(PROMPTS[2], **chosen, stop=one) for one in ([], stops))
    at = min((whole.text.find(stop) for stop in stops if stop in whole.text), default=None)
    assert (cut.text, cut.finish_reason == "stop") == (whole.text[:at], at is not None)
    assert cut.token_ids == whole.token_ids[: len(cut.token_ids)]


def test_a_stop_string_saves_forwards(plain, cli):
    flags = "-m", LLADA, "--scorer", "none", "--preset", "autoregressive", "--length", 24, "--json"
    result = json.loads(cli("generate", PROMPTS[2], *flags, "--stop", "never", "--stop", ", 4").out)
    assert (result["text"], result["finish_reason"]) == ("2, 3", "stop")
    assert result["forwards"] == result["tokens"] == len(result["token_ids"]) == 5


@pytest.mark.parametrize("choice", ["independent", "viterbi"])
def test_min_tokens_holds_an_ending_back(choice):
    denoiser = scripted(lambda answer: [{2: 0.6, 5: 0.399}] * 6)
    asked = {"length": 6, "min_tokens": 4, "choice": choice, "ngram_weight": 0, "ending_delay": 0}
    *_, last = unmask.decode_ids(denoiser, [0], 1, [2], **asked)
    assert last.token_ids[:5] == [5, 5, 5, 5, 2]


def test_the_command_line_takes_a_schema_as_json_or_in_a_file(cli, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(PERSON), encoding="utf-16")
    for schema in (json.dumps(PERSON), tmp_path / "schema.json"):
        said = cli("generate", "Hi", "-m", LLADA, "--scorer", "none", "--json-schema", schema)
        jsonschema.validate(json.loads(said.out), PERSON)


def test_assignments_keep_a_patterns_commas_and_quoted_spaces():
    from unmask.settings.descriptions import parse_assignments

    found = parse_assignments("steps = 4,regex=a{1,3}, stop='a b' options.x=.5")
    assert found == {"steps": 4, "regex": "a{1,3}", "stop": ["a b"], "options": {"x": 0.5}}


@pytest.mark.parametrize("regex", [r"\p{Greek}+", r"(?i)^(a$|^(b|c)$)$", r"\A[$^]\$\Z"])
def test_unicode_classes_and_outer_anchors_are_taken(guided, regex):
    from regex import fullmatch

    assert fullmatch(regex, guided.generate("Hi", regex=regex, length=8).text)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"type": "array"},
        {"properties": {"a": {"title": "A"}}, "required": ["a"]},
    ],
)
def test_a_schema_that_leaves_values_free(guided, schema):
    jsonschema.validate(
        json.loads(guided.generate("Hi", json_schema=schema, length=24).text), schema
    )


def test_assignments_read_what_a_shell_would_quote():
    from unmask.settings.descriptions import parse_assignments

    texts = ["yes", "don't know"]
    written = f"one_of={shlex.quote(json.dumps(texts))} steps=2"
    assert parse_assignments(written) == {"one_of": texts, "steps": 2}
