"""A source of documents, and the rules for which of its rows count."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from scorers import TableError
from scorers.rows import Fields, RowFile, tidy

log = logging.getLogger("unmask")

_TRUNCATED = "answer_truncated"  # a column that marks texts which get no EOS
_LISTS = "ids", "messages"  # columns whose text is a JSON list


@dataclass(frozen=True)
class Corpus:
    name: str
    files: Sequence[str]  # in the order that they are read
    fetch: Callable[[str], Path] = field(compare=False)  # called only for files that are needed
    revision: str | None = None
    stamp: str = ""  # changes when the files do
    column: str | None = None
    max_tokens: int | None = None
    min_characters: int = 0
    keep_duplicates: bool = False
    whole_files: bool = False


class CorpusDocument(NamedTuple):
    content: str | list[int]
    complete: bool
    file: str


class Documents:
    """Iterates over a source's documents, and knows how far it has come."""

    def __init__(self, source: Corpus, vocab_size: int) -> None:
        self._source, self._vocab_size = source, vocab_size
        self._files_read = 0
        self._file: RowFile | None = None

    @property
    def share_read(self) -> float:
        within = self._file.share_read() if self._file else 0.0
        return (self._files_read + within) / len(self._source.files)

    def __iter__(self) -> Iterator[CorpusDocument]:
        source, seen, skipped = self._source, set[bytes](), Counter[str]()
        columns = [source.column] if source.column else ["text", "content", *_LISTS]
        warning: str | None = None
        for self._files_read, name in enumerate(source.files):
            self._file = file = RowFile(source.fetch(name), columns, others=[_TRUNCATED])
            for line, row in file.rows(source.whole_files):
                if isinstance(row, TableError):
                    raise row
                if not warning and (warning := self._unused_rule(file)):
                    log.warning("\n%s", warning)  # at once, as a build may take hours
                truncated = str(row.get(_TRUNCATED)).strip().lower() in ("true", "1")
                for content in self._contents(file, line, row) or [""]:
                    if isinstance(content, list):
                        yield CorpusDocument(content, False, name)
                    elif reason := self._reason_to_skip(content, seen, file, line):
                        skipped[reason] += 1
                    else:
                        yield CorpusDocument(content, not truncated, name)
        if skipped:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
            log.warning("\nNot counted from %s: %s.", source.name, counts)

    def _unused_rule(self, file: RowFile) -> str | None:
        source = self._source
        if file.format == "text" and source.column and tidy(source.column) not in _LISTS:
            return f"--column has no effect on {file.path.name}, which is plain text."
        if file.format != "text" and source.whole_files:
            return f"--whole-files has no effect on {file.path.name}, which has rows."
        return None

    def _reason_to_skip(self, text: str, seen: set[bytes], file: RowFile, line: int) -> str | None:
        try:
            digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
        except UnicodeEncodeError:
            raise file.fault(line, "the text is not UTF-8; save the file as UTF-8") from None
        if not text.strip():
            return "with no text"
        if len(text) < self._source.min_characters:
            return "too short"
        if digest in seen:
            return "repeated"
        if not self._source.keep_duplicates:
            seen.add(digest)
        return None

    def _contents(self, file: RowFile, line: int, row: Fields) -> Sequence[str | list[int]]:
        """Gives a text, a list of ids, or the assistant's turns of a chat."""
        present = [name for name in file.columns if name in row]
        if not present:
            others = ", ".join(map(ascii, row))[:200] or "none"
            raise file.fault(line, f"no column named {file.wanted} (it has {others})")
        column = next((name for name in present if row[name] not in (None, "")), None)
        if column is None:
            return []
        value: Any = row[column]
        if isinstance(value, str) and column not in _LISTS:
            return [value]
        if isinstance(value, str):  # a list in a CSV's cell
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                raise file.fault(line, f"{column} is not a JSON list") from None
        if isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
            turns = [one.get("content") or "" for one in value if one.get("role") == "assistant"]
            if not all("role" in one for one in value) or {*map(type, turns)} - {str}:
                raise file.fault(
                    line, f"each message of {column} needs a role, and text as content"
                )
            return turns
        if not isinstance(value, list) or {*map(type, value)} - {int}:
            raise file.fault(line, f"{column} is neither text, a chat nor a list of token ids")
        if value and not 0 <= min(value) <= max(value) < self._vocab_size:
            raise file.fault(line, f"an id lies outside the vocabulary of {self._vocab_size:,}")
        return [value]
