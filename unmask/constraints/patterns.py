"""The settings `regex`, `json_schema` and `one_of`, as an automaton over bytes."""

import json
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from unmask.constraints import compiler
from unmask.errors import SettingsError, first_line
from unmask.files.stamps import digest
from unmask.settings.schema import SHAPES

Pattern = dict[str, Any]  # plain data, for ZeroGPU's fork: the compiler's answer, a name and a key

_SECONDS = 2 if sys.platform == "win32" else 30  # elsewhere the compiler limits its own CPU time
_UNSUPPORTED = {
    "a look-ahead or look-behind": r"\(\?<?[=!]",
    "a back-reference": r"\\[1-9]|\(\?P=",
    "a word boundary": r"\\[bB]",
    "an atomic group, a possessive repeat or a condition": r"\(\?[>(]|[*+?}]\+",
}


def pattern_of(settings: Mapping[str, Any]) -> Pattern | None:
    named = [name for name in SHAPES if settings.get(name) is not None]
    if not named:
        return None
    if len(named) > 1 or settings.get("stop"):
        both = " and ".join([*named, "stop"][:2])
        raise SettingsError(f"{both} cannot be combined: each could undo what the other ensures.")
    return _compiled(named[0], json.dumps(settings[named[0]]))


@lru_cache(32)
def _compiled(name: str, written: str) -> Pattern:
    value = json.loads(written)
    if name == "json_schema":
        from unmask.constraints.schemas import enforceable

        asked = {"schema": json.dumps(enforceable(value))}
    elif name == "one_of":
        asked = {"regex": "|".join("".join(f"\\x{{{ord(c):x}}}" for c in text) for text in value)}
    else:
        asked = {"regex": _checked(value)}
    try:
        ran = subprocess.run(
            [sys.executable, "-P", compiler.__file__],
            input=json.dumps(asked).encode(),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        ran = None
    if ran and ran.returncode == 1 and b"MemoryError" not in ran.stderr:
        said = ran.stderr.decode(errors="replace").strip().splitlines()[-1]
        raise SettingsError(f"{name} cannot be compiled: {said:.200}.")
    if not ran or ran.returncode:
        raise SettingsError(
            f"{name} is too large: it may have {compiler.MOST_STATES:,} states, built within a "
            "second. Long counted repeats and maxLength cost the most."
        )
    answer = json.loads(ran.stdout)
    if "error" in answer:
        raise SettingsError(f"{name} is not supported: {_cause(answer['error'])}.")
    return answer | {"name": name, "key": digest(answer)}


def _checked(regex: str) -> str:
    bare = re.sub(
        r"\\[pP]\{[^}]*\}|\\[^1-9bBAZz]|\[\^?\]?(?:\\.|[^\]\\])*\]", "x", regex, flags=re.DOTALL
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # Python lacks \p{…} and \z
            re.compile(re.sub(r"\\[pP]\{[^}]*\}|\\z|(\\.)", lambda m: m[1] or "x", regex))
    except (re.error, RecursionError, OverflowError) as error:
        raise SettingsError(f"regex does not parse: {first_line(error)}.") from None
    for what, sign in _UNSUPPORTED.items():
        if re.search(sign, bare):
            raise SettingsError(f"regex has {what}, which is not supported.")
    if _has_an_inner_anchor(bare):
        raise SettingsError("regex has ^ or $ away from its ends, which is not supported.")
    return regex


def _has_an_inner_anchor(bare: str) -> bool:
    """Each group, from the inside out, becomes one letter between the anchors that it holds."""
    bare = re.sub(r"\\[Zz]", "$", bare).replace(r"\A", "^")
    bare = re.sub(r"\(\?[a-z]+\)|(?<=\()\?(?:[a-z-]*:|P?<\w+>)", "", f"({bare})")
    while group := re.search(r"\(([^()]*)\)", bare):
        if re.search(r"[^|^]\^|\$[^|$]", inside := group[1]):
            return True
        bare = bare.replace(group[0], "^" * ("^" in inside) + "x" + "$" * ("$" in inside))
    return False


def _cause(said: str) -> str:
    if "vocabulary provided is incompatible" in said:
        return "a part of it can match nothing"
    return said.strip().splitlines()[0].replace(" by Outlines", "").rstrip(". ")[:200]
