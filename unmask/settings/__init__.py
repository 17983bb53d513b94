"""How to decode: the one definition, the presets, and how they become parts of the loop."""
