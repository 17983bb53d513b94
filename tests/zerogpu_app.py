"""Starts app.py under the real `spaces` package, with only the GPU itself left out.

While the file that PAUSE_FILE names exists, each forward takes that many seconds or fails.
"""

import os
import runpy
import time
from pathlib import Path

import emulation  # noqa: F401

from unmask.models.backends.native.forward import Transformer

forward, pause = Transformer.__call__, Path(os.environ["PAUSE_FILE"])


def slowed(model, passes):
    time.sleep(float(pause.read_text()) if pause.exists() else 0)
    return forward(model, passes)


Transformer.__call__ = slowed
runpy.run_path("app.py", run_name="__main__")
