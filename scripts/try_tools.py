"""How often a model's tool call is valid, and right, with and without the constraint.

python scripts/try_tools.py [--model MODEL] [--answers FILE] [--only free|constrained]
"""

import argparse
import json
import tomllib
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jsonschema

import unmask
from unmask.text.messages import as_messages
from unmask.tools.calls import OPENING, text_and_calls, written
from unmask.tools.declarations import toolset_of
from unmask.tools.instructions import with_tools

LENGTH, BATCH = 64, 20
Json = dict[str, Any]


class Case(NamedTuple):
    request: str
    tools: list[Json]
    name: str  # of the right tool
    arguments: Json


def cases() -> Iterator[Case]:
    entries = tomllib.loads(Path(__file__).with_name("tool_requests.toml").read_text())
    tools = [declared(name, entry) for name, entry in entries.items()]
    for number, (name, entry) in enumerate(entries.items()):
        offered = [tools[number], tools[(number + 1) % len(tools)]]
        for request, arguments in entry["requests"]:
            offered = offered[::-1]  # so that the right tool is not always the first
            yield Case(request, offered, name, arguments)


def declared(name: str, entry: Json) -> Json:
    schema = {
        "type": "object",
        "properties": entry["parameters"],
        "required": [*entry["parameters"]],
    }
    function = {"name": name, "description": entry["description"], "parameters": schema}
    return {"type": "function", "function": function}


def answers(pipe: unmask.Pipeline, some: list[Case], choice: str, constrained: bool) -> list[str]:
    """Greedy. The model reads the same prompt with and without the constraint."""
    engine, requests = pipe._engine, []
    for case in some:
        settings = {"tools": case.tools, "tool_choice": choice}
        prompt, _ = with_tools(as_messages(case.request), toolset_of(settings), False)
        if constrained:
            requests.append(engine.prepare(case.request, settings | {"length": LENGTH}))
        else:
            requests.append(engine.prepare(prompt, {"length": LENGTH}))
    return [
        result.text + "".join(written(**vars(call)) for call in result.tool_calls)
        for result in engine.finish(requests)
    ]


def judged(case: Case, answer: str) -> tuple[bool, bool, bool]:
    """Whether it tries a call; whether all of its calls are valid; whether it is the right one."""
    calls = text_and_calls(answer)[1]
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in case.tools}
    is_valid = 0 < len(calls) == answer.count(OPENING) and all(
        call.name in schemas
        and jsonschema.Draft202012Validator(schemas[call.name]).is_valid(call.arguments)
        for call in calls
    )
    found, right = [[call.name, call.arguments] for call in calls], [[case.name, case.arguments]]
    return OPENING in answer, is_valid, is_valid and caseless(found) == caseless(right)


def caseless(value: Any) -> Any:
    return json.loads(json.dumps(value).lower())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--answers", type=Path, help="a JSON file that keeps them, to resume from")
    parser.add_argument("--only", choices=["free", "constrained"])
    args = parser.parse_args()
    pipe, everything = unmask.load(args.model, scorer=None), [*cases()]
    if pipe._engine.checkpoint.tokenizer.writes_json_tool_calls:
        parser.error("this model's template lists tools itself, so its two prompts would differ")
    kept = json.loads(args.answers.read_text()) if args.answers and args.answers.exists() else {}
    print(f"Of {len(everything)} requests: tries a call, valid, right")
    kinds = [args.only] if args.only else ["free", "constrained"]
    for choice, kind in product(["required", "auto"], kinds):
        texts = kept.setdefault(f"{choice}, {kind}", [])
        while some := everything[len(texts) :][:BATCH]:
            texts += answers(pipe, some, choice, kind == "constrained")
            if args.answers:
                args.answers.write_text(json.dumps(kept, indent=1))
        counts = map(sum, zip(*map(judged, everything, texts), strict=True))
        print(f"{choice}, {kind}:", *counts, flush=True)


if __name__ == "__main__":
    main()
