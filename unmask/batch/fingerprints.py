"""All that an answer depends on, so that a stored one is reused only if it would be the same."""

import hashlib
import inspect
import secrets
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

import decoding
import scorers.tables
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.files.stamps import digest
from unmask.settings import calling, parts, plan, samplers

_SAMPLES = 4096  # of each of a table's arrays
# What went into the fingerprints of unmask 0.2: the digest of its decoder, and a framing's fields.
_CODE_OF_0_2 = "e6e1603aaea66d07"
_FRAMING_OF_0_2 = (
    "before after continues spaced template given holes word_starts borrowed_ending surplus"
)


def loaded_identity(engine: Engine) -> list[Any]:
    """By content, so that how a model or a table was spelled does not matter."""
    checkpoint, tables = engine.checkpoint, {}
    for name, one in engine.tables.items():
        arrays = [array for column in one.counts.columns.values() for array in column]
        sampled = [array[:: 1 + len(array) // _SAMPLES].tolist() for array in arrays]
        tables[name] = [one.counts.tokens, sampled]
    placement = engine.model.placement
    dtype = f"{placement.dtype}{placement.quantize or ''}"
    return [checkpoint.loader.stamp(), checkpoint.tokenizer.fingerprint, dtype, tables]


class Fingerprints:
    """Reads each of the user's parts once, before any has run and changed its own state."""

    def __init__(self) -> None:
        self._code_of = cache(_code_of)

    def __call__(self, request: Request, seeded: bool) -> str:
        settings = request.settings.model_dump(exclude=set() if seeded else {"seed"})
        return digest([vars(request.framing), settings, self._their_code(request), _our_code()])

    def as_of_0_2(self, request: Request, seeded: bool, names: Collection[str]) -> str:
        """What that release, whose settings had these names, would have stored."""
        settings = request.settings.model_dump(include={*names} - (set() if seeded else {"seed"}))
        framing = {name: getattr(request.framing, name) for name in _FRAMING_OF_0_2.split()}
        return digest([framing, settings, self._their_code(request), _CODE_OF_0_2])

    def _their_code(self, request: Request) -> list[str]:
        chosen = parts.chosen(request.settings.model_dump())
        return [self._code_of(part.function) for part in chosen if not part.ours]


@cache
def _our_code() -> str:
    """People edit the decoder too."""
    named = (Path(inspect.getfile(one)) for one in (scorers.tables, calling, plan, samplers))
    files = [*sorted(Path(inspect.getfile(decoding)).parent.rglob("*.py")), *named]
    return digest([file.read_text(encoding="utf-8") for file in files])


def _code_of(function: Any) -> str:
    """A user's function, with the helpers and the values that it uses, as they are now."""
    theirs = [module for module in [*sys.modules.values()] if _is_the_users(module)]
    try:
        for module in theirs:  # else only a helper's name would be written
            cloudpickle.register_pickle_by_value(module)
        return hashlib.sha256(cloudpickle.dumps(function)).hexdigest()
    except Exception:  # it holds a lock or a file, so nothing shows that it is the same
        return secrets.token_hex()
    finally:
        for module in theirs:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)


def _is_the_users(module: Any) -> bool:
    file, name = (getattr(module, "__dict__", {}).get(key) for key in ("__file__", "__name__"))
    known = *sys.stdlib_module_names, "decoding", "scorers", "unmask"
    installed = "-packages" in str(file) or str(name).partition(".")[0] in known
    return Path(str(file)).is_absolute() and not installed and sys.modules.get(str(name)) is module
