"""How to decode: the one definition, the presets, and how they become parts of the loop."""

from unmask.settings import samplers  # noqa: F401 (registers ours first)
