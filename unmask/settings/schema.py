"""The one definition of the settings. The flags, the page and the API's schema come from it."""

import difflib
import json
import numbers
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from unmask.errors import SettingsError
from unmask.settings.parts import PARTS, Option

MOST_TOKENS = 1_000_000
MOST_STEPS = 2**31

Needs = Mapping[str, tuple[object, ...]]  # setting -> the values that it must have
_LATTICE: Needs = {"choice": ("viterbi", "sample")}
_TRIGRAMS: Needs = {**_LATTICE, "ngram_order": (3,)}
_PENALTY: Needs = {**_LATTICE, "repetition": ("expected", "candidates", "risk", "doubled")}
_LEAP: Needs = {"commit": ("leap",)}
_SCHEDULE: Needs = {"commit": ("schedule",)}

SHAPES = "regex", "json_schema", "one_of"
MOST_BYTES = 100_000
LATTICE_ORDERS = "path_margin", "path_probability"
PROBABILITY_ORDERS = "confidence", "path_probability"

Tokens = Annotated[int, Field(ge=1, le=MOST_TOKENS)]
Count = Annotated[int, Field(ge=1, le=MOST_STEPS)]
Clip = Annotated[float, Field(ge=0, le=100)]


_ASSIGNMENT = re.compile(
    r"""([^\s,][^\s,=]*)(?:\s*(=)\s*(?:'((?:'"'"'|[^'])*)'|"([^"]*)"|(\S*?)(?=,[\w.-]+\s*=|,?\s|,?$)))?"""
)
# What other decoders call our settings.
_FAMILIAR = {
    "length": "max_new_tokens gen_length max_tokens max_completion_tokens max_length max_gen_toks",
    "steps": "num_steps denoising_steps num_inference_steps diffusion_steps sampling_steps",
    "block_length": "block_size",
    "small_block": "small_block_size",
    "order": "remasking remasking_strategy alg",
    "tables": "scorer",
    "temperature": "temp do_sample",
    "cfg_scale": "cfg guidance_scale",
    "cache": "use_cache dual_cache",
    "threshold": "confidence_threshold",
    "repetition": "repetition_penalty",
    "early_stop": "early_stopping eos_early_stop",
    "ngram_weight": "bigram_weight",
    "json_schema": "response_format guided_json schema",
    "regex": "guided_regex pattern",
    "one_of": "guided_choice choices",
    "stop": "stop_strings stop_sequences until",
    "min_tokens": "min_new_tokens min_length",
}
_ASIDES = {
    "remasking": ", where low_confidence is called confidence",
    "scorer": ", and picks among those that load(scorer=…) or --scorer has loaded",
}
# Settings that came after version 1 of the formats. All but one are off unless they are set.
_LATER = "join_endings options drafts entropy_bound profile_margin leap_threshold leap_radius "
_LATER += "verify_threshold regex json_schema one_of stop min_tokens"
AS_VERSION_1 = {"join_endings": False}


def _setting(default: Any, group: str, about: str, needs: Needs | None = None, **range: Any) -> Any:
    needed: dict[str, Any] = {name: list(values) for name, values in (needs or {}).items()}
    extra: dict[str, Any] = {"x-group": group, "x-needs": needed}
    return Field(default, description=about, json_schema_extra=extra, **range)


def _list_the_parts(schema: dict[str, Any]) -> None:
    for name, known in PARTS.items():
        schema["properties"][name]["enum"] = [*known]


