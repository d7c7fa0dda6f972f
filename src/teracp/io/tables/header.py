"""Finds the separator of a text table, its first line, and whether that is a header."""

from __future__ import annotations

import csv
import io
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...core.numerals import NUMBER
from .pieces import Asked, Key, Part, is_position, places, require_keys, split

SEPARATORS = (",", "\t", ";", "|", " ")
TOP = 200  # lines among which the header is sought


class Dialect(NamedTuple):
    separator: str
    skipped: int  #: lines above the table
    width: int
    header: list[str] | None


def dialect_of(head: bytes, part: Part, asked: Asked) -> Dialect:
    """``head`` is the start of the file, in UTF-8."""
    lines = io.TextIOWrapper(io.BytesIO(head), "utf-8")
    top = list(itertools.islice(lines, TOP))
    start = next((line.strip()[:300] for line in top if line.strip()), "")
    require_keys(asked, [start])
    names = [key for key in asked.keys if not is_position(key)]
    own = [name for name in names if not places(name, list(part.folders))]
    if own:
        if not (found := _line_with(own, top)):
            raise ValueError(f"{part.title} has no column {split(own[0], ())[0]!r}. It starts with: {start}")
        separator, first = found
    else:
        separator, first = _first_regular_line(top, part)
    row, has_header = _cells(top[first], separator), True if own else asked.header
    if has_header is None:
        has_header = _is_header(row, [*top[first + 1 :], *lines], separator, part)
    return Dialect(separator, first, len(row), row if has_header else None)


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _line_with(names: Sequence[Key], top: list[str]) -> tuple[str, int] | None:
    """The first separator and line that give the most of the names. Blanks come last, since titles have them."""
    best, most = None, 0
    for separators in (SEPARATORS[:-1], " "):
        for (number, line), separator in itertools.product(enumerate(top), separators):
            row = _cells(line, separator)
            count = sum(bool(places(name, row)) for name in names)
            if count > most:
                best, most = (separator, number), count
            if count == len(names) and len(row) > 1:
                return best
    return best


def _first_regular_line(top: list[str], part: Part) -> tuple[str, int]:
    """The separator that gives the most lines of one width, and the first line that is no title or comment."""
    rows = {separator: [_cells(line, separator) for line in top] for separator in SEPARATORS}

    def regularity(separator: str) -> tuple[int, bool, bool, int]:
        widths = Counter(len(row) for row in rows[separator] if len(row) > 1)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count, separator != " ", separator != ",", width  # blanks and commas also occur within cells

    separator = max(SEPARATORS, key=regularity)
    # A title has one cell, though a spreadsheet pads it to the table's width.
    lines = [line for line, row in enumerate(rows[separator]) if sum(map(bool, row)) > 1 and not row[0].startswith("#")]
    if not lines:
        raise ValueError(f"{part.title} has no columns that commas, tabs, semicolons, bars or blanks separate")
    return separator, lines[0]


def _is_header(first: list[str], rest: list[str], separator: str, part: Part) -> bool:
    """A header has words above columns of numbers. A row of data has numbers, or cells that recur below."""

    def below(place: int, lines: Sequence[str]) -> list[str]:
        rows = (_cells(line, separator) for line in lines)
        return [row[place] for row in rows if place < len(row) and row[place].strip()]

    def recurs(place: int) -> bool:
        return any(below(place, [line]) == [first[place]] for line in rest if first[place] in line)

    def is_above_numbers(place: int) -> bool:
        cells = below(place, rest[:TOP])
        return 2 * sum(bool(NUMBER.fullmatch(cell.strip())) for cell in cells) > len(cells)

    filled = [place for place, cell in enumerate(first) if cell.strip()]
    words = [place for place in filled if not NUMBER.fullmatch(first[place].strip())]
    if any(is_above_numbers(place) and not recurs(place) for place in words):
        return True
    if words != filled or any(map(recurs, words)):
        return False
    raise ValueError(
        f"cannot tell whether the first row of {part.title} is a header: name the columns, or set `header`"
    )
