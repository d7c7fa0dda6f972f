"""A table as a tensor: in memory, in a .tcs file, or shared among processes."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...core.entries import Entries
from ...core.tensor import SparseTensor
from ...machine.threads import spans
from ..chunks import tensor_of_chunks, write_chunks
from ..sorter import Sorter
from .digests import SPREAD
from .entries import TableEntries, entries_of
from .request import Request
from .sharing import Share

SENT_ENTRIES = 1 << 22  # that all the processes together send at a time


def read(source: Any, **options: Any) -> SparseTensor:
    """The tensor is mapped from a temporary file if it does not fit in ``memory``."""
    return _tensor(source, Request(**options), Share())


def read_share(
    source: Any, part: int, parts: int, each: Callable[[Any], list[Any]], whole_cells: bool = False, **options: Any
) -> SparseTensor:
    """Some of the cells, with the whole tensor's axes. The shares of all the ``parts`` add up to the tensor.

    Every process must call it, with the same source and options. ``each(value)`` lists every process's value.
    A sum may be split among processes. With ``whole_cells``, a mean, a logarithm or one value to a cell, each
    cell is on one process, which depends only on its indices.
    """
    return _tensor(source, Request(**options), Share(part, parts, each, whole_cells))


def convert(source: Any, target: Path, **options: Any) -> None:
    """Write the tensor as a .tcs file. What has to wait on disk does so beside it."""
    request, folder = Request(**options), target.resolve().parent
    with entries_of(source, request, folder, Share()) as entries:
        chunks, settings = _chunks(entries, request, folder, Share())
        with contextlib.closing(chunks):
            write_chunks(chunks, target, entries.axes, request.absent, presorted=_needs_cells(request), **settings)


def _tensor(source: Any, request: Request, share: Share) -> SparseTensor:
    folder = Path(tempfile.gettempdir())
    with entries_of(source, request, folder, share) as entries:
        chunks, settings = _chunks(entries, request, folder, share)
        with contextlib.closing(chunks):
            return tensor_of_chunks(chunks, entries.axes, request.absent, **settings)


def _needs_cells(request: Request) -> bool:
    """Whether a cell's rows must be brought together before its value is known to be their sum."""
    return request.aggregate == "mean" or request.log1p or request.must_be_single


def _chunks(entries: TableEntries, request: Request, folder: Path, share: Share) -> tuple[Any, dict[str, Any]]:
    """The chunks to be summed, and the settings for that."""
    budget = entries.spare_bytes
    is_dealt = share.parts > 1 and (share.whole_cells or _needs_cells(request))
    rows = _dealt(entries, share) if is_dealt else iter(entries)
    if not _needs_cells(request):
        return rows, {"memory": budget, "progress": request.progress, "expected": entries.count}
    chunks = _cells(rows, entries, request, budget // 2, folder, share)
    return chunks, {"memory": budget // 2, "progress": request.progress}


def _cells(
    rows: Iterable[Entries], entries: TableEntries, request: Request, budget: int, folder: Path, share: Share
) -> Iterator[Entries]:
    """Each cell once, in order, with its final value."""
    counted = request.aggregate == "mean" or request.must_be_single
    repeated, lowest = None, 0.0
    for coords, values, counts in _sums(rows, entries.axes.shape, counted, budget, folder):
        if request.must_be_single and repeated is None and (counts > 1).any():
            repeated = coords[np.argmax(counts > 1)].tolist()
        values = values / counts
        if request.log1p:
            lowest = values.min(initial=lowest)
            values = np.log1p(values) if lowest > -1 else values
        yield coords, values
    # Raised only now, so that all the processes raise together.
    repeats, lowests = zip(*share.each((repeated, lowest)))
    if any(repeats):
        raise entries.two_values(np.array(min(filter(None, repeats))))
    if min(lowests) <= -1:
        raise ValueError(f"log1p needs values above -1, and a cell holds {min(lowests):g}")


def _sums(
    chunks: Iterable[Entries], shape: tuple[int, ...], counted: bool, budget: int, folder: Path
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Cells in order, their sums, and how many rows each had, which is taken to be 1 unless ``counted``.

    The counts are the second slice of one more mode, so each follows its sum. Zeros are kept.
    """
    shape = (*shape, 2) if counted else shape
    with contextlib.closing(Sorter(shape, "missing", budget, folder)) as sorter:
        for coords, values in chunks:
            if counted:
                coords = np.column_stack([coords, np.ones(len(coords), coords.dtype)])
                sorter.add(coords, np.ones(len(values)))
                coords[:, -1] = 0
            sorter.add(coords, values)
        left: Entries = np.empty((0, len(shape)), np.int32), np.empty(0)
        for coords, values in sorter.pieces(len(shape)):
            if not counted:
                yield coords, values, np.ones(1)
                continue
            if len(left[1]):
                coords, values = np.concatenate([left[0], coords]), np.concatenate([left[1], values])
            paired = len(values) // 2 * 2
            left = coords[paired:], values[paired:]
            yield coords[:paired:2, :-1], values[:paired:2], values[1:paired:2]


def _dealt(chunks: Iterable[Entries], share: Share) -> Iterator[Entries]:
    """Of all the processes' rows, those of the cells that fall to this one."""
    step = max(SENT_ENTRIES // share.parts, 1)
    own = ((coords[part], values[part]) for coords, values in chunks for part in spans(len(values), step))
    while sent := [chunk for chunk in share.each(_with_owners(next(own, None), share.parts)) if chunk]:
        for coords, values, owners in sent:
            mine = owners == share.part
            yield coords[mine], values[mine]


def _with_owners(chunk: Entries | None, parts: int) -> tuple[np.ndarray, ...] | None:
    if chunk is None:
        return None
    mixed = np.zeros(len(chunk[0]), np.uint64)
    for column in chunk[0].T:
        mixed = (mixed + column.astype(np.uint64)) * SPREAD
    return *chunk, ((mixed >> np.uint64(32)) % np.uint64(parts)).astype(np.int32)
