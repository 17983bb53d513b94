"""llama.cpp's C interface, with a check before every call that could abort or go quietly wrong.

`python -m unmask.models.backends.gguf.library FILE` tries a file, so this imports nothing heavy.
"""

import ctypes
import os
import signal
import subprocess
import sys
import weakref
from collections import deque
from pathlib import Path
from typing import Any

import llama_cpp as c
import numpy as np
from numpy.typing import NDArray

from unmask.errors import UnmaskError

_ERROR_LEVEL = 4
_errors: deque[str] = deque(maxlen=4)  # the library gives its reasons only to its log


@c.llama_log_callback
def _log(level: int, text: bytes, _: Any) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip())


c.llama_log_set(_log, None)
c.llama_backend_init()

# Repacking would choose the AMX kernels. As GCC 12 compiles them, they leave the sizes of their
# tiles at zero, and the process ends with an illegal instruction.
_CAN_REPACK = b"AMX_INT8 = 1" not in c.llama_print_system_info()


def _failure(what: str) -> UnmaskError:
    reason = _errors[0].partition(": ")[2].rstrip(".") if _errors else "it gives no reason"
    _errors.clear()
    return UnmaskError(f"llama.cpp cannot {what}: {' '.join(reason.split())[:300]}.")


def can_offload() -> bool:
    return bool(c.llama_supports_gpu_offload())


class Weights:
    def __init__(
        self, path: Path, vocabulary_only: bool = False, repack: bool = True, gpu_layers: int = 0
    ) -> None:
        options = c.llama_model_default_params()
        options.n_gpu_layers, options.vocab_only = gpu_layers, vocabulary_only
        options.use_extra_bufts = repack and _CAN_REPACK
        _errors.clear()
        self.pointer = c.llama_model_load_from_file(os.fsencode(path), options)
        if not self.pointer:
            raise _failure(f"load {path}")
        weakref.finalize(self, c.llama_model_free, self.pointer).atexit = False
        self._vocabulary = c.llama_model_get_vocab(self.pointer)
        self.vocab_size: int = c.llama_vocab_n_tokens(self._vocabulary)

    def tokenize(self, text: str) -> list[int]:
        """Adds nothing around the text, and does not look for control tokens in it."""
        encoded = text.encode()
        ids = (c.llama_token * (3 * len(encoded) + 8))()  # a space may become three bytes
        count = c.llama_tokenize(
            self._vocabulary, encoded, len(encoded), ids, len(ids), False, False
        )
        return ids[:count]

    def piece(self, token_id: int) -> bytes:
        if not 0 <= token_id < self.vocab_size:
            return b""
        size = -c.llama_token_to_piece(self._vocabulary, token_id, None, 0, 0, True)
        buffer = ctypes.create_string_buffer(size)
        c.llama_token_to_piece(self._vocabulary, token_id, buffer, size, 0, True)
        return buffer.raw


