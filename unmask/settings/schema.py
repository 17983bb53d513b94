"""The one definition of the settings. The flags, the page and the API's schema come from it.

A class is a group, and a field's docstring is its help. A dict in an annotation gives the values
that other settings must have for this one to have an effect.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeFloat, NonNegativeInt

from unmask.settings.parts import REGISTRY, Option, Part, chosen, only_with

MOST_TOKENS = 1_000_000
MOST_STEPS = 2**31
CONSTRAINTS = "regex", "json_schema", "one_of"

_LATTICE: dict[str, tuple[object, ...]] = {"choice": ("viterbi", "sample")}
_PMI = {**_LATTICE, "pair_score": ("pmi",)}
_TRIGRAMS = {**_LATTICE, "ngram_order": (3,)}
_PENALTY = {**_LATTICE, "repetition": ("expected", "candidates", "risk", "doubled")}
_ALONE = {"choice": ("independent",)}
_SCHEDULE = {"commit": ("schedule",)}
_PROBABILITIES = [name for name, part in REGISTRY["order"].items() if part and part.is_probability]

Tokens = Annotated[int, Field(ge=1, le=MOST_TOKENS)]
Count = Annotated[int, Field(ge=1, le=MOST_STEPS)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Whole = Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,8})$")]  # JSON's keys are text
Text = Annotated[str, Field(min_length=1, max_length=1000)]
Clip = Annotated[float, Field(ge=0, le=100)]
Repeats = Literal["off", "expected", "candidates", "risk", "doubled"]


class _Group(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class _Canvas(_Group):
    length: Tokens = 128
    """Tokens in the answer, or in its starting canvas if it may grow."""
    max_length: Tokens | None = None
    """Lets the answer grow to this many tokens, until the model ends it."""
    growth: Literal["double", "gradual"] = "double"
    """How a bidirectional model's canvas grows: by doubling, or by 64 tokens as it writes."""
    steps: Count = 128
    """The most denoising steps for the starting canvas. Fewer is faster."""
    block_length: Tokens = 128
    """Tokens per block. Blocks are filled from left to right."""
    small_block: Tokens | None = None
    """Commit inside a block in windows of this size, left to right."""
    cache: Literal["none", "prefix", "dual"] = "none"
    """Reuse keys and values within a block: faster, and approximate."""
    drafts: int = Field(default=0, ge=0, le=32)
    """Speculative decoding: how many canvases one model call reads. The answer is the same."""
    beams: Annotated[int, Field(ge=1, le=8)] = 1
    """How many different commits a step tries. One model call reads them, and the best goes on."""


class _Choice(_Group):
    choice: Literal["independent", "viterbi", "sample"] = "independent"
    """Choose each token alone, take the lattice's best path, or sample a path."""
    temperature: Annotated[NonNegativeFloat, {"choice": ("independent", "sample")}] = 0.0
    """0 takes the most probable tokens. Above 0 they are sampled, and higher is more varied."""
    top_k: NonNegativeInt = 0
    """Candidates per position. 0 is no limit, for choice=independent only."""
    top_p: Annotated[float, _ALONE] = Field(default=1.0, gt=0, le=1)
    """Sample from the fewest tokens that hold this much probability."""
    final_temperature: Annotated[NonNegativeFloat | None, _ALONE] = None
    """The temperature falls toward this over each block's steps."""
    tempered: Annotated[bool, _ALONE] = False
    """Take confidence after temperature, top_k and top_p, and entropy after temperature."""
    cfg_scale: float = Field(default=0.0, ge=0, le=1000000.0)
    """Classifier-free guidance: follow the prompt harder."""
    seed: int | None = None
    """Replays a run. Left out, one is drawn."""


class _Logits(_Group):
    logit_bias: dict[Whole, Annotated[float, Field(ge=-100, le=100)]] = Field(
        default={}, max_length=1024
    )
    """Numbers to add to the logits, by token id."""
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    """Subtracted from the logit of each token that the answer already holds."""
    frequency_penalty: float = Field(default=0.0, ge=-2, le=2)
    """Subtracted from a token's logit once for each time that the answer holds it."""
    processors: list[str] = Field(default=[], max_length=16)
    """Logits processors of your own, by name, applied in turn."""


