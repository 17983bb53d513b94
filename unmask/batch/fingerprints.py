"""All that an answer depends on, so that a stored one is reused only if it would be the same."""

import hashlib
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from unmask.engine.engine import Engine
from unmask.files.stamps import digest

_SAMPLES = 4096  # of each of a table's arrays


def loaded_identity(engine: Engine) -> list[Any]:
    """Describes the model and tables by content, so that how they were named does not matter.

    The last item covers all of their bytes. The others are samples, which older logs also hold.
    """
    checkpoint, placement, tables = engine.checkpoint, engine.model.placement, {}
    for name, one in engine.tables.items():
        arrays = [array for column in one.counts.columns.values() for array in column]
        tables[name] = [one.counts.tokens, [a[:: 1 + len(a) // _SAMPLES].tolist() for a in arrays]]
    whole = [checkpoint.loader.stamp(whole=True), checkpoint.vocabulary.ending_ids]
    whole += [engine.tables[name].counts.checksums() for name in sorted(tables)]
    whole += filter(None, [engine.update_stamp])
    dtype = f"{placement.dtype}{placement.quantize or ''}"
    fingerprint = checkpoint.tokenizer.fingerprint
    return [checkpoint.loader.stamp(), fingerprint, dtype, tables, digest(whole)]


def code_stamp(function: Any) -> str:
    """Hashes a user's function, with the helpers and the values that it uses, as they are now."""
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
