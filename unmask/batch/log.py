"""A job's answers as JSON Lines, from which an interrupted job resumes."""

import errno
import json
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from scorers.files import naming, written_whole
from unmask.batch.answering import Answer, Answering, Task
from unmask.errors import UnmaskError
from unmask.files.stamps import digest

VERSION = 2


class AnswerLog:
    """Entering locks it, which is quick. `resume` reads it, once the model has loaded."""

    def __init__(self, path: Path, source: Path | None, overwrite: bool = False) -> None:
        self.path, self._overwrite = path, overwrite
        if source and path.exists() and path.samefile(source):
            raise UnmaskError(f"{path} is both the input and the output.")
        self._piped = path.exists() and not path.is_file()
        self._real = path if self._piped else path.resolve()
        self._rescue = self._real.with_name(f".{self._real.name}.rescue")
        self.answered: dict[str, Answer] = {}
        self.stale = 0  # stored answers that would now be different

    def __enter__(self) -> Self:
        with ExitStack() as stack, naming(self.path):
            if not self._piped:
                self._real.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(self._locked(self._real.with_name(f".{self._real.name}.lock")))
                if not self._real.exists():
                    stack.callback(self._drop_if_empty)
            self._file = stack.enter_context(self._open())
            # A hard link has another name and the same inode.
            stat = os.fstat(self._file.fileno())
            by_inode = Path(tempfile.gettempdir(), f"unmask-{stat.st_dev}-{stat.st_ino}.lock")
            if not self._piped:
                stack.enter_context(self._locked(by_inode))
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def resume(
        self, tasks: Sequence[Task], answerer: Answering, job: Any, as_version_1: Sequence[Any] = ()
    ) -> list[Task]:
        """The tasks that are left. `job` is what all lines must share, beside what is loaded."""
        self._job = digest([answerer.identity(), job])
        if not self._piped:
            with naming(self.path):
                self._recover({self._job, *map(digest, as_version_1)})
        distinct = {task.key: task for task in tasks}
        stored = [(distinct[key], one) for key, one in self.answered.items() if key in distinct]
        for (task, _), true in zip(stored, answerer.still_true(stored), strict=True):
            if not true:
                del self.answered[task.key]
                self.stale += 1
        return [task for key, task in distinct.items() if key not in self.answered]

    def add(self, task: Task, answer: Answer) -> None:
        entry = task.entry
        shown = "id", "prompt", "messages", "infill"
        echoed = {name: entry.fields[name] for name in shown if name in entry.fields}
        stamp = {"version": VERSION, "job": self._job, "key": task.key, "line": entry.line}
        record: Answer = {**stamp, **echoed, **task.labels, **answer}
        self._write(json.dumps(record, default=str).encode() + b"\n")
        if "error" not in record:
            self.answered[task.key] = record

    def _open(self) -> Any:
        """Without waiting for a pipe's reader, who may never come."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)
        try:
            descriptor = os.open(self._real, flags | getattr(os, "O_BINARY", 0), 0o666)
        except OSError as error:
            if error.errno == errno.ENXIO:
                raise UnmaskError(f"{self.path} is a pipe that nothing reads.") from None
            raise
        if self._piped:
            os.set_blocking(descriptor, True)
        return os.fdopen(descriptor, "ab", buffering=0)

    def _write(self, content: bytes) -> None:
        with naming(self.path):
            while content:
                content = content[self._file.write(content) :]

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        lock = FileLock(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UnmaskError(f"Another process is writing {self.path}.") from None
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            lock.release()

    def _drop_if_empty(self) -> None:
        if self._real.exists() and not self._real.stat().st_size:
            self._real.unlink()

    def _recover(self, jobs: Collection[str]) -> None:
        """Drops errors, which are tried again, and a line that a kill cut off."""
        content = (self._rescue if self._rescue.exists() else self._real).read_bytes()
        lines = content.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
        kept = []
        for number, line in enumerate([] if self._overwrite else lines, 1):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                ours = line.startswith(b'{"version": '[: len(line)])
                if not line.strip() or (ours and not line.endswith(b"\n")):
                    continue
                record = None
            if not (
                isinstance(record, dict) and str(record.get("job")) in jobs and "key" in record
            ):
                raise UnmaskError(
                    f"{self.path}, line {number}, is not from a job with this model and dtype, "
                    "these tables and these settings; name another output file, or --overwrite."
                )
            if "error" not in record:
                self.answered[str(record["key"])] = record
                kept.append(line.rstrip(b"\r\n") + b"\n")
        if b"".join(kept) != content or self._rescue.exists():
            # In place, so that links and permissions last; a copy stands by until that is done.
            with written_whole(self._rescue) as file:
                file.writelines(kept)
            self._file.truncate(0)
            self._write(b"".join(kept))
            os.fsync(self._file.fileno())
            self._rescue.unlink()
