"""Starts app.py under the real `spaces` package, with only the GPU itself left out.

While the file that PAUSE_FILE names exists, each forward takes that many seconds or fails. While
the file `loading` beside it exists, a new worker waits that many seconds for its weights.
"""

import os
import runpy
import time
from pathlib import Path

import emulation  # noqa: F401
from spaces.zero import torch as zero_torch

from unmask.models.backends.native.transformer import Transformer

forward, pause = Transformer.__call__, Path(os.environ["PAUSE_FILE"])


def slowed(model, passes):
    time.sleep(float(pause.read_text()) if pause.exists() else 0)
    return forward(model, passes)


def slowly_moved(**arguments):
    time.sleep(float(loading.read_text()) if loading.exists() else 0)
    return move(**arguments)


move, loading = zero_torch.move, pause.with_name("loading")
Transformer.__call__, zero_torch.move = slowed, slowly_moved
runpy.run_path("app.py", run_name="__main__")
