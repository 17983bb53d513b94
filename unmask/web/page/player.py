"""Runs what the page asks for, and reports it as a feed."""

import json
import secrets
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from unmask.editing.branches import with_masks_inserted
from unmask.engine.plain_frames import run_header
from unmask.engine.requests import Request
from unmask.errors import UnmaskError
from unmask.runs import snippets, traces
from unmask.runs.feed import Feed, Recorded
from unmask.runs.recorder import Recorder, pieces_after
from unmask.web.page.forms import UNEXPECTED, Asked, Rewrite
from unmask.web.page.ledger import Ledger
from unmask.web.worker import RunFailed, Worker

_UPDATE_SECONDS = 0.04  # faster forwards share an update
_CHARACTERS_A_SECOND = 4e6  # Gradio and the browser go over the whole feed at each update
_ALTERNATIVES = 4  # of a rewrite
# The fields of a result that the editor uses.
_EDITS = "holes", "versions", "suggestions", "notices"


class _Admitted(NamedTuple):
    request: Request
    recorder: Recorder | None  # None if there is no canvas to show
    label: str = ""


class Player:
    def __init__(self, worker: Worker, ledger: Ledger) -> None:
        self._worker, self._engine, self._ledger = worker, worker.engine, ledger

    def play(self, sent: str) -> Generator[str, None, None]:
        """Runs a request, and yields the feed so far, whose first line names the run."""
        try:
            content = json.loads(sent)
            page, number = str(content["page"])[:64], int(content["number"])
        except (ValueError, RecursionError, TypeError, KeyError):
            return
        if not self._ledger.advance(page, number):
            return
        feed = Feed()
        feed.add(kind="open", number=number)
        try:
            admitted = self._admit(Asked.of(content), feed)
            yield feed.text
            yield from self._run(admitted, feed, lambda: self._ledger.is_over(page, number))
        except UnmaskError as error:
            yield feed.close(str(error))

    def _admit(self, asked: Asked, feed: Feed) -> list[_Admitted]:
        """Checks the request, and adds the start of its runs to the feed."""
        match asked.do:
            case "generate":
                return self._admit_sides(asked, feed)
            case "branch":
                return [self._admit_branch(asked, feed)]
            case "rewrite":
                return [self._admit_rewrite(asked, feed)]
            case "proofread":
                return [_Admitted(self._worker.admit_proofread(asked.text), None)]
        raise UnmaskError(UNEXPECTED)

    def _admit_sides(self, asked: Asked, feed: Feed) -> list[_Admitted]:
        common, admitted, runs = _random_seed(), list[_Admitted](), []
        for side in asked.sides:
            with _naming(side.label):
                request = self._worker.admit(asked.messages, common | side.settings(), asked.infill)
            header = run_header(self._engine, request, asked.messages, asked.infill, side.label)
            recorder = Recorder(header | {"form": side.stored()})
            admitted.append(_Admitted(request, recorder, side.label))
            runs.append(recorder.run)
        feed.start(runs, shared=snippets.shared(runs, self._engine.abilities))
        return admitted

    def _admit_branch(self, asked: Asked, feed: Feed) -> _Admitted:
        try:  # the page holds the seed as text
            settings = asked.run["settings"] | {"seed": int(asked.run["settings"]["seed"])}
        except (KeyError, TypeError, ValueError):
            raise UnmaskError(UNEXPECTED) from None
        run, changes = traces.checked_run(asked.run | {"settings": settings}), asked.settings
        parent: Recorded = run
        step = asked.step
        if inserted := self._room_for_typed_text(run, asked):
            mask_id = self._engine.checkpoint.vocabulary.mask_id
            parent = with_masks_inserted(run, step or 0, *inserted, mask_id)
            step, changes = None, changes | {"length": parent["steps"][-1]["length"]}
        request = self._worker.admit_branch(parent, step, asked.pins, asked.reopen, changes)
        header = run_header(self._engine, request, None, None, "")
        header["parent"] = asked.parent
        if inserted:
            header["steps"] = run["steps"][: asked.step]
            header["branch"] = header["branch"] | {"step": asked.step}
        recorder = Recorder(header, inserted)
        feed.branch(recorder.run)
        return _Admitted(request, recorder)

    def _room_for_typed_text(self, run: Recorded, asked: Asked) -> tuple[int, int] | None:
        """Finds where to insert how many positions, so that a typed text replaces one token."""
        kept = run["steps"][: asked.step or 0]
        if not kept or len(kept) != asked.step or run["infill"] is not None:
            return None
        pieces = pieces_after(run["pieces"], kept)[: kept[-1]["end"]]
        for position, pin in asked.pins.items():
            size = len(self._engine.checkpoint.tokenizer.encode(pin)) if isinstance(pin, str) else 1
            if position >= 0 and {*pieces[position + 1 : position + size]} - {None}:
                return position + 1, size - 1
        return None

    def _admit_rewrite(self, asked: Asked, feed: Feed) -> _Admitted:
        text, start, end, side = asked.text, asked.start, asked.end, asked.sides[0]
        settings = _random_seed() | side.settings()
        request = self._worker.admit_rewrite(
            text, start, end, _ALTERNATIVES, settings, asked.messages
        )
        with_a_hole = f"{text[:start]}[MASK*?]{text[end:]}"
        header = run_header(self._engine, request, asked.messages, with_a_hole, "")
        rewrite = Rewrite(text=text, start=start, end=end).model_dump()
        recorder = Recorder(header | {"form": side.stored() | {"rewrite": rewrite}})
        arguments = {"n": _ALTERNATIVES, "prompt": asked.messages} | settings
        python = snippets.rewrite_as_python(recorder.run, text, start, end, arguments)
        feed.start([recorder.run], shared={"python": python})
        return _Admitted(request, recorder)

    def _run(
        self, admitted: list[_Admitted], feed: Feed, is_over: Callable[[], bool]
    ) -> Iterator[str]:
        due = 0.0
        try:
            with closing(self._worker.frames([one.request for one in admitted], is_over)) as frames:
                for number, frame in frames:
                    _report(feed, number, admitted[number].recorder, frame)
                    if time.monotonic() > due:
                        yield feed.text
                        pause = _UPDATE_SECONDS + len(feed.text) / _CHARACTERS_A_SECOND
                        due = time.monotonic() + pause
        except RunFailed as error:
            with _naming(admitted[error.number].label):
                raise
        if not is_over():
            yield feed.close()


def _report(feed: Feed, number: int, recorder: Recorder | None, frame: dict[str, Any]) -> None:
    if recorder:
        feed.step(number, recorder.add(frame))
    if not (result := frame["result"]):
        return
    if recorder:
        feed.result(number, recorder.run)
    feed.add(kind="edits", result={name: result.get(name) for name in _EDITS})


def _random_seed() -> dict[str, Any]:
    """Draws the one seed for all the sides that name none."""
    return {"seed": secrets.randbelow(2**31)}


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except UnmaskError as error:
        raise UnmaskError(f"{label}: {error}" if label else str(error)) from None
