"""A call to the original Space's `/generate`, and its translation to our settings."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unmask.errors import SettingsError
from unmask.settings.abilities import Abilities
from unmask.settings.schema import Settings
from unmask.settings.unused_settings import notices_for

_QUESTION = "What do you know about Amsterdam?"
_TABLES = {
    "Original bigram": ("original", 2),
    "Expanded bigram": ("expanded", 2),
    "Expanded bigram + trigram": ("expanded", 3),
}
_PENALISED = "PMI Viterbi + Repetition Penalty"


class OriginalCall(BaseModel):
    """Its parameters, in their order."""

    model_config = ConfigDict(allow_inf_nan=False)

    question: str = _QUESTION
    system_prompt: str = "You are a helpful assistant."
    max_new_tokens: int = Field(64, ge=1, le=512)
    num_steps: int = Field(64, ge=1, le=512)
    block_length: int = Field(64, ge=1, le=512)
    temperature: float = Field(1.0, ge=0, le=2)
    top_k: int = Field(16, ge=1, le=100)
    pause_per_step: float = Field(0, ge=0, le=1)
    trajectory_color_mode: Literal[
        "No coloring", "Prediction probability", "Prediction iteration"
    ] = "Prediction iteration"
    remasking_strategy: Literal[
        "Confidence-guided", "Random", "Bigram Viterbi", "PMI Viterbi + Repetition Penalty"
    ] = "Bigram Viterbi"
    revisable_tokens: bool = False
    ar_check_interval: int = Field(4, ge=1, le=16)
    delay_eos_eot: bool = True
    early_stopping: bool = True
    bigram_model_path: str = "bigram.pt"
    bigram_scoring_method: Literal["PMI bigram", "Conditional bigram"] = "PMI bigram"
    pmi_min_count: int = Field(1, ge=0)
    pmi_clip: float = Field(2.0, ge=0)
    generation_seed: int = Field(-1, le=2**31 - 1)
    measure_decoding: bool = False
    bigram_eos_delay_penalty: float = Field(10, ge=1)
    bigram_remasking_confidence: Literal["Diffusion probability", "Viterbi path margin"] = (
        "Diffusion probability"
    )
    repetition_penalty_strength: float = Field(1.0, ge=0, le=10)
    adaptive_parallel_decoding: bool = False
    sequence_sampling: bool = False
    count_all_candidate_bigrams: bool = False
    bigram_weight: float = Field(1.0, ge=0, le=5)
    repetition_risk_penalty: bool = False
    decay_repetition_penalty: bool = False
    apd_aggressiveness: float = Field(0, ge=0, le=1)
    ngram_guidance: Literal["Original bigram", "Expanded bigram", "Expanded bigram + trigram"] = (
        "Original bigram"
    )

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "OriginalCall":
        try:
            call = cls(**{name: value for name, value in arguments.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise SettingsError(f"{fault['loc'][0]}: {fault['msg']}.") from None
        if call.revisable_tokens and not call.adaptive_parallel_decoding:
            raise SettingsError("revisable_tokens is not offered here; use remask with /decode.")
        return call

    @property
    def prompt(self) -> str:
        """The original has no system turn."""
        question = self.question.strip() or _QUESTION
        return "\n\n".join(filter(None, [self.system_prompt.strip(), question]))

    @property
    def guided(self) -> bool:
        return self.remasking_strategy in ("Bigram Viterbi", _PENALISED)

    def settings(self, table_orders: Mapping[str, int]) -> tuple[dict[str, Any], list[str]]:
        """And notes on what could not be done as asked."""
        apd, penalised = self.adaptive_parallel_decoding, self.remasking_strategy == _PENALISED
        order = "confidence"
        if self.remasking_strategy == "Random" and not apd:
            order = "random"
        if self.guided and self.bigram_remasking_confidence == "Viterbi path margin" and not apd:
            order = "path_margin"
        counted = "candidates" if self.count_all_candidate_bigrams else "expected"
        conditional = self.bigram_scoring_method == "Conditional bigram" and not penalised
        joint = "sample" if self.sequence_sampling else "viterbi"
        settings = {
            "preset": "space",
            "length": self.max_new_tokens,
            "steps": self.num_steps,
            "block_length": self.block_length,
            "choice": joint if self.guided else "independent",
            "temperature": self.temperature,
            "top_k": self.top_k,
            "seed": None if self.generation_seed < 0 else self.generation_seed,
            "order": order,
            "commit": "apd" if apd else "schedule",
            "apd_aggressiveness": self.apd_aggressiveness,
            "ngram_weight": self.bigram_weight,
            "pair_score": "conditional" if conditional else "pmi",
            "pmi_min_count": max(1, self.pmi_min_count),
            "pmi_clip": min(self.pmi_clip, 100),
            "repetition": ("risk" if self.repetition_risk_penalty else counted)
            if penalised
            else "off",
            "repetition_strength": self.repetition_penalty_strength,
            "repetition_fade": self.decay_repetition_penalty,
            "ending_delay": self.bigram_eos_delay_penalty if self.delay_eos_eot else 0,
            "early_stop": self.early_stopping,
            "join_endings": False,  # as in the original
            "converge_stop": self.early_stopping,
        }
        tables, notes = self._tables(table_orders) if self.guided else ({}, [])
        return settings | tables, notes

    def idle(self, asked: Mapping[str, Any], used: Settings, abilities: Abilities) -> list[str]:
        """Notes on what the caller changed to no effect. Every call states every setting."""
        usual, _ = OriginalCall.of({}).settings(abilities.table_orders)
        changed = {name: value for name, value in asked.items() if value != usual.get(name)}
        unused = ["ar_check_interval has no effect"] * (self.ar_check_interval != 4)
        return unused + [note.rstrip(".") for note in notices_for(changed, used, abilities)]

    def _tables(self, orders: Mapping[str, int]) -> tuple[dict[str, Any], list[str]]:
        name, order = _TABLES[self.ngram_guidance]
        notes = [] if self.bigram_model_path == "bigram.pt" else ["bigram_model_path is ignored"]
        if not orders:
            return {"ngram_weight": 0}, [*notes, "no tables are loaded, so guidance is off"]
        used = name if name in orders else max(orders, key=lambda one: orders[one] >= order)
        if used != name:
            notes.append(f"the {name} tables are not loaded, so the {used} tables are used")
        if orders[used] < order:
            notes.append("the tables have no trigrams")
        return {"tables": used, "ngram_order": min(order, orders[used])}, notes
