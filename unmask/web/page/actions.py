"""The page's calls that need no model, and so pass no queue."""

import base64
import json
import tempfile
import threading
from pathlib import Path
from typing import Any

from unmask.errors import UnmaskError
from unmask.runs import exports, snippets, traces
from unmask.runs.feed import whole
from unmask.settings.schema import CONSTRAINTS
from unmask.web.page import forms, stored_forms
from unmask.web.page.ledger import Ledger
from unmask.web.worker import Worker

_LONGEST_CANVAS = 16_384  # tokens
_ONLY_AS_TYPED = dict.fromkeys(["seed", *CONSTRAINTS])


class Actions:
    def __init__(self, worker: Worker, ledger: Ledger) -> None:
        self._worker, self._ledger = worker, ledger
        self._heavy = threading.Semaphore(2)

    def call(self, sent: Any) -> dict[str, Any]:
        """Does what `sent["do"]` names, and returns its answer or `{"error"}`."""
        try:
            if sent["do"] == "stop":  # also how the page learns that the server is still there
                self._ledger.advance(str(sent["page"])[:64], int(sent["number"]))
                return {}
            action = {
                "resolve": self._resolve,
                "link": self._link,
                "open": self._open,
                "export": self._export,
            }[sent["do"]]
            if not self._heavy.acquire(timeout=20):
                raise UnmaskError("The server is busy; try again.")
            try:
                return action(sent)
            finally:
                self._heavy.release()
        except UnmaskError as error:
            return {"error": str(error)}
        except (KeyError, TypeError, ValueError, RecursionError):
            return {"error": forms.UNEXPECTED}

    def _resolve(self, sent: Any) -> dict[str, Any]:
        asked = forms.Asked.of(sent)
        values = [
            stored_forms.resolved(self._worker, s.settings(), asked.infill) for s in asked.sides
        ]
        return {"values": [forms.typed(one | _ONLY_AS_TYPED) for one in values]}

    def _link(self, sent: Any) -> dict[str, Any]:
        return {"form": stored_forms.read_link(self._worker, str(sent["query"]))}

    def _open(self, sent: Any) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "trace").write_bytes(base64.b64decode(sent["content"]))
            runs = _short_enough(traces.read(Path(folder, "trace"), name=str(sent["name"])[:200]))
        originals = [run for run in runs if run.get("parent") is None][:2]
        first = originals[0]
        form = stored_forms.form_of(self._worker, first["messages"], first["infill"], originals)
        engine = self._worker.engine
        abilities = engine.abilities if first["model"] == engine.checkpoint.name else None
        return {"feed": whole(runs, shared=snippets.shared(originals, abilities)), "form": form}

    def _export(self, sent: Any) -> dict[str, Any]:
        runs = _short_enough(traces.runs_of(json.loads(sent["trace"]), "this run"))
        return {"content": base64.b64encode(exports.exported(runs, str(sent["suffix"]))).decode()}


def _short_enough(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    lengths = [len(run["pieces"]) for run in runs]
    lengths += [step.get("length") or 0 for run in runs for step in run["steps"]]
    if max(lengths) > _LONGEST_CANVAS:
        raise UnmaskError("This trace is too long for the page; use `unmask replay`.")
    return runs
