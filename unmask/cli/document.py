"""A text file that is being proofread. Changes keep its encoding and its line ends."""

import difflib
import io
import re
from bisect import bisect_right
from pathlib import Path

from scorers.files import written_whole
from unmask.errors import UnmaskError
from unmask.files.small import read_text

Change = tuple[int, int, str]  # a start, an end, and the text to put there

_ENCODINGS = "utf-8", "cp1252", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"


class Document:
    def __init__(self, name: str, is_changed: bool) -> None:
        """Reads a file, or standard input for "-". If it `is_changed`, its bytes are kept too."""
        path = None if name == "-" else Path(name)
        self.name, self.label = name, name if path else "Standard input"
        self.text = text = read_text(path, self.label, newline="")
        self._lines = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", text))]
        self._bytes = path.read_bytes() if is_changed and path and path.is_file() else text.encode()
        # The bytes may also hold a byte order mark, which stays.
        forms = ((one, text.encode(one, "xmlcharrefreplace")) for one in _ENCODINGS)
        fitting = (one for one, form in forms if form in self._bytes)
        if not (encoding := next(fitting, None)):
            raise UnmaskError(f"{name} is compressed, so it cannot be changed; unpack it first.")
        self._encoding = encoding

    def place(self, offset: int) -> dict[str, int]:
        line = bisect_right(self._lines, offset)
        return {"line": line, "column": offset - self._lines[line - 1] + 1}

    def _changed(self, changes: list[Change]) -> bytes:
        text = self.text
        for start, end, words in sorted(changes, reverse=True):
            text = text[:start] + words + text[end:]
        try:
            old, new = (one.encode(self._encoding) for one in (self.text, text))
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            raise UnmaskError(f"{self.name} is in Windows-1252, which lacks {letter!r}.") from None
        return self._bytes.replace(old, new, 1)

    def patch(self, changes: list[Change]) -> bytes:
        """Gives a unified diff of the file's bytes, or of their UTF-8 form if they are wider."""
        is_wide = self._encoding not in _ENCODINGS[:2]
        old, new = (
            io.BytesIO(one.decode(self._encoding).encode() if is_wide else one).readlines()
            for one in (self._bytes, self._changed(changes))
        )
        name = self.name.encode(errors="surrogateescape") + b"\t"  # a name may hold spaces
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, name, name)
        unended = b"\n\\ No newline at end of file\n"
        return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)

    def save(self, changes: list[Change]) -> None:
        if changes:
            if Path(self.name).read_bytes() != self._bytes:
                raise UnmaskError(f"{self.name} has changed meanwhile, so it is left alone.")
            with written_whole(Path(self.name)) as file:
                file.write(self._changed(changes))
