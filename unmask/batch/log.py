"""A job's answers as JSON Lines, from which an interrupted job resumes."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from scorers.files import naming, written_whole
from unmask.batch.answerer import Answer, Answering, Sample
from unmask.errors import UnmaskError
from unmask.files.stamps import digest

VERSION = 3


class AnswerLog:
    """Entering locks it, which is quick. `resume` reads it, once the model has loaded."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self._overwrite = path, overwrite and path.is_file()
        self._is_pipe = path.exists() and not path.is_file()
        self._held, self._unwritten = ExitStack(), list[Answer]()
        self.answered: dict[str, Answer] = {}
        self.outdated = 0  # stored answers that belong to no sample, or would now be different

    def __enter__(self) -> Self:
        real = self.path.resolve()
        lock = FileLock(lock_file := real.with_name(f".{real.name}.lock"), blocking=False)
        try:  # a pipe is held open instead, so that its reader sees no end between two lines
            self._held.enter_context(self.path.open("ab") if self._is_pipe else lock)
        except Timeout:
            raise UnmaskError(f"Another process is writing {self.path}.") from None
        self._held.callback(lock_file.unlink, missing_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def resume(
        self,
        samples: Sequence[Sample],
        answerer: Answering,
        *jobs: Any,
        as_version_1: Sequence[Any] = (),
    ) -> list[Sample]:
        """Gives the samples that are left. A job is what all lines share, beside what is loaded.

        New lines get the first of `jobs`, and stored ones may have any.
        """
        *loaded, self._weights = answerer.identity()
        digests = [digest([loaded, job]) for job in jobs]
        self._job, distinct = digests[0], {sample.key: sample for sample in samples}
        if self.path.is_file() and not self._overwrite:
            records = [*self._read({*digests, *map(digest, as_version_1)})]
            latest = {one["key"]: one for one in records if one["key"] in distinct}
            holds = answerer.still_true([(distinct[key], one) for key, one in latest.items()])
            self.answered = {key: latest[key] for key, ok in zip(latest, holds, strict=True) if ok}
            for record in records:
                record.pop("outdated", None)
                if record is not self.answered.get(record["key"]):
                    record["outdated"] = True
            self.outdated = len(records) - len(self.answered)
            self._replace(records)
        return [sample for key, sample in distinct.items() if key not in self.answered]

    def add(self, sample: Sample, answer: Answer) -> None:
        fields, shown = sample.entry.fields, ("id", "prompt", "messages", "infill")
        record = {"version": VERSION, "job": self._job, "weights": self._weights, "key": sample.key}
        record |= {"line": sample.entry.line, **{k: fields[k] for k in shown if k in fields}}
        self._unwritten.append(record := {**record, **sample.labels, **answer})
        if "error" not in record:
            self.answered[sample.key] = record
        if self._overwrite:
            if "error" in record:  # the old answers stay until there is a new one
                return
            self._replace(self._unwritten)
        else:
            with naming(self.path), self.path.open("ab") as file:
                file.write(_line(record))
        self._overwrite, self._unwritten = False, []

    def _replace(self, records: list[Answer]) -> None:
        with written_whole(self.path) as file:
            file.writelines(map(_line, records))

    def _read(self, jobs: Collection[str]) -> Iterator[Answer]:
        """Yields the answers, but not errors, which are tried again, or a line that was cut off."""
        lines = self.path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                ours = line.startswith(b'{"version": '[: len(line)])
                if not line.strip() or (ours and not line.endswith(b"\n")):
                    continue
                record = None
            if not (
                isinstance(record, dict)
                and isinstance(record.get("key"), str)
                and str(record.get("job")) in jobs
                and record.get("weights", self._weights) == self._weights  # since version 3
            ):
                raise UnmaskError(
                    f"{self.path}, line {number}, is not from a job with this model and dtype, "
                    "these tables and these settings; name another output file, or --overwrite."
                )
            if "error" not in record:
                yield record


def _line(record: Answer) -> bytes:
    # A row's own id may be NaN, which JSON lacks.
    plain = json.loads(json.dumps(record, default=str), parse_constant=lambda _: None)
    return json.dumps(plain).encode() + b"\n"
