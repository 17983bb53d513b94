"""tiny-llada, made sure of one answer."""

import pytest
from support import EOS


@pytest.fixture
def sure(guided, forwards):
    def generate(text, spare=3, **settings):
        """The canvas is `spare` tokens longer than the text, or shorter if that is negative."""
        ids = guided._engine.checkpoint.tokenizer.encode(text)
        length = settings.pop("length", len(ids) + spare)
        forwards.script = (ids + [EOS] * length)[:length]
        settings = {"steps": 2, "block_length": length, "cache": "none"} | settings
        return guided.generate("Hi", length=length, **settings)

    return generate
