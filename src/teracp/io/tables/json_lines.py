"""JSON lines: an object on each line, whose fields are the columns."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json

from .lines import Lines
from .pieces import Asked, Part, Piece, cells_of, columns_of, own_places, places

TOP = 200  # records that show the fields and their types, unless a field that is wanted is not among them
TYPES = {str: pa.large_string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def read(file: Any, part: Part, asked: Asked) -> Iterator[Piece]:
    lines = Lines(file, part)
    head = _records(lines.head, 1, part)
    sample = [record for _, record in itertools.islice(head, TOP)]
    if not sample:
        return
    if not all(places(key, [*_fields(sample), *part.folders]) for key in asked.keys):
        sample += [record for _, record in head]
    header = _fields(sample)
    columns = columns_of(part, asked, header, len(header))
    wanted = own_places(columns, len(header))
    names = [header[place] for place in wanted]
    schema = pa.schema({name: _type_of(name, sample) for name in names})
    line = part.span.lines + 1
    while not lines.ended:
        block = lines.take(asked.size)
        count = block.count(b"\n")
        own, numbers = _regular(block, schema, count), line + np.arange(count)
        if own is None:
            own, numbers = _irregular(block, names, line, part)
        yield Piece(columns, cells_of(part, columns, dict(zip(wanted, own)), len(header)), numbers, lines.done())
        line += count


def _fields(records: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(records)))


def _type_of(name: str, records: Sequence[dict[str, Any]]) -> pa.DataType:
    """Left to itself, Arrow would make times of some text, and lose their offsets."""
    kinds = {type(record.get(name)) for record in records}
    return next((TYPES[kind] for kind in (str, float, int, bool) if kind in kinds), TYPES[str])


def _regular(block: bytes, schema: pa.Schema, count: int) -> list[Any] | None:
    """None unless each of the ``count`` lines has one record, and each field keeps to its type."""
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        serial = pyarrow.json.ReadOptions(use_threads=False)  # for the reason in ``delimited``
        table = pyarrow.json.read_json(pa.BufferReader(block), serial, options)
    except pa.ArrowInvalid:
        return None
    return table.columns if len(table) == count else None


def _irregular(block: bytes, names: Sequence[str], line: int, part: Part) -> tuple[list[Any], np.ndarray]:
    numbers: list[int] = []
    columns: list[list[Any]] = [[] for _ in names]
    for number, record in _records(block, line, part):
        numbers.append(number)
        for name, column in zip(names, columns):
            if isinstance(record.get(name), list | dict):
                raise ValueError(f"{part.row} {number}, {name}: a list or a record, where one label or number belongs")
            column.append(record.get(name))
    return [pd.Series(column, dtype=object) for column in columns], np.array(numbers, np.int64)


def _records(block: bytes, first: int, part: Part) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, text in enumerate(io.BytesIO(block), first):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            start = text.decode().strip()[:60]
            raise ValueError(f"{part.row} {number}: JSON lines have one whole object on each line, not {start!r}")
        yield number, record
