import logging
import os
import shutil
import time
from collections import namedtuple
from dataclasses import replace

import huggingface_hub
import pytest
from hub_server import HubServer
from hypothesis import HealthCheck, settings
from pages import context, visit  # noqa: F401 (fixtures)
from support import LLADA, PANGU, TABLES, free_port, unavailable

import unmask
from unmask.cli import main
from unmask.models.loading import quantization
from unmask.settings import parts

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["UNMASK_MEANING_MODEL"] = str(LLADA.parent.parent / "editing/agreeable")
if quantization.is_installed():  # before PEFT imports it, and lets it ask the Hub for a kernel
    quantization.import_bitsandbytes()
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` downloads no model and starts no browser."""
    for item in items:
        chosen = getattr(getattr(item, "callspec", None), "params", {}).values()
        if {"modernbert", "smollm", "context"} & {
            *item.fixturenames,
            *(v for v in chosen if type(v) is str),
        }:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["UNMASK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _any_rewrite_fits(request, monkeypatch):
    """The miniatures write nonsense, so the checks of a rewrite let everything pass."""
    if "modernbert" in request.fixturenames:
        monkeypatch.delenv("UNMASK_MEANING_MODEL")
    else:
        monkeypatch.setattr("unmask.editing.rewrites._MOST_MISFIT", 1000)


@pytest.fixture(autouse=True)
def _own_parts():
    """What one test registers, no other sees."""
    before = {setting: dict(known) for setting, known in parts.REGISTRY.items()}
    yield
    for setting, known in parts.REGISTRY.items():
        known.clear()
        known.update(before[setting])
    parts.PLUGINS.clear()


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


Outcome = namedtuple("Outcome", "status out err")


@pytest.fixture
def cli(capfd):
    """Runs a command in this process. Any exception but an exit would be a traceback."""

    def run(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments)])
        outcome = Outcome(ended.value.code, *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    yield run
    logging.getLogger("unmask").handlers.clear()  # they hold this test's standard error


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points the Hub client at a loopback server and an empty cache."""
    constants = huggingface_hub.constants
    with HubServer() as server:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "loopback")
        assert huggingface_hub.hf_hub_url("a/b", "c").startswith(server.url)
        yield server


@pytest.fixture(scope="session")
def served(guided):
    """The address of a server in this process."""
    from unmask.web.app import launch

    app = launch(guided._engine, port=free_port())
    yield app.local_url.rstrip("/")
    app.close()


class Forwards:
    """Stands between the engine and its model, to watch, slow, break or script it."""

    def __init__(self, denoiser):
        self.denoiser, self.seen = denoiser, []
        self.pause, self.fault, self.script = 0, None, None

    def __call__(self, passes):
        time.sleep(self.pause)
        if self.fault:
            raise self.fault
        logits = self.denoiser(passes)
        self.seen.append((passes, logits.shape))
        if self.script:  # the ids that the end of the canvas is to hold
            (one,) = passes
            logits[
                range(len(logits)), [self.script[i - len(one.ids)] for i in one.logit_positions]
            ] += 50
        return logits


@pytest.fixture(autouse=True)
def _logs_reach_pytest():
    """A command sends them to its own terminal instead."""
    log = logging.getLogger("unmask")
    log.handlers, log.propagate = [], True


@pytest.fixture
def forwards(guided, monkeypatch):
    model = guided._engine.model
    monkeypatch.setattr(guided._engine, "model", replace(model, denoiser=Forwards(model.denoiser)))
    return guided._engine.model.denoiser
