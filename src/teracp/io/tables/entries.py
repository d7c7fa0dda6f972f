"""A table's rows as entries of a tensor: the whole table is scanned, and then its cells' meanings are settled."""

from __future__ import annotations

import contextlib
import functools
import itertools
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.axes import Axes
from ...core.numerals import MARKS
from ...core.sorting import index_dtype
from ..atomic import writing_of
from ..samples import is_standard_input
from .labelling import Cells, Labelling
from .lines import not_text
from .modes import Mode, modes_of
from .pieces import Column, Part
from .request import Request
from .scan import LIBRARY_BYTES, LINE_BITS, Scan, line_of, pieces_within, where
from .sharing import Share, own_parts
from .sources import parts_of
from .values import decimal_mark

HELD_SHARE, MOST_HELD = 32, 1 << 26  # of the budget, and bytes: rows beyond that wait on disk


@contextlib.contextmanager
def entries_of(source: Any, request: Request, folder: Path, share: Share) -> Iterator[TableEntries]:
    """Rows that do not fit in memory wait in ``folder``, in a file with no name."""
    if share.parts > 1 and any(map(is_standard_input, source if isinstance(source, list | tuple) else [source])):
        raise ValueError("standard input reaches only one of the processes: give them files")
    parts = parts_of(source)
    with (
        contextlib.closing(pieces_within(own_parts(parts, share), request)) as pieces,
        tempfile.SpooledTemporaryFile(min(request.budget // HELD_SHARE, MOST_HELD), dir=str(folder)) as store,
    ):
        first = list(itertools.islice(pieces, 1))
        columns = next(filter(None, share.each(first and first[0].columns)), None)
        if columns is None:
            raise not_text(parts[0])
        modes = modes_of(columns, request)
        scan = Scan(parts, modes, request, store)
        with writing_of(folder):
            scan.take(itertools.chain(_emptying(first), pieces))
        if not sum(share.each(scan.count)):
            raise ValueError(f"{parts[0].title} has no rows" + (", nor has any other part" if parts[1:] else ""))
        pa.default_memory_pool().release_unused()
        entries = TableEntries(scan, parts, columns, modes, request, share)
        pa.default_memory_pool().release_unused()
        yield entries


def _emptying(items: list[Any]) -> Iterator[Any]:
    while items:
        yield items.pop()


class TableEntries:
    """This process's rows, on the axes that all the processes agree on."""

    def __init__(
        self,
        scan: Scan,
        parts: Sequence[Part],
        columns: Sequence[Column],
        modes: Sequence[Mode],
        request: Request,
        share: Share,
    ) -> None:
        self._scan, self._parts, self._modes, self._request, self._share = scan, parts, modes, request, share
        self.count = scan.count
        #: Of the budget, beside the libraries and the labels.
        self.spare_bytes = max(request.budget - LIBRARY_BYTES - scan.label_bytes // 2, request.budget // 4)
        self._where = functools.partial(where, parts)
        self._marks = {semicolons: self._mark(semicolons, columns[-1].name) for semicolons in scan.values}
        by_axis = {axis: self._labelling(axis) for axis in scan.vocabularies}
        labellings = [by_axis[mode.axis] for mode in modes]
        self._indices = [labelling.indices for labelling in labellings]
        labels = tuple(labelling.labels for labelling in labellings)
        self.axes = Axes(
            request.axes.shape if request.axes else tuple(map(np.size, labels)),  # type: ignore[arg-type]
            tuple(mode.name for mode in modes),
            labels,
            request.axes.base if request.axes else 0,
            tuple(own.reading._replace(column=mode.reading.column) for mode, own in zip(modes, labellings)),
        )
        self._report_blanks()
        self._report_dropped()

    def _mark(self, semicolons: bool, name: str) -> int:
        """The place of the decimal mark among the two."""
        witnesses = [*itertools.chain(*self._share.each(self._scan.values[semicolons].witnesses))]
        if not witnesses:
            return 0
        decimal = self._request.decimal
        return MARKS.index(decimal_mark(witnesses, decimal, semicolons, lambda place: f"{self._where(place)}, {name}"))

    def _labelling(self, axis: int) -> Labelling:
        """Its indices are by number in this process's vocabulary."""
        vocabulary, mode, given = self._scan.vocabularies[axis], self._modes[axis], self._request.axes
        cells = Cells([*itertools.chain(*self._share.each(vocabulary.specimens))], self._where)
        vocabulary.specimens = []
        found = cells.among(given, axis, mode.reading) if given else cells.labelled(mode.reading, mode.column)
        if self._request.new_labels != "drop" and (found.indices < 0).any():
            row, cell = cells.first_of(np.flatnonzero(found.indices < 0))
            raise ValueError(
                f"{row}: {str(cell)!r} is not among the labels given. Set `new_labels` to 'drop' to leave such "
                "rows out, or read the table without `labels`"
            )
        start = sum(self._share.each(vocabulary.size)[: self._share.part])
        indices = found.indices[start : start + vocabulary.size]
        return found._replace(indices=indices.astype(index_dtype(int(found.indices.max()) + 1)))

    def _rows_with(self, marked: dict[int, np.ndarray]) -> int:
        """How many of all the processes' rows have, in one of some modes, a cell that is marked."""
        count = 0
        for rows in self._scan.rows() if any(mask.any() for mask in marked.values()) else ():
            count += int(np.any([mask[rows.numbers[mode]] for mode, mask in marked.items()], axis=0).sum())
        return sum(self._share.each(count))

    def _report_blanks(self) -> None:
        for number, (mode, labels) in enumerate(zip(self._modes, self.axes.labels)):
            if labels is not None and labels.dtype.kind in "MmT":
                blank = np.flatnonzero(labels == "" if labels.dtype.kind == "T" else np.isnat(labels))
                if len(blank) and (count := self._rows_with({number: self._indices[number] == blank[0]})):
                    message = f"{count:,} rows have no {mode.column}: they are kept, under a blank label"
                    warnings.warn(message, stacklevel=2)

    def _report_dropped(self) -> None:
        if self._request.new_labels != "drop":
            return
        unseen = {mode: indices < 0 for mode, indices in enumerate(self._indices)}
        if count := self._rows_with(unseen):
            names = [self._modes[mode].column for mode in unseen if any(self._share.each(unseen[mode].any()))]
            total = sum(self._share.each(self.count))
            message = f"{count:,} of {total:,} rows are left out: their {' or '.join(names)} is not among the labels"
            warnings.warn(message, stacklevel=2)

    def _placed(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        for rows in self._scan.rows():
            coords = np.empty((len(rows.numbers[0]), len(self._modes)), index_dtype(max(self.axes.shape)))
            for mode, numbers in enumerate(rows.numbers):
                coords[:, mode] = self._indices[mode][numbers]
            values = np.ones(len(coords))
            if rows.values:
                values = rows.values[self._marks[rows.semicolons] if len(rows.values) > 1 else 0]
            kept = ~np.isnan(values)
            if self._request.new_labels == "drop":
                kept &= coords.min(axis=1) >= 0
            if kept.all():
                yield coords, values, rows.places
            else:
                yield coords[kept], values[kept], None if rows.places is None else rows.places[kept]

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of (coords, values), of the rows that have a value."""
        return ((coords, values) for coords, values, _ in self._placed())

    def two_values(self, cell: np.ndarray) -> ValueError:
        """Names the first two rows of a cell. All the processes must ask."""
        own = [
            place
            for coords, _, places in self._placed()
            if places is not None
            for place in places[(coords == cell).all(axis=1)][:2].tolist()
        ]
        first, second = sorted(itertools.chain(*self._share.each(own[:2])))[:2]
        rows = f"{self._where(first)} and {self._where(second)}"
        if first >> LINE_BITS == second >> LINE_BITS:
            rows = f"{self._parts[first >> LINE_BITS].row}s {line_of(first)} and {line_of(second)}"
        return ValueError(f"{rows} give two values for one cell: set `aggregate` to 'mean' or 'sum'")
