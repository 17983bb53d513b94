"""What the engine adds to a prompt."""

import json

from support import ROOT, read_lines

from unmask.settings.saved import as_they_ran

SCHEMA = {"type": "string", "description": "The name of an owl."}


def shown(pipe, **settings):
    request = pipe._engine.prepare("Name it.", settings)
    return pipe.tokenizer.decode(request.encoded.before), request.notices


def test_a_chat_model_is_shown_the_schema_only_if_that_is_asked_for(plain):
    assert json.dumps(SCHEMA) in shown(plain, json_schema=SCHEMA, schema_in_prompt=True)[0]
    assert shown(plain, json_schema=SCHEMA) == shown(plain)


def test_an_earlier_releases_settings_do_not_show_it(guided):
    saved = read_lines(ROOT / "tests/formats/v2/results.jsonl")[-1]["settings"]
    assert saved["json_schema"]
    assert shown(guided, **as_they_ran(saved)) == shown(guided)


def test_a_schema_that_would_fill_the_context_is_only_enforced(plain):
    long = SCHEMA | {"description": "z " * plain._engine.checkpoint.context}
    text, (notice,) = shown(plain, json_schema=long, schema_in_prompt=True)
    assert text == shown(plain)[0]
    assert "enforced but not shown" in notice
