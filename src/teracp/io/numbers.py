"""Lines of numbers, read in chunks, with any fault named by its line."""

from __future__ import annotations

import array
import codecs
import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from ..machine.threads import spans

Parsed = TypeVar("Parsed")

CHUNK = 1 << 22
MAX_LINE = 1 << 22  # bytes
MOST_COMMENTS = 100  # kept from the top of a file, where they may describe it


class NumberText:
    """A text file of numbers. ``#``, ``%`` and ``//`` start a comment."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self.path = file, path
        self._buffer, self.line = io.BytesIO(), 0  #: ``line`` lines have been taken
        self.comments: list[str] = []  #: those among the lines taken one by one
        self._skip, self._between, self._offset = 0, 0, 0
        self._marks = {b"//": b"#", b"%": b"#", b";": b" "}
        self._fill()
        start = self._buffer.read(3)
        if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise self.fault("the file is UTF-16: save it as UTF-8 or ASCII", 1)
        self._buffer.seek(3 if start == codecs.BOM_UTF8 else 0)

    def fault(self, text: str, line: int | None = None) -> ValueError:
        return ValueError(f"{self.path}, line {line or self.line}: {text}")

    def split_at_commas(self) -> None:
        self._marks[b","] = b" "
        self._buffer = io.BytesIO(self._buffer.read().replace(b",", b" "))

    def keep_share(self, part: int, parts: int) -> None:
        """From here on, read only every ``parts``-th chunk. The one in hand is that of part 0."""
        self._between = parts - 1
        self._skip = part - 1 if part else self._between
        if part:
            self._buffer = io.BytesIO()

    def _lines_before(self) -> int:
        if self._between and self._offset:  # other parts' chunks were not counted
            self._file.seek(0)
            return sum(self._file.read(part.stop - part.start).count(b"\n") for part in spans(self._offset, CHUNK))
        return self.line

    def _fill(self) -> bool:
        for _ in range(self._skip):
            self._file.seek(CHUNK - 1, io.SEEK_CUR)
            self._file.readline(MAX_LINE)
        self._skip, self._offset = self._between, self._file.tell() if self._between else 0
        chunk = self._file.read(CHUNK)
        if chunk and not chunk.endswith(b"\n"):
            chunk += (rest := self._file.readline(MAX_LINE))
            if len(rest) == MAX_LINE:
                raise self.fault(f"the line is longer than {MAX_LINE:,} bytes", self.line + chunk.count(b"\n") + 1)
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for mark, plain in self._marks.items():
            chunk = chunk.replace(mark, plain) if mark[:1] in chunk else chunk
        self._buffer = io.BytesIO(chunk)
        return bool(chunk)

    def peek(self) -> list[str]:
        """The words of the next line that has any, or none at the end of the file."""
        while True:
            place = self._buffer.tell()
            if not (raw := self._buffer.readline()):
                if self._fill():
                    continue
                return []
            content, _, comment = raw.decode(errors="replace").partition("#")
            if comment and len(self.comments) < MOST_COMMENTS:
                self.comments.append(comment.strip())
            if words := content.split():
                self._buffer.seek(place)
                return words
            self.line += 1

    def words(self) -> list[str]:
        words = self.peek()
        self._buffer.readline()
        self.line += 1
        return words

    def floats(self, count: int) -> np.ndarray:
        """``count`` numbers, which end with a line."""
        found = array.array("d")
        while len(found) < count and (words := self.words()):
            try:
                found.extend(map(float, words))
            except ValueError:
                raise self.fault(f"expected numbers, and found {_quote(' '.join(words))}") from None
        if len(found) != count:
            raise self.fault(f"expected {count:,} numbers, and found {len(found):,}")
        return np.array(found)

    def integers(self, what: str, count: int) -> list[int]:
        words = self.words()
        if len(words) != count or not all(word.isascii() and word.isdigit() for word in words):
            raise self.fault(f"expected {what}, and found {_quote(' '.join(words))}")
        return list(map(int, words))

    def chunks(self, parse: Callable[[bytes], Parsed], expected: str) -> Iterator[Parsed]:
        """Parse all that is left. ``parse`` raises ValueError on a chunk with a bad line."""
        while chunk := self._buffer.read() or (self._buffer.read() if self._fill() else b""):
            try:
                yield parse(chunk)
            except ValueError:
                raise self._bad_line(chunk.split(b"\n"), parse, expected) from None
            self.line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))

    def _bad_line(self, lines: list[bytes], parse: Callable[[bytes], object], expected: str) -> ValueError:
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                parse(b"\n".join(lines[low:middle]))
                low = middle
            except ValueError:
                high = middle
        return self.fault(
            f"expected {expected}, and found {_quote(lines[low].decode(errors='replace'))}",
            self._lines_before() + low + 1,
        )


def _quote(text: str) -> str:
    return repr(text.strip()[:60]) if text.strip() else "the end of the file"


def loadtxt(chunk: bytes, dtype: np.dtype) -> np.ndarray:
    if not chunk.strip() or (b"#" in chunk and all(not line.partition(b"#")[0].strip() for line in chunk.split(b"\n"))):
        return np.empty(0, dtype)
    with warnings.catch_warnings(action="error", category=DeprecationWarning):  # old NumPy reads 1.5 as an integer
        try:
            return np.loadtxt(io.BytesIO(chunk), dtype, ndmin=1, encoding="latin-1")
        except (DeprecationWarning, OverflowError) as error:
            raise ValueError from error


def floats(chunk: bytes) -> np.ndarray:
    """Numbers, however many to a line."""
    if b"#" in chunk:
        chunk = b"\n".join(line.partition(b"#")[0] for line in chunk.split(b"\n"))
    return np.array(chunk.split(), np.float64)
