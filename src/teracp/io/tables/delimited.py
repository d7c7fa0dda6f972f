"""CSV and its kin, a block at a time. Arrow parses a block if it is regular, and pandas forgives the rest."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .header import Dialect, dialect_of
from .lines import Lines
from .pieces import Asked, Part, Piece, cells_of, columns_of, own_places

END = "\x03"  # fills a row after each block. An open quote swallows it
FIRST_RETRY, LAST_RETRY = 1 << 12, 1 << 23  # bytes added to a block that ends within quotes, doubling each time


class _OpenQuote(Exception):
    """A block ends within quotes."""


def read(file: Any, part: Part, asked: Asked) -> Iterator[Piece]:
    lines = Lines(file, part)
    if not lines.head.strip():
        return
    dialect = dialect_of(lines.head, part, asked)
    columns = columns_of(part, asked, dialect.header, dialect.width)
    wanted = own_places(columns, dialect.width)
    line, header_rows = part.span.lines + 1, 0
    if not part.span.start:
        lines.skip(dialect.skipped)
        line, header_rows = dialect.skipped + 1, int(dialect.header is not None)
    while not lines.ended:
        table, filled = _next_rows(lines, asked.size, dialect, wanted, line, part)
        filled[:header_rows] = False
        table = table if filled.all() else table.filter(filled)
        cells = cells_of(part, columns, dict(zip(wanted, table.columns)), dialect.width)
        yield Piece(columns, cells, line + np.flatnonzero(filled), lines.done(), dialect.separator == ";")
        line, header_rows = line + len(filled), 0


def _next_rows(
    lines: Lines, size: int, dialect: Dialect, wanted: list[int], line: int, part: Part
) -> tuple[pa.Table, np.ndarray]:
    """The wanted columns of the next block, which starts at ``line``, and which of its rows are not empty."""
    ending, retry = f"{dialect.separator.join(END * dialect.width)}\n".encode(), FIRST_RETRY
    while True:
        block = lines.take(size, ending, quoted=True)
        try:
            return _parsed(block, dialect, wanted, line, part)
        except _OpenQuote:
            if lines.ended or retry > LAST_RETRY:
                raise ValueError(f"{part.title}: a quote is never closed: is the file truncated?") from None
            lines.give_back()
            size, retry = retry, 2 * retry


def _parsed(block: bytes, dialect: Dialect, wanted: list[int], line: int, part: Part) -> tuple[pa.Table, np.ndarray]:
    whole = None
    table = _regular(block, dialect, wanted)
    if table is None:
        whole = _irregular(block, dialect, line, part)
        table = whole.select(wanted)
    if table[0][-1].as_py() != END:
        raise _OpenQuote
    filled = _filled(table)
    if not filled.all():  # a row is empty only if the other columns are blank too
        filled = _filled(whole or _regular(block, dialect, range(dialect.width)))
    return table[:-1], filled[:-1]


def _regular(block: bytes, dialect: Dialect, wanted: Sequence[int]) -> pa.Table | None:
    """None unless every row has all the fields, and no blank comes between a separator and a quote.

    Arrow's threaded reader can finish before its own tasks do, and then fails on a sound block.
    """
    separator, has_quotes = dialect.separator, b'"' in block
    padded_quote = f'(?:^|[{separator}\r\n]) +"'.encode()
    if separator == " " or (has_quotes and b' "' in block and re.search(padded_quote, block)):
        return None
    names = list(map(str, range(dialect.width)))
    types = {names[place]: pa.large_string() for place in wanted}
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=list(types)),
        )
    except pa.ArrowInvalid:
        return None


def _irregular(block: bytes, dialect: Dialect, line: int, part: Part) -> pa.Table:
    """Every column. A short row is filled with blanks."""
    width = dialect.width
    try:
        frame = pd.read_csv(
            io.BytesIO(f"{END}\n".encode() + block),  # pandas would let the first row be of any length
            sep=r"\s+" if dialect.separator == " " else dialect.separator,
            header=None,
            names=range(width + 1),  # one more, to notice a row that is too long
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if "EOF inside string" in str(error):
            raise _OpenQuote from None
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            long = line + int(found[1]) - 2
            raise ValueError(f"{part.row} {long} has {found[2]} fields, and the first row has {width}") from None
        raise
    table = pa.table({str(place): pa.array(frame[place], pa.large_string()) for place in frame})[1:]
    if (extra := _filled(table.select([width]))).any():
        raise ValueError(f"{part.row} {line + extra.argmax()}: more than the {width} fields of the first row")
    return table


def _filled(table: pa.Table) -> np.ndarray:
    """Which rows have a cell that is not blank."""
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        filled |= (pc.binary_length(column).to_numpy() > 0) & ~pc.utf8_is_space(column).to_numpy()
        if filled.all():
            break
    return filled
