"""What settings have to know of the loaded model and tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from decoding.denoiser import Traits
from decoding.schedule import Layout
from unmask.settings.parts import REGISTRY
from unmask.settings.presets import FORMER_DEFAULT
from unmask.settings.schema import Settings


@dataclass(frozen=True)
class Abilities:
    traits: Traits = field(default_factory=Traits)
    vocab_size: int | None = None
    context: int | None = None
    table_orders: Mapping[str, int] = field(default_factory=dict)  # the first is the default
    short_canvas: bool = False
    has_endings: bool = True
    caches: tuple[str, ...] = ()
    shadows: bool = False
    default_preset: str = "balanced"
    former_preset: str = "guided"  # the default that files before version 4 relied on
    own_presets: tuple[str, ...] = ()  # of the model's authors
    # Changes to the default preset, read from generation_config.json.
    own_values: Mapping[str, Any] = field(default_factory=dict)
    end_of_text: int | None = None  # as opposed to the end of a turn

    def preset(self, name: str | None) -> str:
        """Gives the preset of a request that has this name for one, or none."""
        return self.former_preset if name == FORMER_DEFAULT else name or self.default_preset

    def obstacle(self, setting: str, name: str) -> str | None:
        """Says why this model cannot run a part, as the rest of a sentence that names it."""
        needs = getattr(REGISTRY[setting].get(name), "requires", None)
        if needs == "causal base" and not self.traits.causal_base:
            return "needs a BYOD adapter on its causal base"
        if needs == "shadows" and not self.shadows:
            return "needs a bidirectional model with unshifted logits, run by our own transformer"
        if needs == "no lead" and self.traits.lead:
            return "cannot revise a token that comes from this model's causal pass"
        return None

    def usable_parts(self) -> dict[str, list[str]]:
        return {
            key: [name for name in REGISTRY[key] if not self.obstacle(key, name)]
            for key in REGISTRY
        }


def layout_of(settings: Settings, abilities: Abilities, prompt_length: int) -> Layout:
    block, traits = settings.block_length, abilities.traits
    offset = prompt_length % block if traits.grid else 0
    return Layout(block, settings.small_block or block, traits.lead, offset, bool(traits.block))
