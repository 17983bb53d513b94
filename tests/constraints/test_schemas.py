"""A schema is refused before any forward, or every answer satisfies it."""

import json
import random
import re
import threading
from pathlib import Path

import drawing
import jsonschema
import pytest
from support import ROOT, read_lines
from sure_model import sure  # noqa: F401

import unmask
from unmask.constraints import compiler, formats, schemas
from unmask.constraints.instructions import with_schema
from unmask.constraints.patterns import compiled, pattern_of

# ruff: noqa: F811

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
PAIR = {"properties": {"a": INTEGER, "b": INTEGER}}
# For some keywords: a schema, a value that it accepts, and one that it rejects because of them.
KEYWORDS = {
    "type": ({"type": ["integer", "null"]}, None, 1.5),
    "enum": ({"enum": [[1, {"a": "é"}], 2]}, [1, {"a": "é"}], [1]),
    "const": ({"const": "a\n"}, "a\n", "a"),
    "minimum maximum": ({"minimum": -0.5, "maximum": 12}, 1e-05, 12.001),
    "exclusiveMinimum exclusiveMaximum": ({"exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.01, 1),
    "multipleOf": ({"multipleOf": 0.25}, 1.75, 1.7),
    "minLength maxLength": ({"minLength": 2, "maxLength": 20}, "😀" * 20, "a" * 21),
    "pattern": ({"pattern": r"^(?!no)\S+\.$"}, "café.", "not."),
    "format": ({"format": "date"}, "2024-02-29", "2100-02-29"),
    "items": ({"items": INTEGER}, [1, 2], [1, "2"]),
    "prefixItems": ({"prefixItems": [STRING], "items": False}, ["a"], ["a", "b"]),
    "additionalItems": (
        {"$schema": DRAFT_7, "items": [STRING], "additionalItems": INTEGER},
        ["a", 1],
        ["a", "b"],
    ),
    "minItems maxItems": ({"items": STRING, "minItems": 1, "maxItems": 40}, [""] * 40, [""] * 41),
    "uniqueItems": ({"items": STRING, "uniqueItems": True}, ["a", "b"], ["a", "b", "a"]),
    "contains minContains maxContains": (
        {"items": INTEGER, "contains": {"const": 77}, "minContains": 2, "maxContains": 2},
        [77, 1, 77],
        [77, 77, 77],
    ),
    "unevaluatedItems": ({"prefixItems": [INTEGER], "unevaluatedItems": False}, [1], [1, 2]),
    "properties required": (PAIR | {"required": ["b"]}, {"b": 1}, {"a": 1}),
    "additionalProperties": (PAIR | {"additionalProperties": STRING}, {"ab": ""}, {"a": ""}),
    "patternProperties": (
        {"patternProperties": {"^x": INTEGER, "y$": {"minimum": 5}}},
        {"x": 1, "xy": 5},
        {"xy": 1},
    ),
    "unevaluatedProperties": ({"allOf": [PAIR], "unevaluatedProperties": False}, {}, {"c": 1}),
    "propertyNames": ({"type": "object", "propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}),
    "minProperties maxProperties": (
        {"additionalProperties": INTEGER, "minProperties": 2, "maxProperties": 3},
        {"a": 1, "b": 2},
        {"a": 1},
    ),
    "dependencies": (
        PAIR | {"$schema": DRAFT_4, "dependencies": {"a": ["b"]}},
        {"b": 1},
        {"a": 1},
    ),
    "dependentRequired": (PAIR | {"dependentRequired": {"b": ["a"]}}, {"a": 1}, {"b": 1}),
    "dependentSchemas": (
        PAIR | {"dependentSchemas": {"b": {"properties": {"a": {"maximum": 0}}}}},
        {"a": 1},
        {"a": 1, "b": 1},
    ),
    "allOf": ({"allOf": [{"pattern": "a"}, {"pattern": "b"}]}, "cba", "aa"),
    "anyOf": (PAIR | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1, "b": 2}, {}),
    "oneOf": ({"oneOf": [{"maxLength": 2}, {"pattern": "^a"}]}, "abc", "ab"),
    "not": (STRING | {"not": {"enum": ["root"]}}, "roots", "root"),
    "if then else": (
        PAIR
        | {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}}
        | {"else": {"not": {"required": ["b"]}}},
        {"a": 1, "b": 1},
        {"a": 2, "b": 1},
    ),
    "$ref": (
        {"properties": {"a/b": INTEGER, "c": {"$ref": "#/properties/a~1b"}}},
        {"c": 1},
        {"c": ""},
    ),
}
EXAMPLES = read_lines(Path(__file__).with_name("schemas.jsonl")) + [
    {"name": name, "schema": schema, "valid": [valid], "invalid": [invalid]}
    for name, (schema, valid, invalid) in KEYWORDS.items()
]


def is_valid(value, schema):
    draft = jsonschema.validators.validator_for(schema)
    return draft(schema, format_checker=jsonschema.FormatChecker()).is_valid(value)


def allows(schema, value):
    return compiled(pattern_of({"json_schema": schema})).accepts(json.dumps(value).encode())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example["name"])
def test_a_valid_value_comes_back_unchanged_and_an_invalid_one_never(sure, example):
    schema = example["schema"]
    for value in example["valid"]:
        assert is_valid(value, schema)
        assert sure(json.dumps(value), json_schema=schema).text == json.dumps(value)
    for value in example["invalid"]:
        assert not is_valid(value, schema)
        text = sure(json.dumps(value), spare=24, json_schema=schema).text
        assert is_valid(json.loads(text), schema)


def test_the_docs_table_has_every_keyword_and_format_in_its_true_place():
    page = (ROOT / "docs/structured-output.md").read_text(encoding="utf-8")
    listed = {"Enforced": set(), "Refused": set()}
    for names, verdict in re.findall(r"^\| (`.*?) \| (Enforced|Refused)", page, re.MULTILINE):
        listed[verdict] |= {*re.findall(r"`(.*?)`", names)}
    assert listed == {"Enforced": {*" ".join(KEYWORDS).split()}, "Refused": {*schemas.REFUSED}}
    for draft in jsonschema.Draft4Validator, jsonschema.Draft202012Validator:
        assert listed["Enforced"] | listed["Refused"] >= {*draft.VALIDATORS}
    for keyword in listed["Refused"]:
        with pytest.raises(unmask.SettingsError, match=re.escape(f"{keyword} at #/items")):
            pattern_of({"json_schema": {"$schema": DRAFT_7, "items": {keyword: "#"}}})
    named = re.search(r"These formats are enforced: (.*?)\.\s", page, re.DOTALL)[1]
    assert {*re.findall(r"`(.*?)`", named)} == {*formats.FORMATS, *formats.TESTED}


@pytest.mark.parametrize("name", formats.FORMATS)
def test_a_format_admits_only_what_its_checker_does(name):
    rng, checker = random.Random(0), jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert name in checker.checkers, "install the test extra"
    own = compiled(pattern_of({"json_schema": {"format": name}}))
    texts = [text for _ in range(15) if (text := drawing.text(rng, own))]
    assert texts
    assert [text for text in texts if not checker.conforms(json.loads(text), name)] == []


def drawn_schemas(seed, count):
    rng = random.Random(seed)
    while count:
        try:
            schema = drawing.schema(rng)
            yield rng, schema, compiled(pattern_of({"json_schema": schema}))
            count -= 1
        except unmask.SettingsError:
            continue


@pytest.mark.parametrize("count", [15, pytest.param(150, marks=pytest.mark.slow)])
def test_no_text_of_a_drawn_schema_is_invalid(count):
    checked = 0
    for rng, schema, own in drawn_schemas(count, count):
        for text in filter(None, (drawing.text(rng, own) for _ in range(10))):
            assert is_valid(json.loads(text), schema), (schema, text)
            checked += 1
    assert checked > 5 * count


@pytest.mark.parametrize("count", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_no_answer_to_a_drawn_schema_is_invalid(guided, forwards, count):
    answered = 0
    for rng, schema, _ in drawn_schemas(count + 1, count):
        settings = {"length": 48, "block_length": rng.choice([8, 48]), "steps": 6, "seed": 0}
        settings |= {"choice": rng.choice(["independent", "sample"]), "temperature": 4}
        forwards.seen.clear()
        try:
            text = guided.generate("Hi", json_schema=schema, **settings).text
        except unmask.SettingsError:
            assert not forwards.seen
            continue
        assert is_valid(json.loads(text), schema), (schema, text)
        answered += 1
    assert answered > 0.8 * count


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_bounds_admit_exactly_the_numbers_that_the_validator_does(kind):
    rng, ends = random.Random(0), ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    values = [-101, -100, -10, -2, -1, 0, 1, 6, 7, 8, 70, 99, 100, 999, 1000, 2**63 - 1, 2**63]
    values += [-1.51, -1.5, -1.49, -0.001, 0.2, 0.25, 0.251, 99.9, 99.91] * (kind == "number")
    for _ in range(40):
        bounds = {end: rng.choice(drawing.BOUNDS[:-2]) for end in rng.sample(ends, 2)}
        schema = {"type": [kind, "null"]} | bounds
        assert [allows(schema, v) for v in values] == [is_valid(v, schema) for v in values], schema


def test_a_number_that_rounds_to_an_exclusive_bound_is_not_admitted():
    own = compiled(pattern_of({"json_schema": {"exclusiveMinimum": 0, "exclusiveMaximum": 1}}))
    assert not any(map(own.accepts, [b"0." + b"9" * 17, b"0." + b"0" * 400 + b"1", b"1e-400"]))


def test_free_and_recursive_values_nest_to_the_stated_depth(sure):
    branches = {side: {"$ref": "#"} for side in ("l", "r")}
    free, tree = [], {}
    for level in range(compiler.DEPTH):
        free, tree = [1, free] if level % 3 else {"k": free, "n": 1}, {"lr"[level % 2]: tree}
    for schema, value, deeper in ({}, free, [free]), ({"properties": branches}, tree, {"l": tree}):
        assert sure(json.dumps(value), json_schema=schema).text == json.dumps(value)
        assert not allows(schema, deeper)


@pytest.mark.parametrize("choice", ["independent", "viterbi"])
@pytest.mark.parametrize("blocks", [{"steps": 1}, {"steps": 8}, {"block_length": 1, "steps": 40}])
def test_a_repair_keeps_what_was_right(sure, choice, blocks):
    settings = {"length": 40, "choice": choice} | blocks
    text = sure('{"a": [{"b": [1, 2}}], "c": 3}', json_schema={}, **settings).text
    assert json.loads(text)["a"][0]["b"][0] == 1
    schema = {"items": {"maxLength": 17}}
    text = sure('["The old fox runs behind the field.", "ok"]', json_schema=schema, **settings).text
    assert json.loads(text)[0].startswith("The old fox")
    assert is_valid(json.loads(text), schema)


def test_given_text_to_the_right_decides_the_brackets(guided):
    text = guided.infill('{"a":[MASK*6]1]}]}', json_schema={"type": "object"}, steps=3).text
    assert text.endswith("1]}]}")
    assert isinstance(json.loads(text)["a"], list)


def test_hundreds_of_titled_constants():
    schema = {"oneOf": [{"const": f"code {i}", "title": "A"} for i in range(400)]}
    assert (allows(schema, "code 399"), allows(schema, "code 400")) == (True, False)


def test_references_that_multiply_do_not_stall_the_safety_net(guided):
    shared = {f"{i}": {"allOf": [{"$ref": f"#/$defs/{i + 1}"}] * 2} for i in range(40)}
    schema = {"$defs": shared | {"40": {"type": "null"}}, "$ref": "#/$defs/0"}
    assert guided.generate("Hi", json_schema=schema, length=8).text == "null"


def test_what_is_only_a_note_gets_a_notice(guided):
    schema = {"$schema": DRAFT_4, "type": "string", "format": "topic", "contains": {}}
    said = " ".join(guided.generate("Hi", json_schema=schema, length=4).notices)
    assert "'topic' is unknown" in said
    assert "contains has no meaning" in said


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$schema": DRAFT_7, "$defs": [], "$ref": "#/$defs/a"}, r"\$ref at # names"),
        ({"$schema": DRAFT_7, "$defs": {"a": {"type": 3}}, "$ref": "#/$defs/a"}, "at #/.defs/a"),
        ({"$schema": "http://[", "type": "string"}, r"\$schema at #"),
        ({"$id": "http://[", "items": {"$id": "a"}}, r"\$id"),
        ({"$schema": DRAFT_4, "items": {"$ref": 3}}, r"\$ref at #/items"),
        ({"anyOf": [{"$ref": "#"}]}, "leads back to itself"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "always hold another"),
        ({"items": {"pattern": r"(a)\1"}}, "pattern at #/items has a back-reference"),
        ({"items": {"pattern": "a.{20}$"}}, "pattern at #/items is too large"),
        ({"items": {"minLength": 10**9}}, "too large.* at #/items"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "minimum and maximum at #"),
        ({"format": "uuid", "maxLength": 5}, "format and maxLength at #"),
        ({"maximum": float("nan")}, "not JSON"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_refusal_names_the_keyword_and_its_place(schema, cause):
    with pytest.raises(unmask.SettingsError, match=cause):
        pattern_of({"json_schema": schema})


@pytest.mark.parametrize("odd", [{"prefixItems": 3}, {"$defs": []}])
def test_a_later_drafts_keyword_may_hold_anything(guided, odd):
    schema = {"$schema": DRAFT_7, "type": "array"} | odd
    assert is_valid(json.loads(guided.generate("Hi", json_schema=schema, length=4).text), schema)


def test_identical_requests_share_one_compilation(monkeypatch):
    calls, arrived, real = [], threading.Barrier(4), compiler.compile_answer
    monkeypatch.setattr(compiler, "compile_answer", lambda *a: calls.append(a) or real(*a))

    def ask():
        arrived.wait()
        pattern_of({"json_schema": {"type": "object", "title": "Asked four times at once"}})

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for action in threading.Thread.start, threading.Thread.join:
        [*map(action, threads)]
    assert len(calls) == 1


def test_the_schema_precedes_the_users_last_message():
    chat = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    shown = with_schema(chat, {"description": "é"})
    assert (shown[:2], chat[2]["content"]) == (chat[:2], "Hi")
    assert re.fullmatch(r'.*\n\{"description": "é"\}\n\nHi', shown[2]["content"])


CITY = {"properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}


@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "city", "strict": True, "schema": CITY},
        {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}},
        {"type": "json_schema", "name": "city", "schema": CITY},
    ],
)
def test_openais_wrapper_is_unwrapped(guided, wrapped):
    result = guided.generate("Hi", json_schema=wrapped)
    assert (json.loads(result.text), result.settings["json_schema"]) == ({"city": "Oslo"}, CITY)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"city": "string"}, "city at # is not a keyword; declare a property"),
        ({"city": "Oslo"}, "city at # is not a keyword"),
        ({"type": "object", "city": STRING}, "city at # is not a keyword; declare a property"),
        ({"properties": {"home": {"city": STRING}}}, "city at #/properties/home is not a keyword"),
        ({"type": "object", "propertes": {}}, "propertes at # .* nearest one is properties"),
        ({"items": STRING | {"max_length": 3}}, "max_length at #/items .* is maxLength"),
        ({"title": "string", "id": "integer"}, "title at # is not a keyword; declare a property"),
        ({"type": "array", "min": 3}, "min at # is not a keyword"),
        (STRING | {"regex": "a+"}, "regex at # .* nearest one is pattern"),
        ({"$defs": {"city": CITY}}, r"\$defs at # constrains nothing"),
        ({"$schema": DRAFT_7, "prefixItems": [STRING]}, "prefixItems at # has no meaning"),
    ],
)
def test_a_schema_that_constrains_nothing_by_mistake_is_refused(schema, cause):
    with pytest.raises(unmask.SettingsError, match=cause):
        pattern_of({"json_schema": schema})


