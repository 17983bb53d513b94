"""The rows of text, JSON Lines, CSV and Parquet files, each with its line number."""

import csv
import json
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from scorers import TableError
from scorers.files import as_text

Fields = dict[str, Any]  # its names are stripped and in lower case
Rows = Iterator[tuple[int, Fields | TableError]]  # a bad row comes as its error, so the rest go on

_FORMATS = {
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
    **dict.fromkeys((".jsonl", ".jsonlines", ".jl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20  # that may stand above a CSV's header


def format_of(name: str) -> str | None:
    return _FORMATS.get(Path(name.lower().removesuffix(".gz")).suffix)


def tidy(name: str) -> str:
    return name.strip().lower()


class RowFile:
    """`columns` are the names that the caller can use. A line of plain text gets the first."""

    def __init__(self, path: Path, columns: Sequence[str], others: Sequence[str] = ()) -> None:
        self.path, self.columns, self._others = path, [*map(tidy, columns)], others
        self.format = format_of(path.name)
        self.is_plain_text = False  # known at the first row, as a name may not tell
        self.share_read: Callable[[], float] = lambda: 0.0

    def fault(self, line: int, cause: str) -> TableError:
        return TableError(
            f"{self.path}, {'row' if self.format == 'parquet' else 'line'} {line}: {cause}."
        )

    def rows(self, whole: bool = False) -> Rows:
        """`whole` makes a text file one row."""
        try:
            with self.path.open("rb") as raw:
                if self.format == "parquet":
                    yield from self._parquet(raw)
                    return
                if raw.peek(4)[:4] in (
                    b"PK\x03\x04",
                    b"PAR1",
                    b"\xd0\xcf\x11\xe0",
                    b"%PDF",
                    b"{\\rt",
                ):
                    raise TableError(
                        f"{self.path} is an archive, a workbook or a document, not plain text."
                    )
                size, text = self.path.stat().st_size, as_text(raw, str(self.path))
                self.share_read = lambda: 1.0 if raw.closed or not size else raw.tell() / size
                first = text.readline()
                lines = chain([first], text)
                # A spreadsheet's "Unicode Text" is a table with tabs, saved as .txt.
                headings = [*map(tidy, first.strip().split("\t"))]
                tabbed = len(headings) > 1 and {*headings} & {*self.columns}
                if self.format in (None, "text") and not whole and self._is_a_json_row(first):
                    if self.format:
                        raise self.fault(
                            1, "this could be text or JSON Lines; name the file .jsonl"
                        )
                    self.format = "jsonl"
                if self.format == "jsonl":
                    yield from self._json_lines(lines)
                elif self.format == "csv" or tabbed:
                    yield from self._csv(lines)
                else:
                    self.is_plain_text = True
                    yield from self._text([first + text.read()] if whole else lines)
        except (EOFError, zlib.error, UnicodeError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise TableError(f"{self.path} is damaged or cut short: {error}.") from error

    def _is_a_json_row(self, line: str) -> bool:
        with suppress(ValueError, RecursionError):
            return line.lstrip()[:1] == "{" and bool(
                {*map(tidy, json.loads(line))} & {*self.columns}
            )
        return False

    def _text(self, lines: Iterable[str]) -> Rows:
        for number, line in enumerate(lines, 1):
            text = line.lstrip("\ufeff").removesuffix("\x1a").rstrip()
            if "\0" in text:
                yield number, self.fault(number, "it holds NUL bytes, so it is not UTF-8 text")
            elif text:
                yield number, {self.columns[0]: text}

    def _json_lines(self, lines: Iterable[str]) -> Rows:
        for number, line in enumerate(lines, 1):
            if not (line := line.strip().strip("\ufeff\x1a")):
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "it is too deep or too large")
                yield number, self.fault(number, f"not one JSON object a line ({cause})")
                continue
            if isinstance(row, dict):
                yield number, {tidy(name): value for name, value in row.items()}
            else:
                yield number, self.fault(number, "not a JSON object")

    def _csv(self, text: Iterator[str]) -> Rows:
        csv.field_size_limit(2**31 - 1)
        head = list(islice(text, _TITLE_ROWS))
        number, dialect, names = self._header(head)
        lines = _Lines(chain(head[number:], text))
        reader = csv.reader(lines, **dialect, strict=True)
        while True:
            number += len(lines.taken)
            lines.taken = []
            try:
                cells = next(reader, None)
                if _swallowed_rows(lines.taken, dialect["delimiter"], len(names)):
                    raise csv.Error("the lines after it look like rows")
            except csv.Error as error:
                lines.give_back_all_but_one()  # so that a stray quote costs only its own row
                yield (
                    number + 1,
                    self.fault(number + 1, f"a quote is not closed or not doubled ({error})"),
                )
                continue
            if cells is None:
                return
            if not "".join(cells).strip(" \t\x1a"):
                continue
            if any(cells[len(names) :]) or not set(names[: len(cells)]) & {*self.columns}:
                yield (
                    number + 1,
                    self.fault(number + 1, f"{len(cells)} cells under {len(names)} headings"),
                )
            else:
                yield number + 1, dict(zip(names, cells, strict=False))

    def _header(self, head: list[str]) -> tuple[int, dict[str, Any], list[str]]:
        """The header's line number, the dialect, and the names."""
        filled = [
            (n, *_as_a_header(line, self.columns))
            for n, line in enumerate(head, 1)
            if line.strip(" ,;|\t\n")
        ]
        found = [one for one in filled if {*one[2]} & {*self.columns}]
        if not found:
            first = next((line.strip() for line in head if line.strip()), "")
            raise TableError(
                f"{self.path} has no header with a column named {self.wanted} "
                f"(it begins {first!a:.120})."
            )
        (number, dialect, names), *later = found
        following = next((n for n, *_ in filled if n > number), None)
        wider = [
            n
            for n, _, cells in later
            if len(cells) > 1 and (n == following or all(map(str.isidentifier, cells)))
        ]
        if len(names) == 1 and wider:
            raise self.fault(number, f"this or line {wider[0]} could be the header; remove a title")
        if twice := [name for name in self.columns if names.count(name) > 1]:
            raise self.fault(number, f"two columns are named {twice[0]}")
        return number, dialect, names

    def _parquet(self, raw: Any) -> Rows:
        import pyarrow.parquet

        try:
            file = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            names = {tidy(name): name for name in file.schema_arrow.names}
            found = [name for name in self.columns if name in names]
            if not found:
                present = ", ".join(map(ascii, names))[:200]
                raise TableError(
                    f"{self.path} has no column named {self.wanted} (it has {present})."
                )
            kept = found + [name for name in self._others if name in names]
            number = 0
            self.share_read = lambda: number / max(1, file.metadata.num_rows)
            for batch in file.iter_batches(1024, columns=[names[name] for name in kept]):
                for row in batch.rename_columns(kept).to_pylist():
                    number += 1
                    yield number, row
        except pyarrow.ArrowException as error:
            raise TableError(f"{self.path} is damaged or not Parquet: {error}") from error

    @property
    def wanted(self) -> str:
        return " or ".join(self.columns)


class _Lines:
    """Remembers the lines of the row that is being read."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._again = lines, deque[str]()
        self.taken: list[str] = []

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        self.taken.append(self._again.popleft() if self._again else next(self._lines))
        return self.taken[-1]

    def give_back_all_but_one(self) -> None:
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _as_a_header(line: str, wanted: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The line's dialect, and its names up to the last that is not empty."""
    # The sniffer prefers a comma, even one inside a heading, so the others get their turn.
    delimiters = [one for one in _DELIMITERS if one in line]
    with suppress(csv.Error):
        delimiters.insert(0, csv.Sniffer().sniff(line[:1000], _DELIMITERS).delimiter)
    for delimiter in delimiters or "\x1f":  # with one column, a comma in a cell is text
        dialect: dict[str, Any] = {
            "delimiter": delimiter,
            "skipinitialspace": f"{delimiter} " in line,
        }
        names = [*map(tidy, next(csv.reader([line], **dialect), []))]
        if {*names} & {*wanted}:
            break
    while names and not names[-1]:
        names.pop()
    return dialect, names


def _swallowed_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Two stray quotes make one cell of the rows between them."""
    rows = [line.split(delimiter) for line in lines]
    numbered = len(rows) > 2 and all(row[0].strip().isdecimal() for row in rows)
    like_rows = len(rows) > 1 and width > 1 and all(len(row) == width for row in rows)
    return like_rows and (delimiter == "\t" or numbered)
