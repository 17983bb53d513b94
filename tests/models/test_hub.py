"""Loading from a Hub that is busy, away or gone."""

import json
import time

import huggingface_hub
import pytest
from support import LLADA, PROMPTS

import unmask
from unmask.models.loading import default_model

COUNTED = "2, 3, 4, 5, 6, 7."


@pytest.fixture
def model(hub):
    """tiny-llada on the Hub, with its template in a file of its own."""
    files = {path.name: path.read_bytes() for path in LLADA.iterdir()}
    config = json.loads(files["tokenizer_config.json"])
    files["chat_template.jinja"] = config.pop("chat_template").encode()
    hub.repos["me/model"] = files | {"tokenizer_config.json": json.dumps(config).encode()}
    return "me/model"


@pytest.fixture
def pauses(monkeypatch):
    """The Hub client's, between tries."""
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    return taken


def answer(name):
    return unmask.load(name, scorer=None).generate(PROMPTS[2], length=24).text


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json"])
def test_a_busy_hub_is_not_taken_for_an_absent_file(hub, model, pauses, status, name):
    hub.failing = {name: status}
    with pytest.raises(unmask.UnmaskError, match=f"{name} .* status {status}"):
        answer(model)
    hub.failing = {}
    assert answer(model) == COUNTED


def test_a_mirrors_bare_404_means_absent(hub, model):
    hub.failing = {"generation_config.json": 404}
    assert answer(model) == COUNTED


def test_a_cached_model_loads_at_once_with_no_network(hub, model, pauses):
    assert answer(model) == COUNTED
    hub.__exit__()
    assert answer(model) == COUNTED
    assert unmask.load(model, scorer=None).notices == []
    assert not pauses
    with pytest.raises(unmask.UnmaskError, match="not cached"):
        answer("me/other")


def test_a_cached_model_loads_in_offline_mode_and_a_pinned_one_asks_nothing(
    hub, model, monkeypatch
):
    pinned = f"{model}@{unmask.load(model, scorer=None)._engine.checkpoint.revision}"
    asked = []
    monkeypatch.setattr(hub, "answer", lambda *request: asked.append(request) or (500, {}))
    assert answer(pinned) == COUNTED
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert answer(model) == COUNTED
    assert not asked


def test_what_another_tool_cached_loads_offline_if_it_has_the_weights(hub, model, monkeypatch):
    def cache_offline(names):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        for name in names:
            huggingface_hub.hf_hub_download(model, name)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    cache_offline(["config.json", "tokenizer.json", "tokenizer_config.json"])
    with pytest.raises(unmask.UnmaskError, match="not cached"):
        unmask.load(model, scorer=None)
    cache_offline(hub.repos[model])
    assert answer(model) == COUNTED
    assert "generation_config.json" in unmask.load(model, scorer=None).notices[0]


def test_the_default_model_does_not_depend_on_an_earlier_failure(hub, model, pauses, monkeypatch):
    monkeypatch.setattr(default_model, "SMALL_CHAT", model)
    monkeypatch.setattr(default_model, "MODERNBERT", str(LLADA))
    monkeypatch.setattr("unmask.loader.self_test", lambda engine: None)

    def auto():
        return unmask.load(scorer=None, device="cpu")

    hub.failing = {"config.json": 503}
    assert "status 503" in auto().notices[0]
    hub.failing = {}
    assert auto().model_name == model
