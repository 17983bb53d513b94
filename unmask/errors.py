"""Errors that are the user's to fix. Each is one sentence that names the cause."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from decoding import DecodingError
from scorers import TableError


class UnmaskError(ValueError):
    """A prompt, model, table or file cannot be used."""


class SettingsError(UnmaskError):
    """A setting is unknown, out of range, or at odds with another."""


class EngineStopped(UnmaskError):
    """The device has failed, and no request is to blame."""


_EXTRAS = {
    "gguf": ("llama_cpp", "gguf"),
    "harness": ("lm_eval",),
    "plots": ("matplotlib",),
    "ray": ("ray",),
}


def require_extra(extra: str, user: str) -> None:
    """Refuses `user`, a feature, unless the packages of this optional extra are installed."""
    if not all(map(find_spec, _EXTRAS[extra])):
        how = f"in unmask's folder run: pip install -e '.[{extra}]'"
        raise UnmaskError(f"{user} needs the {extra} extra; {how}")


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".: ") if lines else type(error).__name__


def failure_in(error: BaseException) -> str:
    """Describes a failure of the user's code, with the first line of theirs on the way there."""
    ours = "decoding.", "unmask.", "runpy", "torch.nn.modules.module"
    theirs = (
        f" at {Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(ours)
    )
    return f"raised {type(error).__name__}{next(theirs, '')}: {first_line(error)}"


@contextmanager
def explained() -> Iterator[None]:
    """Turns the failures that a user can cause in the lower layers into an UnmaskError."""
    try:
        yield
    except (DecodingError, TableError) as error:
        raise UnmaskError(str(error)) from error
    except (MemoryError, RuntimeError) as error:
        signs = "out of memory", "can't allocate memory"
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise UnmaskError(
            "Out of memory; try a shorter prompt, a smaller length or batch, or a smaller model."
        ) from error
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise UnmaskError(
            f"{error.filename}: {cause}." if error.filename else f"{cause}."
        ) from error