class Settings(BaseModel):
    """How to decode. What is left out comes from a preset."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        json_schema_extra=_list_the_parts,
    )

    length: Tokens = _setting(128, "Canvas", "Tokens in the answer.")
    steps: Count = _setting(128, "Canvas", "The most denoising steps. Fewer is faster.")
    block_length: Tokens = _setting(128, "Canvas", "Tokens a block. Blocks fill left to right.")
    small_block: Tokens | None = _setting(
        None, "Canvas", "Commit inside a block in windows of this size, left to right."
    )
    cache: Literal["none", "prefix", "dual"] = _setting(
        "none", "Canvas", "Reuse keys and values within a block: faster, and approximate."
    )

    drafts: int = _setting(
        0,
        "Canvas",
        "Canvases read in one model call, to save calls on a GPU. The answer is the same.",
        ge=0,
        le=32,
    )

    choice: Literal["independent", "viterbi", "sample"] = _setting(
        "independent", "Choice", "Each position alone, the best joint path, or a sampled path."
    )
    temperature: float = _setting(
        0.0,
        "Choice",
        "0 takes the most probable; higher is more varied. Without choice or preset, it samples.",
        {"choice": ("independent", "sample")},
        ge=0,
    )
    top_k: int = _setting(
        0, "Choice", "Candidates a position. 0 is no limit (independent only).", ge=0
    )
    top_p: float = _setting(
        1.0,
        "Choice",
        "Sample from the fewest tokens that hold this much probability.",
        {"choice": ("independent",)},
        gt=0,
        le=1,
    )
    cfg_scale: float = _setting(
        0.0, "Choice", "Classifier-free guidance: follow the prompt harder.", ge=0, le=1e6
    )
    seed: int | None = _setting(None, "Choice", "Replays a run. Left out, one is drawn.")

    order: str = _setting("confidence", "Commitment", "Which open positions are committed first.")
    left_bias: float = _setting(
        0.0,
        "Commitment",
        "Favours earlier positions: each one further right counts exp(−left_bias) times as much.",
        {"order": PROBABILITY_ORDERS},
        ge=0,
        le=1,
    )
    commit: str = _setting(
        "schedule",
        "Commitment",
        "How many a step: a fixed number, or as many as a rule is sure of.",
    )
    pace: Literal["front", "round", "ceil"] = _setting(
        "front", "Commitment", "How the schedule rounds an uneven number a step.", _SCHEDULE
    )
    threshold: float = _setting(
        0.9,
        "Commitment",
        "Commit every position at least this confident.",
        {"commit": ("threshold", "leap", "verify")},
        ge=0,
        le=1,
    )
    apd_aggressiveness: float = _setting(
        0.0, "Commitment", "Lowers APD's threshold.", {"commit": ("apd",)}, ge=0, le=1
    )
    entropy_bound: float = _setting(
        0.1,
        "Commitment",
        "The most entropy, in nats, beside the largest that a step commits.",
        {"commit": ("entropy",)},
        ge=0,
    )
    profile_margin: float = _setting(
        0.25,
        "Commitment",
        "How far a step's commits must be from any rival's chance.",
        {"commit": ("profile",)},
        ge=0,
        le=1,
    )
    leap_threshold: float = _setting(
        0.75, "Commitment", "The confidence that is enough near a sure position.", _LEAP, ge=0, le=1
    )
    leap_radius: int = _setting(
        4, "Commitment", "How near, in positions.", _LEAP, ge=0, le=MOST_TOKENS
    )
    verify_threshold: float = _setting(
        0.9,
        "Commitment",
        "A token that is less probable when rechecked may be reopened.",
        {"commit": ("verify",)},
        ge=0,
        le=1,
    )
    remask: int = _setting(
        0,
        "Commitment",
        "Least confident commitments reopened before each later step.",
        _SCHEDULE,
        ge=0,
    )

    options: dict[str, Option] = _setting(
        {}, "Commitment", "Arguments for an order or a commit rule of your own."
    )

    tables: str | None = _setting(None, "Guidance", "Which of the loaded tables.", _LATTICE)
    ngram_order: Literal[2, 3] = _setting(2, "Guidance", "2 for pairs, 3 for triples.", _LATTICE)
    ngram_weight: float = _setting(
        1.0, "Guidance", "How much the tables count beside the model.", _LATTICE, ge=0, le=5
    )
    pair_score: Literal["pmi", "conditional", "smoothed", "coupled"] = _setting(
        "pmi",
        "Guidance",
        "PMI; log P(second | first); a PMI that objects to unseen pairs; or its dependence alone.",
        _LATTICE,
    )
    pmi_min_count: Count = _setting(
        1, "Guidance", "Rarer pairs score 0.", {**_LATTICE, "pair_score": ("pmi",)}
    )
    pmi_clip: Clip = _setting(
        2.0, "Guidance", "The largest size of a pair's PMI.", {**_LATTICE, "pair_score": ("pmi",)}
    )
    trigram_weight: Clip = _setting(0.5, "Guidance", "Triples' weight beside pairs'.", _TRIGRAMS)
    trigram_min_count: Count = _setting(2, "Guidance", "Rarer triples score 0.", _TRIGRAMS)
    trigram_clip: Clip = _setting(
        2.0, "Guidance", "The largest size of a triple's score.", _TRIGRAMS
    )

    repetition: Literal["off", "expected", "candidates", "risk", "doubled"] = _setting(
        "off",
        "Repetition",
        "Penalise a pair that the block also offers earlier, or a doubled token.",
        _LATTICE,
    )
    repetition_strength: float = _setting(
        1.0, "Repetition", "The penalty's weight.", _PENALTY, ge=0, le=10
    )
    repetition_fade: bool = _setting(True, "Repetition", "Fade it out over the steps.", _PENALTY)
    fade_steps: Count = _setting(
        6, "Repetition", "The step at which it is gone.", {**_PENALTY, "repetition_fade": (True,)}
    )

    regex: str | None = _setting(
        None, "Output", "A regular expression that the whole answer matches."
    )
    json_schema: dict[str, JsonValue] | None = _setting(
        None, "Output", "A JSON schema that the answer satisfies."
    )
    one_of: list[str] | None = _setting(
        None, "Output", "Texts, of which the answer is one.", min_length=1
    )
    stop: list[Annotated[str, Field(min_length=1, max_length=1000)]] = _setting(
        [], "Output", "Texts before the first of which the answer ends.", max_length=64
    )

    min_tokens: int = _setting(
        0, "Stopping", "No ending before this many tokens.", ge=0, le=MOST_TOKENS
    )
    ending_delay: float = _setting(
        0.0, "Stopping", "Holds back endings, for longer answers. 0 is off, else 1 or more.", ge=0
    )
    early_stop: bool = _setting(True, "Stopping", "Stop once all before an ending is committed.")
    join_endings: bool = _setting(
        True,
        "Stopping",
        "Commit a window's open positions together when all of them predict an ending.",
        {"early_stop": (True,)},
    )
    converge_stop: bool = _setting(
        False, "Stopping", "Accept a block whose prediction has stopped changing.", _SCHEDULE
    )

    @property
    def uses_lattice(self) -> bool:
        return self.choice != "independent"

    @property
    def reopens(self) -> bool:
        return bool(self.remask) or self.commit == "verify"

    @property
    def uses_tables(self) -> bool:
        return self.uses_lattice and self.ngram_weight > 0


@dataclass(frozen=True)
class Description:
    """What a flag or a control needs to know of a setting."""

    name: str
    kind: str  # integer, number, boolean, string, array or object
    about: str
    group: str
    needs: Mapping[str, list[object]]
    options: list[str | int]
    optional: bool
    least: float | None
    most: float | None

    def has_effect(self, values: Mapping[str, Any]) -> bool:
        return all(values.get(name) in allowed for name, allowed in self.needs.items())

    def parse(self, text: str) -> Any:
        """As typed in a flag or a text box. What is not of its kind is left for `checked`."""
        if self.kind == "array":
            listed = _json_or_text(text) if text.lstrip("[ ").startswith('"') else None
            return listed if isinstance(listed, list) else [text]
        if self.kind == "object":
            return _object(text)
        if self.name == "regex":
            return text
        words = {"true": True, "false": False} if self.kind == "boolean" else {}
        if self.optional and text.lower() in ("none", "null"):
            return None
        for number in (int, float) if self.kind in ("integer", "number") else ():
            with suppress(ValueError):
                return number(text)
        return words.get(text.lower(), text)


def _object(text: str) -> Any:
    """JSON, or `level=0.7 name=x`."""
    if text.lstrip().startswith("{") or "=" not in text:
        return _json_or_text(text)
    return {name: _json_or_text(value) for name, value in _assignments(text)}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false"}.get(text, text))
    except (ValueError, RecursionError):
        with suppress(ValueError):
            return float(text)  # .5
        return text


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """Apart by spaces or commas. A value with a space stands in quotes."""
    for name, equals, single, double, bare in _ASSIGNMENT.findall(text):
        if not equals:
            raise SettingsError(f"Write a setting as name=value, not {name!r:.60}.")
        yield name, single.replace("'\"'\"'", "'") or double or bare  # as shlex.quote writes it


def descriptions() -> list[Description]:
    return _descriptions(tuple(map(tuple, PARTS.values())))


@cache
def _descriptions(parts: object) -> list[Description]:
    described = []
    for name, schema in Settings.model_json_schema()["properties"].items():
        value = {**schema, **schema.get("anyOf", [{}])[0]}
        described.append(
            Description(
                name,
                kind=value["type"],
                about=value["description"],
                group=value["x-group"],
                needs=value["x-needs"],
                options=value.get("enum", []),
                optional="anyOf" in schema,
                least=value.get("minimum", value.get("exclusiveMinimum")),
                most=value.get("maximum"),
            )
        )
    return described


def with_effect(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of complete settings that matter in the mode which they choose."""
    return {
        d.name: values[d.name] for d in descriptions() if d.name in values and d.has_effect(values)
    }


