"""Divides a table among processes, so that each reads about as many bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..compressed import is_compressed
from ..faults import reading_of
from .lines import UTF16_MARKS
from .pieces import Part, Span

LEAST_SPAN = 1 << 20  # bytes. Less is not worth a process of its own, and might not hold all the lines above the rows
COUNTED_BYTES = 1 << 22  # at a time


class Share(NamedTuple):
    """Process ``part`` of ``parts``. ``each(value)`` lists every process's value. All must call it."""

    part: int = 0
    parts: int = 1
    each: Callable[[Any], list[Any]] = lambda value: [value]
    whole_cells: bool = False  #: whether all the rows of a cell must come to one process, even to be summed


def own_parts(parts: Sequence[Part], share: Share) -> dict[int, Part]:
    """By their numbers. Process by process, the rows keep the table's order."""
    if share.parts == 1:
        return dict(enumerate(parts))
    if any(sizes != [part.size for part in parts] for sizes in share.each([part.size for part in parts])):
        raise ValueError("the processes do not see the same files: each must be able to read the whole table")
    total, before, mine = max(sum(part.size for part in parts), 1), 0, {}
    for number, part in enumerate(parts):
        # The byte of this file at which each process would start, were it free to.
        starts = [total * process // share.parts - before for process in range(share.parts)]
        cuts = {process: start for process, start in enumerate(starts) if LEAST_SPAN <= start <= part.size - LEAST_SPAN}
        spans = _spans(part, cuts, share) if cuts else None
        if spans is None:
            spans = {min((before + part.size // 2) * share.parts // total, share.parts - 1): Span()}
        if share.part in spans:
            mine[number] = part._replace(span=spans[share.part])
        before += part.size
    return mine


def _spans(part: Part, cuts: dict[int, int], share: Share) -> dict[int, Span] | None:
    """By process, from the bytes at which all but the first would start. None if the file must be read whole."""
    if not isinstance(part.source, Path) or is_compressed(part.source):
        return None
    processes = [min(cuts) - 1, *cuts]
    with reading_of(part.source), open(part.source, "rb") as file:
        if part.kind == "parquet":
            import pyarrow.parquet

            end = pyarrow.parquet.ParquetFile(file).num_row_groups
            starts = [round(end * cut / part.size) for cut in cuts.values()]
        elif file.read(2) in UTF16_MARKS:
            return None
        else:
            end = part.size
            starts = [_next_line(file, cut) for cut in cuts.values()]
        edges = [0, *starts, end]
        ranges = {process: range(start, stop) for process, start, stop in zip(processes, edges, edges[1:])}
        counts = (0, 0) if part.kind == "parquet" else _lines_and_quotes(file, ranges.get(share.part, range(0)))
    lines, quotes = zip(*share.each(counts))
    if part.kind == "text" and any(count % 2 for count in quotes):  # a cut may be within a cell
        return None
    return {
        process: Span(own.start, None if own.stop == end else own.stop, sum(lines[:process]))
        for process, own in ranges.items()
        if own
    }


def _next_line(file: Any, place: int) -> int:
    file.seek(place)
    while (some := file.readline(COUNTED_BYTES)) and not some.endswith(b"\n"):
        pass
    return file.tell()


def _lines_and_quotes(file: Any, own: range) -> tuple[int, int]:
    file.seek(own.start)
    lines = quotes = 0
    for start in own[::COUNTED_BYTES]:
        some = file.read(min(COUNTED_BYTES, own.stop - start))
        lines += some.count(b"\n")
        quotes += some.count(b'"')
    return lines, quotes