@pytest.mark.parametrize("wrapped", [{"name": "city", "schema": None}, {"json_schema": None}])
def test_a_wrapper_around_nothing_is_refused(guided, wrapped):
    with pytest.raises(unmask.SettingsError, match=r"wrapper whose .* is null"):
        guided.generate("Hi", json_schema=wrapped)


@pytest.mark.parametrize(
    ("name", "valid"),
    [("datetime", "2024-02-29T10:00:00Z"), ("E-Mail", "a@b.org"), ("url", "https://b.org/a")],
)
def test_a_format_is_enforced_however_its_name_is_spelled(name, valid):
    schema = {"items": {"format": name}}
    assert (allows(schema, [valid]), allows(schema, ["an owl"])) == (True, False)


def test_min_and_max_bound_a_number():
    schema = {"type": "integer", "min": 3, "max": 5}
    assert [number for number in range(9) if allows(schema, number)] == [3, 4, 5]


def test_a_keyword_of_another_type_is_named():
    (notice,) = pattern_of({"json_schema": {"type": "array", "required": ["a"]}})["notices"]
    assert "required constrains nothing where the type is not object" in notice
    assert not pattern_of({"json_schema": {"type": ["integer", "null"], "minimum": 1}})["notices"]


def test_an_extension_is_named_unless_it_is_marked_as_one():
    schema = STRING | {"unit": "km", "x-order": 1, "nullable": True}
    (notice,) = pattern_of({"json_schema": schema})["notices"]
    assert "unit is not a keyword" in notice


