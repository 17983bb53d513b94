"""A run as Python, as a command, and as a link."""

import json
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from unmask.settings.presets import PRESETS
from unmask.settings.schema import Settings, with_effect


def _essential(run: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the defaults would not supply."""
    base = Settings().model_dump()
    preset = PRESETS.get(run["default_preset"])  # a trace may name one that is not known here
    always = {"length", "steps", "block_length", *(preset.values if preset else base)}
    effective = with_effect(run["settings"])
    if run["infill"] is not None:
        del effective["length"]
    return {
        name: value for name, value in effective.items() if name in always or value != base[name]
    }


def _prompt(run: Mapping[str, Any]) -> Any:
    messages = run["messages"]
    return messages[0]["content"] if [m["role"] for m in messages] == ["user"] else messages or None


def as_python(run: Mapping[str, Any]) -> str:
    scorers = run["scorers"]
    scorer = scorers[0] if len(scorers) == 1 else scorers or None
    arguments = [f"{name}={value!r}" for name, value in _essential(run).items()]
    method, first = "generate", [repr(_prompt(run))]
    if run["infill"] is not None:
        method, first = (
            "infill",
            [repr(run["infill"]), f"prompt={_prompt(run)!r}"][: 1 + bool(run["messages"])],
        )
    listed = "".join(f"    {argument},\n" for argument in first + arguments)
    tokenizer = f", tokenizer={run['tokenizer']!r}" if run["tokenizer"] else ""
    return (
        f"import unmask\n\npipe = unmask.load({run['model']!r}, scorer={scorer!r}{tokenizer})\n"
        f"result = pipe.{method}(\n{listed})\nprint(result.text)\n"
    )


def as_command(run: Mapping[str, Any]) -> str:
    words = ["unmask", "generate", f"--model={run['model']}"]
    words += [f"--scorer={name}" for name in run["scorers"] or ["none"]]
    words += [f"--tokenizer={run['tokenizer']}"] if run["tokenizer"] else []
    for name, value in _essential(run).items():
        flag = name.replace("_", "-")
        switch = f"--{flag}" if value else f"--no-{flag}"
        words.append(switch if isinstance(value, bool) else f"--{flag}={value}")
    if run["infill"] is not None:
        words.append(f"--infill={run['infill']}")
    prompt = _prompt(run)
    if isinstance(prompt, list):
        words.append(f"--messages={json.dumps(prompt, ensure_ascii=False)}")
    return shlex.join(words + (["--", prompt] if isinstance(prompt, str) else []))


def as_query(run: Mapping[str, Any]) -> str:
    query = {"settings": json.dumps(_essential(run), separators=(",", ":"))}
    turns = [message for message in run["messages"] if message["role"] != "system"]
    if system := [m["content"] for m in run["messages"] if m["role"] == "system"]:
        query["system"] = system[0]
    if turns:
        query["prompt"] = turns[-1]["content"]
    if turns[:-1]:
        query["history"] = json.dumps(turns[:-1], ensure_ascii=False)
    if run["infill"] is not None:
        query["infill"] = run["infill"]
    return urlencode(query)
