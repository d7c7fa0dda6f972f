"""Finds the matrix in a text file or a spreadsheet: under titles, above footers, and with its labels around it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..core.numerals import UNKNOWN
from ..machine.extras import optional
from .compressed import ending
from .text import text_of

SEPARATORS = ("\t", ";", "|", ",", " ")  # where two split as many lines, the later is the decimal mark or padding
SAMPLED = 60  # lines on which the separators are tried
NUMERAL = re.compile("[-+\u2212]?(?:[0-9.,]|[ \u00a0\u202f'](?=[0-9]{3}))*[0-9][.,]?(?:[eE][-+]?[0-9]+)?")
_SCAN = re.compile(r".*_EX_([0-9]+(?:[.,][0-9]+)?)")  # the title of a pair of columns, from a Cary Eclipse


class Line(NamedTuple):
    number: int
    cells: list[str]


class Grid(NamedTuple):
    """Lines of one width. The first may be a header."""

    lines: list[Line]
    separator: str | None  #: None in a spreadsheet, whose numbers have no spelling


def is_numeral(cell: str) -> bool:
    return NUMERAL.fullmatch(cell) is not None


def is_unknown(cell: str) -> bool:
    return cell.lower() in UNKNOWN


def _holds_numbers(cells: list[str]) -> bool:
    """Whether most of what follows the label is numbers. One bad cell is then reported, and does not hide its line."""
    filled = [cell for cell in cells[1:] if not is_unknown(cell)]
    tried = filled[:: len(filled) // 8 + 1]
    return bool(tried) and 2 * sum(map(is_numeral, tried)) >= len(tried)


def read_grid(path: Path) -> Grid:
    separator = None
    if ending(path) == ".xlsx":
        rows = _sheet(path)
    else:
        texts = re.split("\r\n|\r|\n", text_of(path))
        sample = [text for text in texts if re.search("[0-9]", text)]
        sample = sample[:: len(sample) // SAMPLED + 1]
        separator = max(SEPARATORS, key=lambda mark: _weight([_split(text, mark) for text in sample]))
        rows = [_split(text, separator) for text in texts]
    lines = [Line(number, cells) for number, cells in enumerate(rows, 1) if any(cells) and cells[0][:1] != "#"]
    return Grid(_table(_unpaired(lines)), separator)


def _weight(rows: list[list[str]]) -> int:
    """The digits on the lines that hold numbers. A footer may have more lines than the matrix, but not more digits."""
    return sum(sum(map(str.isdigit, "".join(cells))) for cells in rows if _holds_numbers(cells))


def _split(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = text.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def _sheet(path: Path) -> list[list[str]]:
    book = optional("openpyxl", "files", "reading a spreadsheet").load_workbook(path, data_only=True)
    sheets = [sheet for sheet in book.worksheets if sheet.max_row > 1 and sheet.max_column > 1]
    if len(sheets) != 1:
        raise ValueError(f"it must have one sheet with a table, and has {len(sheets)}")
    return [["" if cell is None else str(cell).strip() for cell in row] for row in sheets[0].values]


def _unpaired(lines: list[Line]) -> list[Line]:
    """Where each scan has a column of wavelengths and a column of values, keep the wavelengths once."""
    titles = lines[0].cells if lines else []
    scans = [match[1] for title in titles[::2] if (match := _SCAN.fullmatch(title))]
    if len(scans) < 2 or any(titles[1::2]):
        return lines
    width, kept = 2 * len(scans), [Line(lines[0].number, ["", *scans])]
    for number, cells in lines[1:]:
        if is_numeral(cells[0]) and _holds_numbers(cells):
            if cells[:width:2] != cells[:1] * len(scans):
                raise ValueError(f"line {number}: the scans have different wavelengths")
            kept.append(Line(number, [cells[0], *cells[1:width:2]]))
    return kept


def _table(lines: list[Line]) -> list[Line]:
    lines, width = _trimmed(lines)
    start = next((place for place, line in enumerate(lines) if _could_start(line.cells, width)), None)
    if start is None:
        raise ValueError(f"no line has a label or a number for each of the {width - 1} columns")
    top, rest = lines[start], lines[start + 1 :]
    if len(top.cells) == width - 1:  # it has no cell above the rows' labels
        top = Line(top.number, ["", *top.cells])
    numeric = [line for line in rest if _holds_numbers(line.cells) and len(line.cells) >= width]
    by_number = 2 * sum(is_numeral(line.cells[0]) for line in numeric) > len(numeric)
    body: list[Line] = []
    ended = False
    for line in rest:
        if not ended and _is_row(line.cells, width, by_number):
            body.append(line)
        elif all(line.cells[1:width]) and len(line.cells) >= width and _holds_numbers(line.cells):
            raise ValueError(f"line {line.number} is full of numbers, but is not a row of the matrix above it")
        else:
            ended = bool(body)  # before the first row come units and notes
    if not body:
        raise ValueError("it holds no matrix of numbers")
    for number, cells in (top, *body):
        if len(cells) < width or any(cells[width:]):
            raise ValueError(f"line {number} has {len(cells)} cells, and the other lines have {width}")
    return [Line(number, cells[:width]) for number, cells in (top, *body)]


def _trimmed(lines: list[Line]) -> tuple[list[Line], int]:
    """Without the empty columns at the left, and the width without those at the right."""
    numeric = [line.cells for line in lines if _holds_numbers(line.cells)]
    if not numeric:
        raise ValueError("it holds no matrix of numbers")
    cells_by_length = Counter[int]()
    for cells in numeric:
        cells_by_length[len(cells)] += len(cells)
    ((length, _),) = cells_by_length.most_common(1)
    usual = [cells for cells in numeric if len(cells) == length]
    titled = [line.cells for line in lines if len(line.cells) == length and all(line.cells[1:])]
    used = [place for place in range(length) if any(cells[place] for cells in (*usual, *titled))]
    return [Line(number, cells[used[0] :]) for number, cells in lines if cells[used[0] :]], used[-1] + 1 - used[0]


def _could_start(cells: list[str], width: int) -> bool:
    """A header fills every column, or most if it is damaged. A bare matrix starts with numbers and gaps."""
    if len(cells) < width:
        return len(cells) == width - 1 > 1 and all(cells)
    bare = all(is_numeral(cell) or is_unknown(cell) for cell in cells) and _holds_numbers(cells)
    return bare or all(cells[1:width]) or 2 * sum(map(is_numeral, cells[1:])) > width


def _is_row(cells: list[str], width: int, by_number: bool) -> bool:
    if by_number:
        return is_numeral(cells[0]) or (is_unknown(cells[0]) and _holds_numbers(cells))
    return _holds_numbers(cells) or (len(cells) >= width and all(map(is_unknown, cells[1:])) and any(cells[1:]))