def parse_assignments(text: str) -> dict[str, Any]:
    """`steps=4 choice=sample options.level=0.7` -> settings."""
    described = {description.name: description for description in descriptions()}
    values: dict[str, Any] = {}
    for name, value in _assignments(text):
        name = name.replace("-", "_")
        if name.startswith("options."):
            values["options"] = {
                **dict(values.get("options") or {}),
                name[8:]: _json_or_text(value),
            }
        else:
            values[name] = described[name].parse(value) if name in described else value
    return values


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, each valid by itself. None leaves a setting out, unless it is a value."""
    for name in values:
        if name not in Settings.model_fields:
            raise SettingsError(f"There is no setting {name!r:.60}{hint_for(str(name))}")
    given = {
        name: _plain(value)
        for name, value in values.items()
        if value is not None or Settings.model_fields[name].default is None
    }
    given |= {name: [given[name]] for name in ("stop",) if isinstance(given.get(name), str)}
    try:
        settings = Settings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        rule = fault["msg"].replace("Input should", "must")
        if fault["loc"][0] == "options":
            rule = "must give each name a number, text, true or false"
        raise SettingsError(f"{fault['loc'][0]} {rule}, not {fault['input']!r:.60}.") from None
    for name in given:
        if isinstance(value := getattr(settings, name), str | list | dict):
            _check_writable(name, value)
    for name, known in PARTS.items():
        if (value := getattr(settings, name)) not in known:
            raise SettingsError(f"{name} must be one of {', '.join(known)}, not {value!r:.60}.")
    if 0 < settings.ending_delay < 1:
        raise SettingsError(f"ending_delay must be 0 or at least 1, not {settings.ending_delay}.")
    return settings.model_dump(exclude_unset=True)


def _check_writable(name: str, value: Any) -> None:
    try:
        size = len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode())
    except ValueError:
        raise SettingsError(f"{name} must hold valid Unicode text and finite numbers.") from None
    if size > MOST_BYTES:
        raise SettingsError(f"{name} may take {MOST_BYTES:,} bytes, not {size:,}.")


def familiar(name: str) -> str | None:
    """Our name for a setting of other decoders."""
    return next((ours for ours, theirs in _FAMILIAR.items() if name in theirs.split()), None)


def hint_for(name: str) -> str:
    if ours := familiar(name):
        return f"; here it is {ours}{_ASIDES.get(name, '')}."
    close = difflib.get_close_matches(name, [*Settings.model_fields, "preset"], n=1)
    return f"; did you mean {close[0]}?" if close else "."


def is_saved(values: Mapping[str, Any]) -> bool:
    """Whether these are the complete settings of an earlier run, of any version."""
    return values.keys() >= Settings.model_fields.keys() - {*_LATER.split()}


def _plain(value: Any) -> Any:
    """NumPy's scalars become Python's, and 32.0, as JSON clients send it, becomes 32."""
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if isinstance(value, tuple):
        return [*value]
    if isinstance(value, Mapping):
        return {k: v.item() if getattr(v, "ndim", None) == 0 else v for k, v in value.items()}
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    whole = isinstance(value, numbers.Real) and not isinstance(value, int) and value % 1 == 0
    return int(value) if whole and abs(value) < 2**63 else value