class _Commitment(_Group):
    order: str = "confidence"
    """Which open positions are committed first."""
    left_bias: Annotated[Fraction, {"order": _PROBABILITIES}] = 0.0
    """Favours earlier positions: each one further right counts exp(−left_bias) times as much."""
    check_every: Count = 4
    """Steps between checks by the causal base model. Each check costs a forward."""
    commit: str = "schedule"
    """How many tokens a step commits: a fixed number, or all that a rule is sure of."""
    pace: Annotated[Literal["front", "round", "ceil"], _SCHEDULE] = "front"
    """How the schedule rounds when the tokens do not divide among the steps."""
    threshold: Fraction = 0.9
    """Commit every position at least this confident."""
    apd_aggressiveness: Fraction = 0.0
    """Lowers the falling threshold of adaptive parallel decoding (commit=apd)."""
    entropy_bound: NonNegativeFloat = 0.1
    """The most that the entropies of a step's commits may sum to, in nats, without the largest."""
    profile_margin: Fraction = 0.25
    """By how much a step's commits together must be likelier than any alternative."""
    leap_threshold: Fraction = 0.75
    """The confidence that is enough near a position that passes threshold."""
    leap_radius: int = Field(default=4, ge=0, le=MOST_TOKENS)
    """How many positions away still counts as near."""
    verify_threshold: Fraction = 0.9
    """A token that is less probable when rechecked may be reopened."""
    edit_threshold: Fraction = 0.5
    """A written token is replaced by another whose confidence is above this."""
    edit_steps: int = Field(default=16, ge=1, le=64)
    """The most extra steps that may edit a block once it is full."""
    stable_steps: int = Field(default=1, ge=0, le=1024)
    """A block ends early once it has not changed for this many steps."""
    stable_entropy: NonNegativeFloat = 0.005
    """A block may end early only if its mean entropy, in nats, is below this."""
    remask: NonNegativeInt = 0
    """How many of the least confident tokens are masked again before each step."""
    reopen_rule: str = "off"
    """A rule of your own that turns committed tokens back into masks."""
    options: dict[str, Option] = {}
    """Arguments for the orders, rules, processors and scores of your own."""


class _Guidance(_Group):
    tables: Annotated[str | None, _LATTICE] = None
    """Which of the loaded n-gram tables to use."""
    ngram_order: Annotated[Literal[2, 3], _LATTICE] = 2
    """2 for pairs, 3 for triples."""
    ngram_weight: Annotated[float, _LATTICE] = Field(default=1.0, ge=0, le=5)
    """How much the tables count beside the model."""
    sure_threshold: Annotated[Fraction, _LATTICE] = 1.0
    """The model alone decides a position whose favourite is at least this probable. 1 is off."""
    pair_score: Annotated[str, _LATTICE] = "pmi"
    """How two neighbouring tokens are scored. smoothed also penalises unseen pairs."""
    pmi_min_count: Annotated[Count, _PMI] = 1
    """Pairs that were seen fewer times than this score 0."""
    pmi_clip: Annotated[Clip, _PMI] = 2.0
    """Limits a pair's score to plus or minus this."""
    trigram_weight: Annotated[Clip, _TRIGRAMS] = 0.5
    """The weight of triples, relative to that of pairs."""
    trigram_min_count: Annotated[Count, _TRIGRAMS] = 2
    """Triples that were seen fewer times than this score 0."""
    trigram_clip: Annotated[Clip, _TRIGRAMS] = 2.0
    """Limits a triple's score to plus or minus this."""


class _Repetition(_Group):
    repetition: Annotated[Repeats, _LATTICE] = "off"
    """Penalise a pair that the block also offers earlier, or a doubled token."""
    repetition_strength: Annotated[float, _PENALTY] = Field(default=1.0, ge=0, le=10)
    """The weight of the repetition penalty."""
    repetition_fade: Annotated[bool, _PENALTY] = True
    """Fade the repetition penalty out over the first steps."""
    fade_steps: Annotated[Count, {**_PENALTY, "repetition_fade": (True,)}] = 6
    """The step at which the repetition penalty reaches 0."""
    phrase_penalty: Annotated[Clip, _LATTICE] = 0.0
    """Keeps guided text from looping. It is subtracted from each pair of tokens that the answer
    already holds, and twice from each such triple."""


