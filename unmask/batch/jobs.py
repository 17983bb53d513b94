"""Many prompts from a file, answered into a log that a stopped job can go on with."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from scorers import TableError
from scorers.files import written_whole
from scorers.rows import Row, RowFile
from unmask.engine.engine import Engine, Request
from unmask.errors import UnmaskError
from unmask.settings.schema import parse_assignments
from unmask.text.messages import as_messages, with_system

VERSION = 1
_SAMPLE_BYTES = 1 << 18
Outcome = dict[str, Any]  # a result's fields, or "error"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def content_stamp(name: str) -> str:
    """Changes when weights or tables on disk are made anew. It samples them, as they are huge."""
    path, stamp = Path(name).expanduser(), hashlib.sha256()
    in_folder = (file for kind in ("safetensors", "pt", "bin") for file in path.glob(f"*.{kind}"))
    with suppress(OSError):  # not a path, or one that loading will explain
        for file in sorted(in_folder) if path.is_dir() else [path]:
            size = file.stat().st_size
            with file.open("rb") as opened:
                for start in range(0, size, max(_SAMPLE_BYTES, size // 64)):
                    opened.seek(start)
                    stamp.update(opened.read(_SAMPLE_BYTES))
    return stamp.hexdigest()


@dataclass(frozen=True)
class PromptRow:
    where: str  # its file and line
    line: int
    key: str  # follows the row's content, so other rows may be added or fixed
    fields: Row = field(default_factory=dict)
    messages: list[dict[str, str]] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class Task:
    row: PromptRow
    key: str
    settings: Mapping[str, Any]
    labels: Mapping[str, Any] = field(default_factory=dict)  # more fields for its line in the log


def read_prompts(path: Path, system: str | None = None) -> list[PromptRow]:
    """A bad row is kept, with its error."""
    others = ["id", "system", "settings", "infill", "answer"]
    file, seen, rows = RowFile(path, ["prompt", "messages", "infill"], others), Counter[str](), []
    for line, fields in file.rows():
        content = digest(fields)
        seen[content] += 1
        place = f"{path}, line {line}", line, f"{content}-{seen[content]}"
        if isinstance(fields, TableError):
            rows.append(PromptRow(*place, error=str(fields)))
            continue
        try:
            rows.append(PromptRow(*place, fields, _messages(fields, system), _settings(fields)))
        except UnmaskError as error:
            rows.append(PromptRow(*place, fields, error=f"{place[0]}: {error}"))
    if not rows:
        raise UnmaskError(f"{path} holds no prompts.")
    return rows


def _messages(fields: Row, system: str | None) -> list[dict[str, str]] | None:
    prompt = fields.get("prompt") or fields.get("messages")
    if not prompt and fields.get("infill"):
        return None
    if not fields.keys() & {"prompt", "messages"}:
        raise UnmaskError("There is no prompt, messages or infill field.")
    return as_messages(with_system(fields.get("system") or system, as_messages(prompt or "")))


def _settings(fields: Row) -> Mapping[str, Any]:
    settings = fields.get("settings") or {}
    if isinstance(settings, str):  # a cell of a spreadsheet
        return parse_assignments(settings)
    if not isinstance(settings, dict):
        raise UnmaskError("settings must be an object.")
    return settings


def answers(
    engine: Engine, tasks: Sequence[Task], batch_size: int
) -> Iterator[tuple[Task, Outcome]]:
    """In order. One task's failure is its own."""
    for start in range(0, len(tasks), batch_size):
        batch = tasks[start : start + batch_size]
        prepared = [_prepare(engine, task) for task in batch]
        requests = [one for one in prepared if isinstance(one, Request)]
        alike = groupby(
            requests, lambda request: (request.settings.cache, request.settings.cfg_scale)
        )
        finished = (outcome for _, group in alike for outcome in _finish(engine, [*group]))
        for task, one in zip(batch, prepared, strict=True):
            outcome = next(finished) if isinstance(one, Request) else one
            if "error" in outcome:
                outcome = {"error": task.row.error or f"{task.row.where}: {outcome['error']}"}
            yield task, outcome


def _prepare(engine: Engine, task: Task) -> Request | Outcome:
    if task.row.error:
        return {"error": task.row.error}
    try:
        return engine.prepare(
            task.row.messages, task.settings, task.row.fields.get("infill") or None
        )
    except UnmaskError as error:
        return {"error": str(error)}


def _finish(engine: Engine, requests: list[Request]) -> list[Outcome]:
    try:
        return [result.to_dict() for result in engine.finish(requests)]
    except UnmaskError as error:
        if len(requests) == 1:
            return [{"error": str(error)}]
    return [outcome for request in requests for outcome in _finish(engine, [request])]


class AnswerLog:
    """JSON Lines, one flushed for each task. Opening it drops errors, which are tried again."""

    def __init__(self, path: Path, job: Any, source: Path) -> None:
        self.path, self._job = path, digest(job)
        if path.exists() and path.samefile(source):
            raise UnmaskError(f"{path} is both the input and the output.")
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))
        self.answered: dict[str, Outcome] = {}

    def __enter__(self) -> Self:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UnmaskError(f"Another process is writing {self.path}.") from None
        try:
            self._recover()
        except BaseException:
            self._unlock()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._unlock()

    def add(self, task: Task, outcome: Outcome) -> None:
        row = task.row
        echoed: Outcome = {
            name: row.fields[name]
            for name in ("id", "prompt", "messages", "infill")
            if name in row.fields
        }
        stamp = {"version": VERSION, "job": self._job, "key": task.key, "line": row.line}
        record: Outcome = {**stamp, **echoed, **task.labels, **outcome}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record, default=str) + "\n")
        if "error" not in record:
            self.answered[task.key] = record

    def _unlock(self) -> None:
        Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock.release()

    def _recover(self) -> None:
        content = self.path.read_bytes() if self.path.exists() else b""
        lines, kept = content.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True), []
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                ours = line.startswith(b'{"version": '[: len(line)])
                if not line.strip() or (ours and not line.endswith(b"\n")):  # cut off by a kill
                    continue
                record = None
            if (
                not isinstance(record, dict)
                or record.get("job") != self._job
                or "key" not in record
            ):
                raise UnmaskError(
                    f"{self.path}, line {number}, is not from a job with this model, these "
                    "tables and these settings; name another output file."
                )
            if "error" not in record:
                self.answered[str(record["key"])] = record
                kept.append(line.rstrip(b"\r\n") + b"\n")
        if b"".join(kept) != content:
            with written_whole(self.path) as file:
                file.writelines(kept)
