"""transformers and bitsandbytes can download a kernel from the Hub and run it, without asking.

That is remote code, so they may not while unmask loads a model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

from unmask.errors import UnmaskError


def _refuse(repo: str, *more: Any, **options: Any) -> NoReturn:
    raise UnmaskError(
        f"The model asks for code from {repo!r:.100}, and unmask runs no remote code."
    )


@contextmanager
def refusing_hub_kernels() -> Iterator[None]:
    # transformers comes first, as its import would otherwise keep our stand-in for good.
    with (
        patch("transformers.integrations.hub_kernels.get_kernel_hub", _refuse, create=True),
        patch("kernels.get_kernel", _refuse),
    ):
        yield