class Context:
    """One sequence. Sequences of unequal length in one call can give wrong logits."""

    def __init__(
        self, weights: Weights, positions: int, widest: int, threads: int, exact: bool = False
    ) -> None:
        """Creates a context in which at most `widest` tokens see each other in both directions."""
        options = c.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = positions, widest, widest
        options.n_threads = options.n_threads_batch = threads
        if exact:  # flash attention works in float16, whatever the cache's type
            options.flash_attn_type = c.LLAMA_FLASH_ATTN_TYPE_DISABLED
            options.type_k = options.type_v = c.GGML_TYPE_F32
        _errors.clear()
        self.weights, self.pointer = weights, c.llama_init_from_model(weights.pointer, options)
        if not self.pointer:
            raise _failure(f"make room for {positions:,} tokens")
        weakref.finalize(self, c.llama_free, self.pointer).atexit = False
        self._memory = c.llama_get_memory(self.pointer)  # null for llada and dream
        self.positions = min(positions, c.llama_n_ctx(self.pointer))
        self.widest = min(c.llama_n_batch(self.pointer), c.llama_n_ubatch(self.pointer))
        self._arguments = weights, positions, widest, threads, exact

    def __deepcopy__(self, memo: dict[int, Any]) -> "Context":
        fork = Context(*self._arguments)
        fork.copy_cache_of(self)
        return fork

    def copy_cache_of(self, other: "Context") -> None:
        size = c.llama_state_seq_get_size(other.pointer, 0)
        state = (ctypes.c_uint8 * size)()
        _errors.clear()
        size = c.llama_state_seq_get_data(other.pointer, state, size, 0)
        if not size or not c.llama_state_seq_set_data(self.pointer, state, size, 0):
            raise _failure("move its cache to a larger context")

    def logits(
        self, ids: NDArray[Any], logit_positions: NDArray[Any], start: int = 0, causal: bool = False
    ) -> NDArray[np.float32]:
        """Returns [logit positions, V]. The tokens replace what the cache holds from `start` on."""
        if start + len(ids) > self.positions:
            raise UnmaskError(f"llama.cpp's context of {self.positions:,} tokens is full.")
        if not causal and len(ids) > self.widest:
            raise UnmaskError(f"llama.cpp takes {self.widest:,} tokens at once, not {len(ids):,}.")
        if self._memory:
            c.llama_memory_seq_rm(self._memory, 0, start, -1)
        elif start or causal:
            raise UnmaskError("llama.cpp keeps no keys and values for this architecture.")
        if self._memory and c.llama_memory_seq_pos_max(self._memory, 0) != start - 1:
            raise UnmaskError(f"llama.cpp's cache lacks the tokens before position {start}.")
        c.llama_set_causal_attn(self.pointer, causal)
        logits = np.empty((len(logit_positions), self.weights.vocab_size), np.float32)
        for first in range(0, len(ids), self.widest):
            own = logit_positions - first
            rows = np.flatnonzero((own >= 0) & (own < self.widest))
            self._decode(ids[first : first + self.widest], own[rows], start + first)
            for row in rows.tolist():  # copied now: the next call overwrites them
                found = c.llama_get_logits_ith(self.pointer, int(own[row]))
                if not found:
                    raise _failure("give its logits")
                ctypes.memmove(logits[row].ctypes.data, found, logits[row].nbytes)
        return logits

    def _decode(self, ids: NDArray[Any], logit_positions: NDArray[Any], start: int) -> None:
        tokens, flags = ids.astype(np.int32), np.zeros(len(ids), np.int8)
        positions = np.arange(start, start + len(ids), dtype=np.int32)
        flags[logit_positions] = 1
        batch = c.llama_batch(
            n_tokens=len(ids),
            token=np.ctypeslib.as_ctypes(tokens),
            pos=np.ctypeslib.as_ctypes(positions),
            logits=np.ctypeslib.as_ctypes(flags),
        )
        _errors.clear()
        if c.llama_decode(self.pointer, batch):
            raise _failure("run these tokens")


def quantize(source: Path, out: Path, name: str, threads: int) -> None:
    options = c.llama_model_quantize_default_params()
    options.ftype, options.nthread = getattr(c, f"LLAMA_FTYPE_MOSTLY_{name.upper()}"), threads
    _errors.clear()
    if c.llama_model_quantize(os.fsencode(source), os.fsencode(out), ctypes.byref(options)):
        raise _failure("write the quantized file")


def try_out(path: Path) -> None:
    """Tries the file in another process, because llama.cpp aborts on many a damaged one."""
    trial = subprocess.run(
        [sys.executable, "-P", "-m", __name__, path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GGML_NO_BACKTRACE": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    said = (trial.stderr.strip().splitlines() or [""])[-1]
    if trial.returncode == 1:
        raise UnmaskError(said)
    if trial.returncode == -signal.SIGILL:
        raise UnmaskError("llama-cpp-python was compiled for another processor; reinstall it.")
    if trial.returncode:
        raise UnmaskError(f"{path} is damaged: llama.cpp aborts on it ({said[-200:]}).")


if __name__ == "__main__":
    try:
        tried = Context(Weights(Path(sys.argv[1]), repack=False), 2, 2, threads=1)
        tried.logits(np.zeros(1, np.int64), np.zeros(1, np.int64))
    except UnmaskError as error:
        sys.exit(str(error))
