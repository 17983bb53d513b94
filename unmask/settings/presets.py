"""Named settings. Each starts from the defaults in `Settings`, never from another preset."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from unmask.errors import SettingsError
from unmask.settings.validation import checked, did_you_mean


class Preset(NamedTuple):
    title: str
    about: str
    values: Mapping[str, Any]
    general: bool = True  # or offered only with the models whose authors made it
    steps_a_block: int | None = None
    tokens_a_step: int | None = None  # the fewest that a step commits
    grows: bool = True  # when neither length nor steps is given


# As their authors' code, these take a step for an ending like any other token.
_BY_BLOCKS = {"length": 256, "block_length": 32, "commit": "threshold", "join_endings": False}
_EDITING = _BY_BLOCKS | {"commit": "edit", "tempered": True}
_LATTICE = {"block_length": 32, "choice": "viterbi", "tables": "expanded", "ngram_order": 3}
_SCHEDULED = {"steps": 32, "pace": "round", "ending_delay": 10}
_FLUENCY = {
    "pair_score": "smoothed",
    "trigram_weight": 1.5,
    "repetition": "doubled",
    "repetition_strength": 7,
    "repetition_fade": False,
    "phrase_penalty": 3,
    "order": "path_probability",
    "left_bias": 0.03,
}

PRESETS = {
    "balanced": Preset(
        "Balanced",
        "Keeps what the model is sure of, and lets n-gram tables decide the rest.",
        _LATTICE
        | _FLUENCY
        | {"sure_threshold": 0.5, "commit": "threshold", "cache": "dual", "growth": "gradual"},
        tokens_a_step=2,
    ),
    "guided": Preset(
        "Guided",
        "The original Space's method: n-gram tables weigh in on every token, four a step.",
        _LATTICE | _SCHEDULED,
    ),
    "fluent": Preset(
        "Fluent",
        "Guidance that also penalises unseen pairs and repetition. Tuned on ModernBERT.",
        _LATTICE | _SCHEDULED | _FLUENCY,
    ),
    "fast": Preset(
        "Fast",
        "Commits every token that the model is sure of at once, with a cache where there is one.",
        {"block_length": 32, "commit": "threshold", "cache": "dual"},
    ),
    "llada": Preset(
        "Careful",
        "LLaDA's official sampler: one token per step, the most confident first.",
        {"block_length": 32},
        grows=False,
    ),
    "entropy": Preset(
        "Entropy bound",
        "EB-Sampler: commits tokens together when they hardly depend on each other.",
        {"block_length": 32, "order": "entropy", "commit": "entropy"},
    ),
    "profile": Preset(
        "Confidence profile",
        "Fast-dLLM++: commits as many tokens as are likely to be right together.",
        {"block_length": 32, "commit": "profile", "cache": "dual"},
    ),
    "leap": Preset(
        "Local leap",
        "LocalLeap: sure tokens, and the fairly sure ones near them.",
        {"block_length": 32, "commit": "leap"},
    ),
    "verify": Preset(
        "Draft and verify",
        "WINO: commits boldly, and reopens what a second look doubts.",
        {"block_length": 128, "commit": "verify", "threshold": 0.6},
    ),
    "revise": Preset(
        "Second thoughts",
        "Reopens the least confident token before each step.",
        {"steps": 32, "pace": "ceil", "remask": 1},
    ),
    "autoregressive": Preset(
        "Left to right", "One token after another, like an ordinary model.", {"block_length": 1}
    ),
    "space": Preset(
        "Original Space",
        "The defaults of the Space Ruurd/llada-8b-instruct.",
        {
            "length": 64,
            "steps": 64,
            "block_length": 64,
            "choice": "viterbi",
            "temperature": 1,
            "top_k": 16,
            "tables": "original",
            "ngram_order": 2,
            "pace": "round",
            "ending_delay": 10,
            "converge_stop": True,
        },
        grows=False,
    ),
    "pangu": Preset(
        "Careful blocks",
        "openPangu's sampler: windows of four, the lowest entropy first.",
        {"block_length": 32, "small_block": 4, "order": "entropy"},
    ),
    "pangu-fast": Preset(
        "Fast blocks",
        "openPangu's threshold sampler: every sure token at once.",
        {"block_length": 32, "commit": "threshold"},
    ),
    "pangu-code": Preset(
        "Code",
        "openPangu's sampler for code: left to right, sampled.",
        {"block_length": 32, "small_block": 1, "order": "entropy", "temperature": 1, "top_p": 0.8},
    ),
    "sdar": Preset(
        "SDAR",
        "SDAR's sampler: small blocks, sampled, every sure token at once.",
        _BY_BLOCKS | {"block_length": 4, "threshold": 0.85, "temperature": 1, "tempered": True},
        general=False,
    ),
    "llada2": Preset(
        "LLaDA2.0",
        "LLaDA2.0's sampler: every very sure token at once.",
        _BY_BLOCKS | {"threshold": 0.95, "tempered": True},
        general=False,
    ),
    "llada2.1": Preset(
        "LLaDA2.1",
        "LLaDA2.1's quality mode: commits sooner, and edits what it then doubts.",
        _EDITING | {"threshold": 0.7, "edit_threshold": 0.5},
        general=False,
    ),
    "llada2.1-fast": Preset(
        "LLaDA2.1 fast",
        "LLaDA2.1's speed mode: commits boldly, and edits at any doubt.",
        _EDITING | {"threshold": 0.5, "edit_threshold": 0},
        general=False,
    ),
    "nemotron": Preset(
        "Nemotron",
        "Nemotron's sampler: a first token from the causal pass, then every sure one at once.",
        _BY_BLOCKS,
        general=False,
    ),
    "gemma": Preset(
        "DiffusionGemma",
        "DiffusionGemma's sampler: rewrites a whole block from noise until it stops changing.",
        _BY_BLOCKS
        | {"block_length": 256, "commit": "renoise", "order": "entropy", "entropy_bound": 0.1}
        | {"temperature": 0.8, "final_temperature": 0.4, "tempered": True}
        | {"stable_steps": 1, "stable_entropy": 0.005},
        general=False,
        steps_a_block=48,
    ),
    "byod": Preset(
        "BYOD",
        "The BYOD demo's sampler: samples among the best three tokens, and commits endings last.",
        {
            "length": 64,
            "block_length": 64,
            "temperature": 0.7,
            "top_k": 3,
            "tempered": True,
            "pace": "round",
            "ending_delay": 1,
            "converge_stop": True,
            "join_endings": False,
        },
        general=False,
    ),
}


GUIDED = "balanced", "guided", "fluent"
SHORT_CANVAS = {"length": 32, "steps": 8}  # encoders run on a CPU, and wander when asked for more
FORMER_DEFAULT = "former-default"  # what a file before version 4 meant by naming no preset


class Given(Mapping[str, Any]):
    """A user's settings, with any preset's name. They have been checked, and are not again."""

    def __init__(self, checked_values: Mapping[str, Any]) -> None:
        self._values = {**checked_values}

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "Given":
        if isinstance(request, Given):
            return request
        name, known = request.get("preset"), (*PRESETS, FORMER_DEFAULT)
        if name is not None and (not isinstance(name, str) or name not in known):
            hint = did_you_mean(str(name)[:60], PRESETS)
            raise SettingsError(
                f"preset must be one of {', '.join(PRESETS)}, not {name!r:.60}{hint}"
            )
        values = checked({key: value for key, value in request.items() if key != "preset"})
        return cls({"preset": name} | values if name else values)

    def changed(self, *removed: str, **values: Any) -> "Given":
        """Returns a copy with changes of our own, which need no check."""
        return Given({k: v for k, v in self.items() if k not in removed} | values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def split_preset(request: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Returns the preset that a request names, and its other settings, checked."""
    values = {**Given.of(request)}
    return values.pop("preset", None), values


def for_sampling(request: Mapping[str, Any]) -> Given:
    """Makes several answers to one prompt differ, unless the user has said otherwise."""
    given = Given.of(request)
    preset = PRESETS[given["preset"]].values if given.get("preset") in PRESETS else {}
    if "temperature" in given or ("temperature" in preset and "choice" not in preset):
        return given
    return given.changed(temperature=preset.get("temperature", 1))