class _Output(_Group):
    regex: str | None = None
    """A regular expression that the whole answer matches."""
    json_schema: dict[str, JsonValue] | None = None
    """A JSON schema that the answer satisfies."""
    one_of: list[str] | None = Field(default=None, min_length=1)
    """A list of texts. The answer is exactly one of them."""
    schema_in_prompt: bool = False
    """Show json_schema to a chat model, so that it can read the descriptions."""
    pins: dict[Whole, Text] = Field(default={}, max_length=1024)
    """Text that must stand at given token positions of the answer."""
    ban: list[Text] = Field(default=[], max_length=256)
    """Words or phrases that may not appear, in any letter case."""
    stop: list[Text] = Field(default=[], max_length=64)
    """The answer ends just before the first of these texts."""


class _Chat(_Group):
    tools: list[dict[str, JsonValue]] = []
    """Functions that the model may call, as OpenAI's tool objects."""
    tool_choice: str | dict[str, JsonValue] = "auto"
    """auto, required, none, or the name of the tool that must be called."""
    parallel_tool_calls: bool = True
    """Allow several calls in one answer."""
    template_arguments: dict[str, JsonValue] = {}
    """Variables for the model's chat template, such as enable_thinking."""


class _Stopping(_Group):
    min_tokens: int = Field(default=0, ge=0, le=MOST_TOKENS)
    """No ending before this many tokens."""
    ending_delay: NonNegativeFloat = 0.0
    """Holds back endings, for longer answers. Use 0 for off, or a value of 1 or more."""
    suppress_ending: Literal["off", "logits", "confidence"] = "off"
    """As in LLaDA's evaluation: forbid end-of-text, or give every ending a confidence of 0."""
    early_stop: bool = True
    """Stop once an ending and every token before it are committed."""
    join_endings: Annotated[bool, {"early_stop": (True,)}] = True
    """Commit a window's open positions together when all of them predict an ending."""
    converge_stop: Annotated[bool, _SCHEDULE] = False
    """Accept a block whose prediction has stopped changing."""


def _annotate(schema: dict[str, Any]) -> None:
    """Adds each setting's group, what it needs to have an effect, and the registered parts."""
    for group in _Group.__subclasses__():
        for name, field in group.model_fields.items():
            needs = next((one for one in field.metadata if isinstance(one, dict)), only_with(name))
            own = schema["properties"][name]
            own["description"] = " ".join(own["description"].split())
            own["x-group"] = group.__name__.strip("_")
            own["x-needs"] = {other: [*values] for other, values in needs.items()}
            if REGISTRY.get(name):
                own.get("items", own)["enum"] = [*REGISTRY[name]]


class Settings(  # Pydantic lists the fields of the last base first
    _Stopping, _Chat, _Output, _Repetition, _Guidance, _Commitment, _Logits, _Choice, _Canvas
):
    """How to decode. What is left out comes from a preset."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, json_schema_extra=_annotate
    )

    @property
    def uses_lattice(self) -> bool:
        return self.choice != "independent"

    @property
    def uses_tables(self) -> bool:
        """Tells whether tables are read. A user's own pair score needs them only for triples."""
        scores_them = REGISTRY["pair_score"].get(self.pair_score) is None or self.ngram_order == 3
        return self.uses_lattice and self.ngram_weight > 0 and scores_them

    @property
    def is_constrained(self) -> bool:
        return is_constrained(vars(self))

    @property
    def cap(self) -> int:
        """The most tokens that the answer may have."""
        return max(self.length, self.max_length or 0)

    @property
    def parts(self) -> list[Part]:
        return chosen(vars(self))

    @property
    def reopens(self) -> bool:
        """Whether a committed token may become a mask again."""
        return bool(self.remask) or any(part.reopens for part in self.parts)

    @property
    def revises(self) -> bool:
        """Whether a written token may be replaced."""
        return any(part.replaces for part in self.parts)


def is_constrained(values: Mapping[str, Any]) -> bool:
    calls = bool(values.get("tools")) and values.get("tool_choice") != "none"
    return calls or any(values.get(name) is not None for name in CONSTRAINTS)
