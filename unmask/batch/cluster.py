"""Starts a Ray that contacts nothing but loopback, or joins the user's own cluster.

Each gives the environment variables that its workers need.
"""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unmask.errors import UnmaskError, first_line
from unmask.models.loading.hardware import usable_cores

_HOME = "USERPROFILE" if os.name == "nt" else "HOME"
_LOCAL = {
    "address": "local",
    "include_dashboard": False,
    "object_store_memory": 200 * 2**20,
    "resources": {"TPU": 0},  # if Ray finds one, it asks Google's metadata server about it
}


@contextmanager
def joined_cluster() -> Iterator[dict[str, str]]:
    with _connected({}):
        yield {}


@contextmanager
def local_cluster(workers: int) -> Iterator[dict[str, str]]:
    """Starts Ray with a scratch home folder, and gives the workers the user's back.

    Even with usage statistics off, one of Ray's processes asks the cloud metadata addresses which
    provider it runs on. It skips that only if ~/ray_bootstrap_config.yaml exists.
    """
    # Ray reads these when it is imported. Despite its name, the second works on Linux too: it
    # keeps Ray on loopback, and stops it from finding its address through a public DNS server's.
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    if "RAY_AUTH_TOKEN_PATH" not in os.environ:  # or else Ray keeps one in the home folder
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    threads = max(1, usable_cores() // workers)
    for_workers = {_HOME: str(Path.home()), "OMP_NUM_THREADS": str(threads)}
    with tempfile.TemporaryDirectory(prefix="unmask-ray-", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for_ray = {_HOME: home, "PYTHONUSERBASE": site.getuserbase()}  # for `pip install --user`
        with _connected(for_ray, num_cpus=workers, **_LOCAL):
            yield for_workers


@contextmanager
def _connected(environment: Mapping[str, str], **options: Any) -> Iterator[None]:
    import ray

    try:
        try:
            with _environment(environment):
                ray.init(logging_level=logging.CRITICAL, **options)
        except Exception as error:  # Ray raises many kinds, and bare `Exception` too
            raise UnmaskError(f"Ray could not start: {first_line(error)}.") from error
        yield
    finally:
        ray.shutdown()


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ.update(before)
