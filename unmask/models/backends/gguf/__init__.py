"""GGUF files, run by stock llama.cpp. Its modules need the optional extra `gguf`."""

from importlib.util import find_spec

from unmask.errors import UnmaskError


def require_extra() -> None:
    if not (find_spec("llama_cpp") and find_spec("gguf")):
        raise UnmaskError(
            "GGUF files need the gguf extra, which compiles llama.cpp; in unmask's folder run: "
            "pip install -e '.[gguf]'"
        )
