"""A text file or a stream, read once, in blocks of whole lines."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable
from typing import Any

from .pieces import Part

HEAD_BYTES = 1 << 22  # in which the header is sought, and the rows that show whether it is one
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
MOST_STEPS = 1000  # lines to go back in search of one that ends outside quotes


class Lines:
    """The lines of a part's span, as UTF-8. ``head`` is the start of the file, whatever the span."""

    def __init__(self, file: Any, part: Part) -> None:
        self._file, self._part = file, part
        self._read: Callable[[int], bytes] = file.read
        if file.peek(2).startswith(UTF16_MARKS):
            text = codecs.getreader("utf-16")(file)
            self._read = lambda size: text.read(size).encode()
        start = self._read(HEAD_BYTES)
        self._encodings: set[str] = set()  # of the blocks that were not plain ASCII
        self._rest = start.removeprefix(codecs.BOM_UTF8)
        whole_lines = _after_last_line(self._rest) if len(start) >= HEAD_BYTES else 0
        self.head = self._as_utf8(self._rest[: whole_lines or None])
        self.ended = False
        if part.span.start:
            file.seek(part.span.start)
            self._rest = b""
        elif part.span.stop is not None and part.span.stop < len(start):
            file.seek(part.span.stop)
            self._rest = self._rest[: part.span.stop - len(start)]

    def skip(self, count: int) -> None:
        """Pass over the file's first lines."""
        for line in self._rest.splitlines(keepends=True)[:count] if count else ():
            self._rest = self._rest[len(line) :]

    def take(self, size: int, ending: bytes = b"", quoted: bool = False) -> bytes:
        """About ``size`` more bytes, and then ``ending``. If ``quoted``, the cut is likely to be outside quotes."""
        stop = self._part.span.stop
        more = self._read(size if stop is None else min(size, stop - self._file.tell()))
        self.ended = len(more) < size
        if self.ended:
            is_whole = (more or self._rest or b"\n").endswith((b"\n", b"\r"))
            block = [self._rest, more, b"" if is_whole else b"\n"]
            self._rest = b""
        elif cut := _after_last_line(more):
            cut = _outside_quotes(more, cut, self._rest.count(b'"')) if quoted and b'"' in more else cut
            block = [self._rest, memoryview(more)[:cut]]
            self._rest = more[cut:]
        else:
            self._rest += more
            return self.take(2 * size, ending, quoted)
        self._taken = b"".join([*block, ending])
        self._ending = len(ending)
        return self._as_utf8(self._taken)

    def give_back(self) -> None:
        """Make the last block the start of the next."""
        self._rest = self._taken[: len(self._taken) - self._ending] + self._rest

    def done(self) -> float | None:
        """The share that has been read, by the place in the file on disk, which may be compressed."""
        if self.ended or not self._part.size:
            return 1.0 if self._part.size else None
        start, stop = self._part.span.start, self._part.span.stop or self._part.size
        try:
            return (os.lseek(self._file.fileno(), 0, os.SEEK_CUR) - start) / max(stop - start, 1)
        except OSError:  # a pipe, or a member of a zip
            return None

    def _as_utf8(self, block: bytes) -> bytes:
        """Nearly any bytes are valid Windows-1252, and hardly any are valid UTF-8 by chance."""
        if block.isascii():
            return block
        for encoding in ("utf-8", "cp1252"):
            try:
                text = block.decode(encoding)
            except UnicodeDecodeError:
                continue
            self._encodings.add(encoding)
            if len(self._encodings) > 1:  # one label would become two
                raise ValueError(f"{self._part.title} is UTF-8 only in part: save it in one encoding")
            return block if encoding == "utf-8" else text.encode()
        raise not_text(self._part)


def not_text(part: Part) -> ValueError:
    return ValueError(f"{part.title} is empty, or is not text in UTF-8, UTF-16 or Windows-1252")


def _after_last_line(text: bytes) -> int:
    """0 if no line ends. A closing carriage return may be half of an ending."""
    return text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1


def _outside_quotes(text: bytes, last: int, earlier_quotes: int) -> int:
    """A line's end, at or before ``last``, that has an even number of quotes before it."""
    cut, quotes = last, earlier_quotes + text.count(b'"', 0, last)
    for _ in range(MOST_STEPS):
        if quotes % 2 == 0:
            return cut
        before = text.rfind(b"\n", 0, max(text.rfind(b'"', 0, cut), 0)) + 1
        if not before:
            break
        cut, quotes = before, quotes - text.count(b'"', before, cut)
    return last
