"""Checks each setting that a user gave, and says what a wrong name may have meant."""

import difflib
import json
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from unmask.errors import SettingsError
from unmask.settings.parts import REGISTRY, named
from unmask.settings.schema import Settings

_MOST_BYTES = 100_000
_MOST_BYTES_OF_TOOLS = 1_000_000
_WRAPPER = "type", "name", "description", "strict"
_BY_NUMBER = {"pins": "positions", "logit_bias": "token ids"}  # what their keys are
# What other decoders call our settings.
_FAMILIAR = {
    "length": "max_new_tokens gen_length max_tokens max_completion_tokens max_gen_toks",
    "suppress_ending": "logits_eos_inf confidence_eos_eot_inf",
    "ban": "bad_words bad_words_ids banned_words",
    "processors": "logits_processor logits_processors",
    "template_arguments": "chat_template_kwargs",
    "steps": "num_steps denoising_steps num_inference_steps diffusion_steps sampling_steps",
    "block_length": "block_size",
    "small_block": "small_block_size",
    "order": "remasking remasking_strategy alg",
    "tables": "scorer",
    "temperature": "temp do_sample",
    "cfg_scale": "cfg guidance_scale",
    "cache": "use_cache dual_cache",
    "threshold": "confidence_threshold",
    "edit_threshold": "editing_threshold",
    "edit_steps": "max_post_steps",
    "final_temperature": "t_min",
    "repetition": "repetition_penalty",
    "early_stop": "early_stopping eos_early_stop",
    "ngram_weight": "bigram_weight",
    "json_schema": "response_format guided_json schema",
    "regex": "guided_regex pattern",
    "one_of": "guided_choice choices",
    "stop": "stop_strings stop_sequences until",
    "min_tokens": "min_new_tokens min_length",
}
# Those that can only mean a setting. A single word, such as "choices", may name a column of data.
FOREIGN_NAMES = [name for names in _FAMILIAR.values() for name in names.split() if "_" in name]
_ASIDES = {
    **dict.fromkeys(
        ("max_new_tokens", "max_tokens", "max_completion_tokens"),
        ", or max_length for an answer that finds its own length",
    ),
    "logits_eos_inf": "=logits",
    "confidence_eos_eot_inf": "=confidence",
    "remasking": ", where low_confidence is called confidence",
    "scorer": ", and picks among those that load(scorer=…) or --scorer has loaded",
}


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Validates each given setting by itself. None leaves a setting out, unless it is a value."""
    for name in values:
        if name not in Settings.model_fields:
            raise SettingsError(f"There is no setting {name!r:.60}{hint_for(str(name))}")
    given = {
        name: _plain(value)
        for name, value in values.items()
        if value is not None or Settings.model_fields[name].default is None
    }
    for name in ("stop", "ban", "processors"):
        if isinstance(given.get(name), str):
            given[name] = [given[name]]
    for name in _BY_NUMBER.keys() & given.keys():
        given[name] = _with_text_keys(name, given[name])
    if "json_schema" in given:
        given["json_schema"] = _unwrapped(given["json_schema"])
    try:
        settings = Settings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] in ("too_long", "string_too_long"):
            what = "characters in a text" if isinstance(fault["input"], str) else "entries"
            raise SettingsError(
                f"{fault['loc'][0]} may have {fault['ctx']['max_length']:,} {what}, "
                f"not {len(fault['input']):,}."
            ) from None
        rule = re.sub(r"^\w+ should", "must", fault["msg"]).partition(" after validation")[0]
        if fault["loc"][0] == "options":
            rule = "must give each name a number, text, true or false"
        elif fault["loc"][0] == "tools":
            rule = 'must be a list of objects such as {"type": "function", "function": {...}}'
        elif callable(fault["input"]) and fault["loc"][0] in REGISTRY:
            rule = "takes the name under which a function is registered"
        raise SettingsError(f"{fault['loc'][0]} {rule}, not {fault['input']!r:.60}.") from None
    for name in given:
        if isinstance(value := getattr(settings, name), str | list | dict):
            _check_writable(name, value)
    for name, value in named(vars(settings)):
        if value not in (known := REGISTRY[name]):
            choices = f"be one of {', '.join(known)}" if known else "name a registered function"
            raise SettingsError(
                f"{name} must {choices}, not {value!r:.60}; a function of your own, even in a "
                "saved run, must first be registered by its decorator or loaded with --plugin."
            )
    if not all(map(str.strip, settings.ban)):
        raise SettingsError("ban must hold words or phrases, not white space alone.")
    if 0 < settings.ending_delay < 1:
        raise SettingsError(f"ending_delay must be 0 or at least 1, not {settings.ending_delay}.")
    return settings.model_dump(exclude_unset=True)


def _unwrapped(schema: Any) -> Any:
    """Takes a schema out of OpenAI's `response_format`, or out of the wrapper inside that."""
    for key in ("json_schema", "schema"):
        is_wrapper = isinstance(schema, dict) and schema.keys() <= {key, *_WRAPPER}
        if is_wrapper and key in schema and schema.get("type", "json_schema") == "json_schema":
            schema = _plain(schema[key])
            if schema is None:  # which would leave the setting out
                raise SettingsError(f"json_schema is a wrapper whose {key} is null.")
    return schema


def _with_text_keys(name: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    for key in value:
        if not re.fullmatch(r"0|[1-9][0-9]{0,8}", str(key)):
            raise SettingsError(
                f"The keys of {name} must be {_BY_NUMBER[name]}, 0 or more, not {key!r:.60}."
            )
    as_text = {str(key): one for key, one in value.items()}
    if len(as_text) < len(value):
        raise SettingsError(f"{name} has the same key twice, as a number and as text.")
    return as_text


def _check_writable(name: str, value: Any) -> None:
    try:
        size = len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode())
    except ValueError:
        raise SettingsError(f"{name} must hold valid Unicode text and finite numbers.") from None
    if size > (most := _MOST_BYTES_OF_TOOLS if name == "tools" else _MOST_BYTES):
        raise SettingsError(f"{name} may take {most:,} bytes, not {size:,}.")


def familiar(name: str) -> str | None:
    """Gives our name for a setting of other decoders."""
    return next((ours for ours, theirs in _FAMILIAR.items() if name in theirs.split()), None)


def hint_for(name: str) -> str:
    if ours := familiar(name):
        return f"; here it is {ours}{_ASIDES.get(name, '')}."
    return did_you_mean(name, [*Settings.model_fields, "preset"])


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Ends a sentence that refuses this name."""
    close = difflib.get_close_matches(name, known, n=1)
    return f"; did you mean {close[0]}?" if close else "."


def _plain(value: Any) -> Any:
    """Turns NumPy's scalars into Python's, and 32.0, as JSON clients send it, into 32."""
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if isinstance(value, tuple):
        return [*value]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Mapping):
        return {k: v.item() if getattr(v, "ndim", None) == 0 else v for k, v in value.items()}
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    whole = isinstance(value, numbers.Real) and not isinstance(value, int) and value % 1 == 0
    return int(value) if whole and abs(value) < 2**63 else value
