"""A run, or a comparison, as Python, as a command and as a link."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from unmask.settings import parts
from unmask.settings.abilities import Abilities
from unmask.settings.descriptions import with_effect
from unmask.settings.presets import GUIDED, PRESETS
from unmask.settings.schema import Settings
from unmask.settings.unused_settings import notices_for

Recorded = Mapping[str, Any]

LINK_VERSION = 4  # 3 added `form`, and 4 `end`
_LOADED_WITH = "tokenizer", "adapter", "quantize"


def _essential(run: Recorded) -> dict[str, Any]:
    """Picks the settings that the defaults would not supply."""
    base = Settings().model_dump()
    # A trace may name a former default, or one that is not known here.
    preset = PRESETS.get("balanced" if run["default_preset"] in GUIDED else run["default_preset"])
    always = {"length", "steps", "block_length", *(preset.values if preset else base)}
    effective = with_effect(run["settings"])
    for name in [*run.get("idle", ()), *["length"] * (run["infill"] is not None)]:
        del effective[name]
    return {k: v for k, v in effective.items() if v is not None and (k in always or v != base[k])}


def _prompt(run: Recorded) -> Any:
    messages = run["messages"]
    return messages[0]["content"] if [m["role"] for m in messages] == ["user"] else messages or None


def _loading(runs: Sequence[Recorded]) -> str:
    first, scorers = runs[0], runs[0]["scorers"]
    scorer = scorers[0] if len(scorers) == 1 else scorers or None
    more = "".join(f", {name}={first[name]!r}" for name in _LOADED_WITH if first[name])
    code = "import unmask\n\n"
    if theirs := sorted({name for run in runs for name in parts.users_own(run["settings"])}):
        code += f"# First register {', '.join(map(ascii, theirs))}.\n"
    return code + f"pipe = unmask.load({first['model']!r}, scorer={scorer!r}{more})\n"


def _listed(arguments: Sequence[str], keywords: Mapping[str, Any]) -> str:
    named = (f"{name}={value!r}" for name, value in keywords.items() if value is not None)
    return "".join(f"    {argument},\n" for argument in (*arguments, *named))


def as_python(runs: Sequence[Recorded]) -> str:
    code = _loading(runs)
    for run in runs:
        if run["infill"] is None:
            method, listed = "generate", _listed([repr(_prompt(run))], _essential(run))
        else:
            keywords = {"prompt": _prompt(run)} | _essential(run)
            method, listed = "infill", _listed([repr(run["infill"])], keywords)
        code += f"\n# {run['label']!r}\n" * (len(runs) > 1)
        code += f"result = pipe.{method}(\n{listed})\nprint(result.text)\n"
    return code


def rewrite_as_python(
    run: Recorded, text: str, start: int, end: int, keywords: Mapping[str, Any]
) -> str:
    listed = _listed([repr(text), str(start), str(end)], keywords)
    return f"{_loading([run])}for result in pipe.rewrite(\n{listed}):\n    print(result.text)\n"


def as_command(runs: Sequence[Recorded]) -> str:
    return " &&\n".join(map(_command, runs))


def _command(run: Recorded) -> str:
    words = ["unmask", "generate", f"--model={run['model']}"]
    words += [f"--scorer={name}" for name in run["scorers"] or ["none"]]
    words += [f"--{name}={run[name]}" for name in _LOADED_WITH if run[name]]
    if parts.users_own(run["settings"]):  # the files that this process loaded, never a trace's
        words += [f"--plugin={path}" for path in parts.PLUGINS]
    for name, value in _essential(run).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words.append(
                f"--{flag}={json.dumps(value) if isinstance(value, list | dict) else value}"
            )
    if run["infill"] is not None:
        words.append(f"--infill={run['infill']}")
    prompt = _prompt(run)
    if isinstance(prompt, str) and prompt != "-" and "\0" not in prompt:  # - reads standard input
        words += ["--", prompt]
    elif prompt is not None:
        words.append(f"--messages={json.dumps(run['messages'], ensure_ascii=False)}")
    if any("\0" in word for word in words):
        return "echo 'A command cannot hold a NUL character. Copy this run as Python.'"
    return " ".join(map(shell_word, words))


def shell_word(word: str) -> str:
    """Writes the word in printable ASCII, quoted for bash and zsh.

    A terminal takes a pasted control character for a key, even between quotes, and in the C
    locale it does the same with the bytes of a letter such as é.
    """
    if word.isascii() and word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escaped, word.encode(errors="surrogatepass"))) + "'"


def _escaped(byte: int) -> str:
    plain = 32 <= byte < 127 and byte not in b"\\'!"
    return chr(byte) if plain else {9: r"\t", 10: r"\n"}.get(byte, rf"\x{byte:02x}")


def as_query(runs: Sequence[Recorded]) -> str:
    first = runs[0]
    query: dict[str, Any] = {"v": LINK_VERSION}
    # The settings make the run. The form says how the page's controls stood, if it made the run.
    sides = [
        {"settings": _essential(run)} | ({"form": run["form"]} if run.get("form") else {})
        for run in runs
    ]
    if len(runs) > 1:
        query["sides"] = [{"label": r["label"]} | side for r, side in zip(runs, sides, strict=True)]
    else:
        query |= sides[0]
    turns = [message for message in first["messages"] if message["role"] != "system"]
    if system := [m["content"] for m in first["messages"] if m["role"] == "system"]:
        query["system"] = system[0]
    if turns:
        query["prompt"] = turns[-1]["content"]
    if turns[:-1]:
        query["history"] = turns[:-1]
    if first["infill"] is not None:
        query["infill"] = first["infill"]
    query["end"] = 1  # a link that lacks it was cut short
    compact: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False}
    return urlencode(
        {k: v if isinstance(v, str) else json.dumps(v, **compact) for k, v in query.items()}
    )


def shared(runs: Sequence[Recorded], abilities: Abilities | None = None) -> dict[str, str]:
    """Writes the runs in all three forms, none of which can hold a branch or a rewrite.

    With their model's `abilities`, the code leaves out the settings that it would warn about.
    """
    if any(run.get("branch") or "rewrite" in (run.get("form") or {}) for run in runs):
        return {}
    code = [_without_idle_settings(run, abilities) for run in runs] if abilities else runs
    return {"python": as_python(code), "command": as_command(code), "query": as_query(runs)}


def _without_idle_settings(run: Recorded, abilities: Abilities) -> Recorded:
    settings, infilling = Settings(**run["settings"]), run["infill"] is not None
    idle = [
        name
        for name, value in _essential(run).items()
        if notices_for({name: value}, settings, abilities, infilling)
    ]
    return {**run, "idle": idle}