@pytest.mark.parametrize("schema", [{"$ref": "#/absent"}, {"pattern": "(a"}])
def test_a_refusal_gives_its_own_cause_alone(schema):
    with pytest.raises(unmask.SettingsError, match=r"^json_schema: \S+ at # (names|does not)"):
        pattern_of({"json_schema": schema})


def test_a_duration_skips_no_unit():
    texts = ["P1Y2D", "PT1H2S", "P1Y2M3DT4H5M6S", "P1Y", "P1M2D", "PT1M2S", "P1DT2S", "P2W"]
    assert [text for text in texts if not allows({"format": "duration"}, text)] == texts[:2]


def test_listed_values_meet_a_pattern_as_in_python():
    values = ["café", "cafe", "a b", "é!", "a\n", "٣"]
    for pattern in (r"^\w+$", r"^(?!\d)\S+$", r"\W", r"^[^\w]", "^.+$"):
        schema = {"enum": [*values, None], "pattern": pattern}
        assert [allows(schema, v) for v in values] == [is_valid(v, schema) for v in values]


def test_references_that_multiply_under_unevaluated_properties_are_refused():
    shared = {f"{i}": {"allOf": [{"$ref": f"#/$defs/{i + 1}"}] * 2} for i in range(40)}
    schema = {"$defs": shared | {"40": PAIR}, "$ref": "#/$defs/0", "unevaluatedProperties": False}
    with pytest.raises(unmask.SettingsError, match="unevaluatedProperties at # depends on over"):
        pattern_of({"json_schema": schema})
