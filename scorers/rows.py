"""The rows of text, JSON Lines, CSV and Parquet files, each with its line number."""

import csv
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, tee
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
_NOT_TEXT = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0", b"%PDF", b"{\\rt"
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
        self.wanted = " or ".join(self.columns)
        self.format = format_of(path.name)  # settled at the first row, as a name may not tell
        self.share_read: Callable[[], float] = lambda: 0.0

    def fault(self, line: int, cause: str) -> TableError:
        unit = "row" if self.format == "parquet" else "line"
        return TableError(f"{self.path}, {unit} {line}: {cause}.")

    def rows(self, whole: bool = False) -> Rows:
        """Yields the rows. `whole` makes a text file one row."""
        try:
            with self.path.open("rb") as raw:
                yield from (
                    self._parquet(raw) if self.format == "parquet" else self._read(raw, whole)
                )
        except (EOFError, zlib.error, UnicodeError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise TableError(f"{self.path} is damaged or cut short: {error}.") from error

    def _read(self, raw: Any, whole: bool) -> Rows:
        if raw.peek(4).startswith(_NOT_TEXT):
            raise TableError(
                f"{self.path} is an archive, a workbook or a document, not plain text."
            )
        size, text = self.path.stat().st_size, as_text(raw, str(self.path))
        self.share_read = lambda: 1.0 if raw.closed or not size else raw.tell() / size
        first = text.readline()
        if self.format in (None, "text") and not whole and self._is_a_json_row(first):
            if self.format:
                raise self.fault(1, "this could be text or JSON Lines; name the file .jsonl")
            self.format = "jsonl"
        # A spreadsheet's "Unicode Text" is a table with tabs, saved as .txt.
        if self.format != "jsonl" and "\t" in first.strip() and self._has_one(first.split("\t")):
            self.format = "csv"
        self.format = self.format or "text"
        if self.format == "text":
            yield from self._text([first + text.read()] if whole else chain([first], text))
        else:
            yield from (self._csv if self.format == "csv" else self._jsonl)(chain([first], text))

    def _has_one(self, names: Iterable[str]) -> bool:
        return any(tidy(name) in self.columns for name in names)

    def _is_a_json_row(self, line: str) -> bool:
        with suppress(ValueError, RecursionError):
            return line.lstrip()[:1] == "{" and self._has_one(json.loads(line))
        return False

    def _text(self, lines: Iterable[str]) -> Rows:
        for number, line in enumerate(lines, 1):
            text = line.lstrip("\ufeff").removesuffix("\x1a").rstrip()
            if "\0" in text:
                yield number, self.fault(number, "it holds NUL bytes, so it is not UTF-8 text")
            elif text:
                yield number, {self.columns[0]: text}

    def _jsonl(self, lines: Iterator[str]) -> Rows:
        for number, line in enumerate(lines, 1):
            if not (line := line.strip().strip("\ufeff\x1a")):
                continue
            try:
                yield number, {tidy(name): value for name, value in json.loads(line).items()}
            except (ValueError, AttributeError, RecursionError) as error:
                cause = f" ({error.msg})" if isinstance(error, json.JSONDecodeError) else ""
                yield number, self.fault(number, f"not one JSON object a line{cause}")

    def _csv(self, lines: Iterator[str]) -> Rows:
        csv.field_size_limit(2**31 - 1)
        head = list(islice(lines, _TITLE_ROWS))
        number, dialect, names = self._header(head)
        lines, number = chain(head[number:], lines), number + 1
        while True:
            lines, ahead = tee(lines)
            reader = csv.reader(ahead, **dialect, strict=True)
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error:
                cells = None
            taken, (lines, again) = reader.line_num, tee(lines)
            if cells is None or _are_rows(
                [*islice(again, taken)], dialect["delimiter"], len(names)
            ):
                taken = 1  # so that a stray quote costs only its own row
                yield number, self.fault(number, "a quote is not closed or not doubled")
            elif not "".join(cells).strip(" \t\x1a"):
                pass
            elif any(cells[len(names) :]) or not self._has_one(names[: len(cells)]):
                yield number, self.fault(number, f"{len(cells)} cells under {len(names)} headings")
            else:
                yield number, dict(zip(names, cells, strict=False))
            number += len([*islice(lines, taken)])

    def _header(self, head: list[str]) -> tuple[int, dict[str, Any], list[str]]:
        """Finds the header's line number, the dialect, and the names."""
        filled = [(n, *self._split(x)) for n, x in enumerate(head, 1) if x.strip(" ,;|\t\n")]
        found = [one for one in filled if self._has_one(one[2])]
        if not found:
            first = next((line.strip() for line in head if line.strip()), "")
            raise TableError(
                f"{self.path} has no header with a column named {self.wanted} "
                f"(it begins {first!a:.120})."
            )
        (number, dialect, names), *later = found
        following = next((n for n, *_ in filled if n > number), None)
        for n, _, cells in later if len(names) == 1 else ():
            if len(cells) > 1 and (n == following or all(map(str.isidentifier, cells))):
                raise self.fault(number, f"this or line {n} could be the header; remove a title")
        if twice := [name for name in (*self.columns, *self._others) if names.count(name) > 1]:
            raise self.fault(number, f"two columns are named {twice[0]}")
        return number, dialect, names

    def _split(self, line: str) -> tuple[dict[str, Any], list[str]]:
        """Reads a line as a header, with the delimiter that sets a wanted name apart."""
        # With one column, a comma in a cell is text.
        for mark in sorted({*_DELIMITERS} & {*line}, key=_DELIMITERS.index) or "\x1f":
            dialect: dict[str, Any] = {"delimiter": mark, "skipinitialspace": f"{mark} " in line}
            if self._has_one(names := [*map(tidy, next(csv.reader([line], **dialect), []))]):
                break
        while names and not names[-1]:
            names.pop()
        return dialect, names

    def _parquet(self, raw: Any) -> Rows:
        try:
            import pyarrow.parquet
        except ImportError:
            how = "in unmask's folder run: pip install -e '.[parquet]'"
            raise TableError(f"Reading {self.path} needs the parquet extra; {how}") from None
        try:
            file = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            names = {tidy(name): name for name in file.schema_arrow.names}
            if not self._has_one(names):
                present = f"it has {', '.join(map(ascii, names)):.200}"
                raise TableError(f"{self.path} has no column named {self.wanted} ({present}).")
            kept, number = [name for name in (*self.columns, *self._others) if name in names], 0
            self.share_read = lambda: number / max(1, file.metadata.num_rows)
            for batch in file.iter_batches(1024, columns=[names[name] for name in kept]):
                for row in batch.rename_columns(kept).to_pylist():
                    yield (number := number + 1), row
        except pyarrow.ArrowException as error:
            raise TableError(f"{self.path} is damaged or not Parquet: {error}") from error


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Tells whether two stray quotes have made one record of several rows."""
    rows = [line.split(delimiter) for line in lines]
    numbered = len(rows) > 2 and all(row[0].strip().isdecimal() for row in rows)
    like_rows = len(rows) > 1 and width > 1 and all(len(row) == width for row in rows)
    return like_rows and (delimiter == "\t" or numbered)
