"""What the page's script asks of the server."""

import base64
import json
import secrets
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from unmask.engine.serializing import run_header
from unmask.errors import UnmaskError
from unmask.runs import exports, sharing, traces
from unmask.runs.feed import Feed, whole
from unmask.settings.described import parse_assignments
from unmask.web.limits import LIMITS, admit
from unmask.web.page import forms
from unmask.web.worker import RunFailed, Worker

_UPDATE_SECONDS = 0.04  # faster forwards share an update
_CHARACTERS_A_SECOND = 4e6  # Gradio and the browser go over the whole feed at each
_PAGES = 4096  # whose runs are remembered


class Ledger:
    """Each page numbers its runs. One may go on only while no higher number has been seen, so it
    does not matter in which order a start and a stop arrive.
    """

    def __init__(self) -> None:
        self._latest: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def advance(self, page: str, number: int) -> bool:
        with self._lock:
            is_new = number > self._latest.get(page, 0)
            self._latest[page] = max(number, self._latest.pop(page, 0))
            if len(self._latest) > _PAGES:
                self._latest.popitem(last=False)
            return is_new

    def is_over(self, page: str, number: int) -> bool:
        return self._latest.get(page, number) > number


class Actions:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._engine, self._ledger = worker, worker.engine, Ledger()
        self._heavy = threading.Semaphore(2)  # these calls pass no queue

    def play(self, sent: str) -> Generator[str, None, None]:
        """The feed so far, whose first line names the run."""
        feed = Feed()
        try:
            content = json.loads(sent)
            page, number = str(content["page"])[:64], int(content["number"])
        except (ValueError, RecursionError, TypeError, KeyError):
            return
        if not self._ledger.advance(page, number):
            return
        feed.add(kind="open", number=number)
        try:
            yield from self._runs(
                forms.Asked.of(content), feed, lambda: self._ledger.is_over(page, number)
            )
        except UnmaskError as error:
            yield feed.close(str(error))

    def _runs(
        self, asked: forms.Asked, feed: Feed, is_over: Callable[[], bool]
    ) -> Generator[str, None, None]:
        seed = parse_assignments(f"seed={asked.seed.strip() or secrets.randbelow(2**31)}")
        requests, recorders = [], []
        for side in asked.sides:
            with _naming(side):
                request = admit(self._engine, asked.messages, seed | side.settings(), asked.infill)
            requests.append(request)
            header = run_header(self._engine, request, asked.messages, asked.infill, side.label)
            recorders.append(traces.Recorder(header))
        runs = [recorder.run for recorder in recorders]
        feed.start(runs, shared=sharing.shared(runs), stamp=traces.STAMP)
        yield feed.text
        due = 0.0
        try:
            with closing(self._worker.frames(requests, is_over)) as frames:
                for number, frame in frames:
                    feed.step(number, recorders[number].add(frame))
                    if frame["result"]:
                        feed.result(number, runs[number])
                    if time.monotonic() > due:
                        yield feed.text
                        due = (
                            time.monotonic()
                            + _UPDATE_SECONDS
                            + len(feed.text) / _CHARACTERS_A_SECOND
                        )
        except RunFailed as error:
            with _naming(asked.sides[error.number]):
                raise
        if not is_over():
            yield feed.close()

    def call(self, sent: Any) -> dict[str, Any]:
        """`{"do": a name, …}` -> its answer, or `{"error"}`."""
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
            return {"error": "The page sent something unexpected; reload it."}

    def _resolve(self, sent: Any) -> dict[str, Any]:
        asked = forms.Asked.of(sent)
        return {
            "values": forms.typed(
                forms.resolved(self._engine, asked.sides[0].settings(), asked.infill)
            )
        }

    def _link(self, sent: Any) -> dict[str, Any]:
        return {"form": forms.read_link(self._engine, str(sent["query"]))}

    def _open(self, sent: Any) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "trace").write_bytes(base64.b64decode(sent["content"]))
            runs = _short_enough(traces.read(Path(folder, "trace"), name=str(sent["name"])[:200]))
        first = runs[0]
        form = forms.form_of(self._engine, first["messages"], first["infill"], runs)
        return {"feed": whole(runs, shared=sharing.shared(runs), stamp=traces.STAMP), "form": form}

    def _export(self, sent: Any) -> dict[str, Any]:
        runs = _short_enough(traces.runs_of(json.loads(sent["trace"]), "this run"))
        return {"content": base64.b64encode(exports.exported(runs, str(sent["suffix"]))).decode()}


def _short_enough(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if max(len(run["pieces"]) for run in runs) > 16 * LIMITS["length"]:
        raise UnmaskError("This trace is too long for the page; use `unmask replay`.")
    return runs


@contextmanager
def _naming(side: forms.Side) -> Generator[None, None, None]:
    try:
        yield
    except UnmaskError as error:
        raise UnmaskError(f"{side.label}: {error}" if side.label else str(error)) from None
