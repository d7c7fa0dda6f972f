"""Tables whose columns have types: Parquet, and the frames of pandas, polars, Arrow and Dask."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.columns import Table
from ...machine.threads import spans
from .pieces import ROW_BYTES, Asked, Part, Piece, cells_of, columns_of, own_places

READ_BYTES = 1 << 20  # of a Parquet column at a time. Otherwise it is read a row group at a time, however large


def read_parquet(file: Any, part: Part, asked: Asked) -> Iterator[Piece]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(file, buffer_size=READ_BYTES, pre_buffer=False)
    header = parquet.schema_arrow.names
    columns = columns_of(part, asked, header, len(header))
    wanted = own_places(columns, len(header))
    lengths = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
    groups = range(len(lengths))[part.span.start : part.span.stop]
    first, total = sum(lengths[: part.span.start]), sum(lengths[group] for group in groups)
    batches = [parquet.schema_arrow.empty_table()]
    if total:
        batches = parquet.iter_batches(asked.size // ROW_BYTES, groups, [header[place] for place in wanted])
    done = 0
    for batch in batches:
        cells = cells_of(part, columns, {place: batch[header[place]] for place in wanted}, len(header))
        yield Piece(columns, cells, first + done + np.arange(len(batch)), (done + len(batch)) / max(total, 1))
        done += len(batch)


def read_frame(frame: Any, part: Part, asked: Asked) -> Iterator[Piece]:
    first = 0
    for chunk, chunks_asked, done in _chunks(frame, part, asked):
        table, length = Table(chunk), len(chunk)
        width = len(table.header)
        columns = columns_of(part, chunks_asked, table.header, width)
        for rows in spans(length, asked.size // ROW_BYTES) or [slice(0, 0)]:
            some = Table(chunk.iloc[rows] if hasattr(chunk, "iloc") else chunk[rows])
            cells = cells_of(part, columns, {place: some.native(place) for place in own_places(columns, width)}, width)
            share = rows.stop / max(length, 1) if chunk is frame else done
            yield Piece(columns, cells, first + np.arange(rows.start, rows.stop), share)
        first += length


def _chunks(frame: Any, part: Part, asked: Asked) -> Iterator[tuple[Any, Asked, float | None]]:
    """Frames that are in memory, one after another, with how to find the columns in each, and the share done."""
    if hasattr(type(frame), "to_delayed"):  # Dask
        header = Table(frame._meta).header
        columns = columns_of(part, asked, header, len(header))
        names = [header[column.place] for column in columns]
        by_name = asked._replace(keys=[_key(column.name, column.unit) for column in columns])
        partitions = frame[[name for name in frame.columns if name in names]].to_delayed()
        for number, partition in enumerate(partitions, 1):
            yield partition.compute(), by_name, number / len(partitions)
    elif hasattr(frame, "read_next_batch"):
        yield frame.schema.empty_table(), asked, None
        for batch in frame:
            yield batch, asked, None
    else:
        yield frame.collect() if hasattr(type(frame), "collect") else frame, asked, None


def _key(name: str, unit: str | None) -> str:
    return f"{name}:{unit}" if unit else name
