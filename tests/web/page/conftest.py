import threading
from dataclasses import replace

import pytest


@pytest.fixture
def hold(guided, monkeypatch):
    """`hold()` makes the model wait, until the event that it gives is set."""
    engine, released = guided._engine, threading.Event()
    model = engine.model

    def waiting(passes):
        released.wait(120)
        return model.denoiser(passes)

    def start():
        released.clear()
        return released

    released.set()
    monkeypatch.setattr(engine, "model", replace(model, denoiser=waiting))
    yield start
    released.set()
