"""The one definition of the settings. The flags, the page and the API's schema come from it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from unmask.settings.parts import REGISTRY, Option, Part, chosen, only_with, those_that

MOST_TOKENS = 1_000_000
MOST_STEPS = 2**31

Needs = Mapping[str, tuple[object, ...]]  # setting -> the values that it must have
_LATTICE: Needs = {"choice": ("viterbi", "sample")}
_TRIGRAMS: Needs = {**_LATTICE, "ngram_order": (3,)}
_PENALTY: Needs = {**_LATTICE, "repetition": ("expected", "candidates", "risk", "doubled")}
_ALONE: Needs = {"choice": ("independent",)}
_SCHEDULE: Needs = {"commit": ("schedule",)}

CONSTRAINTS = "regex", "json_schema", "one_of"

Tokens = Annotated[int, Field(ge=1, le=MOST_TOKENS)]
Count = Annotated[int, Field(ge=1, le=MOST_STEPS)]
Whole = Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,8})$")]  # JSON's keys are text
Text = Annotated[str, Field(min_length=1, max_length=1000)]
Clip = Annotated[float, Field(ge=0, le=100)]


def _setting(default: Any, group: str, about: str, needs: Needs | None = None, **range: Any) -> Any:
    needed: dict[str, Any] = {name: list(values) for name, values in (needs or {}).items()}
    extra: dict[str, Any] = {"x-group": group, "x-needs": needed}
    return Field(default, description=about, json_schema_extra=extra, **range)


def _list_the_parts(schema: dict[str, Any]) -> None:
    for name, known in REGISTRY.items():
        described = schema["properties"][name]
        if known:
            described.get("items", described)["enum"] = [*known]


class Settings(BaseModel):
    """How to decode. What is left out comes from a preset."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        json_schema_extra=_list_the_parts,
    )

    length: Tokens = _setting(
        128, "Canvas", "Tokens in the answer, or in its starting canvas if it may grow."
    )
    max_length: Tokens | None = _setting(
        None, "Canvas", "Lets the answer grow to this many tokens, until the model ends it."
    )
    growth: Literal["double", "gradual"] = _setting(
        "double",
        "Canvas",
        "How a bidirectional model's canvas grows: by doubling, or by 64 tokens as it writes.",
    )
    steps: Count = _setting(
        128, "Canvas", "The most denoising steps for the starting canvas. Fewer is faster."
    )
    block_length: Tokens = _setting(
        128, "Canvas", "Tokens per block. Blocks are filled from left to right."
    )
    small_block: Tokens | None = _setting(
        None, "Canvas", "Commit inside a block in windows of this size, left to right."
    )
    cache: Literal["none", "prefix", "dual"] = _setting(
        "none", "Canvas", "Reuse keys and values within a block: faster, and approximate."
    )

    drafts: int = _setting(
        0,
        "Canvas",
        "Speculative decoding: how many canvases one model call reads. The answer is the same.",
        ge=0,
        le=32,
    )

    choice: Literal["independent", "viterbi", "sample"] = _setting(
        "independent",
        "Choice",
        "Choose each token alone, take the lattice's best path, or sample a path.",
    )
    temperature: float = _setting(
        0.0,
        "Choice",
        "0 takes the most probable tokens. Above 0 they are sampled, and higher is more varied.",
        {"choice": ("independent", "sample")},
        ge=0,
    )
    top_k: int = _setting(
        0, "Choice", "Candidates per position. 0 is no limit, for choice=independent only.", ge=0
    )
    top_p: float = _setting(
        1.0,
        "Choice",
        "Sample from the fewest tokens that hold this much probability.",
        _ALONE,
        gt=0,
        le=1,
    )
    final_temperature: float | None = _setting(
        None, "Choice", "The temperature falls toward this over each block's steps.", _ALONE, ge=0
    )
    tempered: bool = _setting(
        False,
        "Choice",
        "Take confidence after temperature, top_k and top_p, and entropy after temperature.",
        _ALONE,
    )
    cfg_scale: float = _setting(
        0.0, "Choice", "Classifier-free guidance: follow the prompt harder.", ge=0, le=1e6
    )
    seed: int | None = _setting(None, "Choice", "Replays a run. Left out, one is drawn.")

    logit_bias: dict[Whole, Annotated[float, Field(ge=-100, le=100)]] = _setting(
        {}, "Logits", "Numbers to add to the logits, by token id.", max_length=1024
    )
    presence_penalty: float = _setting(
        0.0,
        "Logits",
        "Subtracted from the logit of each token that the answer already holds.",
        ge=-2,
        le=2,
    )
    frequency_penalty: float = _setting(
        0.0,
        "Logits",
        "Subtracted from a token's logit once for each time that the answer holds it.",
        ge=-2,
        le=2,
    )
    processors: list[str] = _setting(
        [], "Logits", "Logits processors of your own, by name, applied in turn.", max_length=16
    )

    order: str = _setting("confidence", "Commitment", "Which open positions are committed first.")
    left_bias: float = _setting(
        0.0,
        "Commitment",
        "Favours earlier positions: each one further right counts exp(−left_bias) times as much.",
        {"order": those_that("order", "is_probability")},
        ge=0,
        le=1,
    )
    check_every: Count = _setting(
        4,
        "Commitment",
        "Steps between checks by the causal base model. Each check costs a forward.",
        only_with("check_every"),
    )
    commit: str = _setting(
        "schedule",
        "Commitment",
        "How many tokens a step commits: a fixed number, or all that a rule is sure of.",
    )
    pace: Literal["front", "round", "ceil"] = _setting(
        "front",
        "Commitment",
        "How the schedule rounds when the tokens do not divide among the steps.",
        _SCHEDULE,
    )
    threshold: float = _setting(
        0.9,
        "Commitment",
        "Commit every position at least this confident.",
        only_with("threshold"),
        ge=0,
        le=1,
    )
    apd_aggressiveness: float = _setting(
        0.0,
        "Commitment",
        "Lowers the falling threshold of adaptive parallel decoding (commit=apd).",
        only_with("apd_aggressiveness"),
        ge=0,
        le=1,
    )
    entropy_bound: float = _setting(
        0.1,
        "Commitment",
        "The most that the entropies of a step's commits may sum to, in nats, without the largest.",
        only_with("entropy_bound"),
        ge=0,
    )
    profile_margin: float = _setting(
        0.25,
        "Commitment",
        "By how much a step's commits together must be likelier than any alternative.",
        only_with("profile_margin"),
        ge=0,
        le=1,
    )
    leap_threshold: float = _setting(
        0.75,
        "Commitment",
        "The confidence that is enough near a position that passes threshold.",
        only_with("leap_threshold"),
        ge=0,
        le=1,
    )
    leap_radius: int = _setting(
        4,
        "Commitment",
        "How many positions away still counts as near.",
        only_with("leap_radius"),
        ge=0,
        le=MOST_TOKENS,
    )
    verify_threshold: float = _setting(
        0.9,
        "Commitment",
        "A token that is less probable when rechecked may be reopened.",
        only_with("verify_threshold"),
        ge=0,
        le=1,
    )
    edit_threshold: float = _setting(
        0.5,
        "Commitment",
        "A written token is replaced by another whose confidence is above this.",
        only_with("edit_threshold"),
        ge=0,
        le=1,
    )
    edit_steps: int = _setting(
        16,
        "Commitment",
        "The most extra steps that may edit a block once it is full.",
        only_with("edit_steps"),
        ge=1,
        le=64,
    )
    stable_steps: int = _setting(
        1,
        "Commitment",
        "A block ends early once it has not changed for this many steps.",
        only_with("stable_steps"),
        ge=0,
        le=1024,
    )
    stable_entropy: float = _setting(
        0.005,
        "Commitment",
        "A block may end early only if its mean entropy, in nats, is below this.",
        only_with("stable_entropy"),
        ge=0,
    )
    remask: int = _setting(
        0,
        "Commitment",
        "How many of the least confident tokens are masked again before each step.",
        ge=0,
    )

    reopen_rule: str = _setting(
        "off", "Commitment", "A rule of your own that turns committed tokens back into masks."
    )
    options: dict[str, Option] = _setting(
        {}, "Commitment", "Arguments for the orders, rules, processors and scores of your own."
    )

    tables: str | None = _setting(
        None, "Guidance", "Which of the loaded n-gram tables to use.", _LATTICE
    )
    ngram_order: Literal[2, 3] = _setting(2, "Guidance", "2 for pairs, 3 for triples.", _LATTICE)
    ngram_weight: float = _setting(
        1.0, "Guidance", "How much the tables count beside the model.", _LATTICE, ge=0, le=5
    )
    sure_threshold: float = _setting(
        1.0,
        "Guidance",
        "The model alone decides a position whose favourite is at least this probable. 1 is off.",
        _LATTICE,
        ge=0,
        le=1,
    )
    pair_score: str = _setting(
        "pmi",
        "Guidance",
        "How two neighbouring tokens are scored. smoothed also penalises unseen pairs.",
        _LATTICE,
    )
    pmi_min_count: Count = _setting(
        1,
        "Guidance",
        "Pairs that were seen fewer times than this score 0.",
        {**_LATTICE, "pair_score": ("pmi",)},
    )
    pmi_clip: Clip = _setting(
        2.0,
        "Guidance",
        "Limits a pair's score to plus or minus this.",
        {**_LATTICE, "pair_score": ("pmi",)},
    )
    trigram_weight: Clip = _setting(
        0.5, "Guidance", "The weight of triples, relative to that of pairs.", _TRIGRAMS
    )
    trigram_min_count: Count = _setting(
        2, "Guidance", "Triples that were seen fewer times than this score 0.", _TRIGRAMS
    )
    trigram_clip: Clip = _setting(
        2.0, "Guidance", "Limits a triple's score to plus or minus this.", _TRIGRAMS
    )

    repetition: Literal["off", "expected", "candidates", "risk", "doubled"] = _setting(
        "off",
        "Repetition",
        "Penalise a pair that the block also offers earlier, or a doubled token.",
        _LATTICE,
    )
    repetition_strength: float = _setting(
        1.0, "Repetition", "The weight of the repetition penalty.", _PENALTY, ge=0, le=10
    )
    repetition_fade: bool = _setting(
        True, "Repetition", "Fade the repetition penalty out over the first steps.", _PENALTY
    )
    fade_steps: Count = _setting(
        6,
        "Repetition",
        "The step at which the repetition penalty reaches 0.",
        {**_PENALTY, "repetition_fade": (True,)},
    )
    phrase_penalty: Clip = _setting(
        0.0,
        "Repetition",
        "Keeps guided text from looping. It is subtracted from each pair of tokens that the answer "
        "already holds, and twice from each such triple.",
        _LATTICE,
    )

    regex: str | None = _setting(
        None, "Output", "A regular expression that the whole answer matches."
    )
    json_schema: dict[str, JsonValue] | None = _setting(
        None, "Output", "A JSON schema that the answer satisfies."
    )
    one_of: list[str] | None = _setting(
        None, "Output", "A list of texts. The answer is exactly one of them.", min_length=1
    )
    schema_in_prompt: bool = _setting(
        False, "Output", "Show json_schema to a chat model, so that it can read the descriptions."
    )
    pins: dict[Whole, Text] = _setting(
        {},
        "Output",
        "Text that must stand at given token positions of the answer.",
        max_length=1024,
    )
    ban: list[Text] = _setting(
        [], "Output", "Words or phrases that may not appear, in any letter case.", max_length=256
    )
    stop: list[Text] = _setting(
        [], "Output", "The answer ends just before the first of these texts.", max_length=64
    )

    tools: list[dict[str, JsonValue]] = _setting(
        [], "Chat", "Functions that the model may call, as OpenAI's tool objects."
    )
    tool_choice: str | dict[str, JsonValue] = _setting(
        "auto", "Chat", "auto, required, none, or the name of the tool that must be called."
    )
    parallel_tool_calls: bool = _setting(True, "Chat", "Allow several calls in one answer.")
    template_arguments: dict[str, JsonValue] = _setting(
        {}, "Chat", "Variables for the model's chat template, such as enable_thinking."
    )

    min_tokens: int = _setting(
        0, "Stopping", "No ending before this many tokens.", ge=0, le=MOST_TOKENS
    )
    ending_delay: float = _setting(
        0.0,
        "Stopping",
        "Holds back endings, for longer answers. Use 0 for off, or a value of 1 or more.",
        ge=0,
    )
    suppress_ending: Literal["off", "logits", "confidence"] = _setting(
        "off",
        "Stopping",
        "As in LLaDA's evaluation: forbid end-of-text, or give every ending a confidence of 0.",
    )
    early_stop: bool = _setting(
        True, "Stopping", "Stop once an ending and every token before it are committed."
    )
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
    def uses_tables(self) -> bool:
        """A pair score of the user's own needs them only for triples."""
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
