"""Starts app.py under the real `spaces` package, with only the GPU itself left out.

While the file that PAUSE_FILE names exists, each forward takes that many seconds or fails.
"""

import os
import runpy
import time
from pathlib import Path

import torch


def not_a_bad_fork():
    return False


torch.version.cuda = "12.8"
torch._C._cuda_init = lambda: None
torch.cuda._is_in_bad_fork = not_a_bad_fork

import spaces.zero.torch  # noqa: E402

from unmask.models.transformer.forward import Transformer  # noqa: E402

spaces.zero.torch.init = lambda uuid: None
spaces.zero.torch.move = lambda callback=None: None
forward, pause = Transformer.__call__, Path(os.environ["PAUSE_FILE"])


def slowed(model, passes):
    time.sleep(float(pause.read_text()) if pause.exists() else 0)
    return forward(model, passes)


Transformer.__call__ = slowed
runpy.run_path("app.py", run_name="__main__")
