import os
import shutil

import pytest
from hypothesis import HealthCheck, settings
from support import LLADA, PANGU, TABLES, unavailable

import unmask

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["UNMASK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def plain():
    return unmask.load(LLADA, scorer=None, device="cpu")


@pytest.fixture(scope="session")
def guided():
    return unmask.load(LLADA, scorer=TABLES, device="cpu")


@pytest.fixture(scope="session")
def pangu():
    return unmask.load(PANGU, scorer=None, device="cpu")


@pytest.fixture(scope="session")
def modernbert():
    return downloaded("answerdotai/ModernBERT-base", scorer="auto")


@pytest.fixture(scope="session")
def smollm():
    return downloaded(
        "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
    )


def downloaded(name, scorer=None):
    try:
        return unmask.load(name, scorer=scorer, device="cpu")
    except unmask.UnmaskError as error:
        if "Cannot get" not in str(error):
            raise
        unavailable(str(error))


@pytest.fixture
def llada_copy(tmp_path):
    return shutil.copytree(LLADA, tmp_path / "model")
