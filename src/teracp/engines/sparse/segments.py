"""The index structure of one edge of a tree: the parent's entries, grouped by the child's row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.sorting import STEP, group, index_dtype, take
from ...machine.threads import Threads, shares, spans
from ..tree import Node
from . import packing
from .bundles import bundled
from .cells import Cells
from .packing import BATCH, Recipe
from .plan import TABLE_ROWS, Edge, Modes, SparsePlan, is_countable

NARROW_TUPLES = 1 << 18  # fewer are as wide as a tensor's own, so that the kernels compiled for those serve


class Segments(NamedTuple):
    """The arguments of ``kernels.gather_sum`` that depend on the tensor alone."""

    starts: np.ndarray | None
    via: np.ndarray | None
    indices: np.ndarray
    skip: int | None
    values: np.ndarray | None
    parents: np.ndarray | None
    shared: int | None = None
    bundle_ends: np.ndarray | None = None


class _Entries(NamedTuple):
    """Those of a node: a row of indices for each, with the modes in ascending order, and at the root their values."""

    modes: list[int]
    lengths: list[int]
    tuples: np.ndarray
    values: np.ndarray | None
    in_order: bool  #: whether the tuples are sorted

    def columns(self, modes: Modes) -> list[int]:
        return [self.modes.index(mode) for mode in sorted(modes)]


def build(cells: Cells, plan: SparsePlan, threads: Threads) -> dict[Modes, Segments]:
    """Every edge's segments, by the child's modes."""
    edges, built = dict(plan.edges), {}

    def descend(parent: Node, tuples: np.ndarray, values: np.ndarray | None, in_order: bool) -> None:
        modes = sorted(parent.modes)
        entries = _Entries(modes, [cells.shape[mode] for mode in modes], _read_only(tuples), values, in_order)
        for child in parent.children:
            edge, kept = edges[child.modes], entries.columns(child.modes)
            if not edge.merging:
                arrange = _as_they_are
            elif len(kept) == 1 or is_countable(math.prod(cells.shape[mode] for mode in child.modes), len(tuples)):
                arrange = _by_counting
            else:
                arrange = _by_sorting
            segments, below = arrange(entries, kept, edge, cells.copy_dtype, threads)
            built[child.modes] = _in_bundles(segments, threads) if edge.bundling else segments
            if child.children:
                descend(child, below(), None, edge.merging or (in_order and kept == list(range(len(kept)))))

    descend(plan.tree, cells.coords, _read_only(cells.values), True)
    return built


def _in_bundles(segments: Segments, threads: Threads) -> Segments:
    assert segments.starts is not None and segments.values is not None
    found = bundled(segments.starts, segments.indices, segments.values, threads)
    return segments._replace(shared=found.shared, bundle_ends=found.ends) if found else segments


def _read_only(array: np.ndarray) -> np.ndarray:
    """Or each kernel would be compiled for both kinds of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


#: An edge's segments, and a function that gives the child's tuples.
_Arranged = tuple[Segments, Callable[[], np.ndarray]]


def _as_they_are(entries: _Entries, kept: list[int], edge: Edge, dtype: np.dtype, threads: Threads) -> _Arranged:
    """The child has a row for each entry."""
    if edge.copied:
        index, values = _pack(entries, kept, None, edge.groups, None if entries.values is None else dtype, threads)
        segments = Segments(None, None, index, None, values, None)
    else:
        segments = Segments(None, None, entries.tuples.reshape(-1), kept[0], entries.values, None)
    return segments, lambda: _select(entries, None, kept, threads)


def _by_counting(entries: _Entries, kept: list[int], edge: Edge, dtype: np.dtype, threads: Threads) -> _Arranged:
    """A leaf has a row for every index, and an inner node one for each tuple that occurs."""
    tuples, root, lengths = entries.tuples, entries.values is not None, [entries.lengths[column] for column in kept]
    numbers = np.dtype(index_dtype(len(tuples) + 1))
    starts, shared_starts = _count(entries, kept, numbers, threads)
    in_order = entries.in_order and kept == list(range(len(kept)))
    cursors = None if in_order else shared_starts
    if len(kept) > 1:
        used = np.flatnonzero(np.diff(starts))
        starts = np.append(starts[used], len(tuples))
    if not edge.copied:
        via = None if cursors is None else _pack(entries, kept, cursors, (), numbers, threads)[1]
        segments = Segments(starts, via, tuples.reshape(-1), kept[0], entries.values, None)
    else:
        carrying = dtype if root else None if in_order else numbers
        index, carried = _pack(entries, kept, cursors, edge.groups, carrying, threads)
        segments = Segments(starts, None, index, None, carried if root else None, None if root else carried)

    def below() -> np.ndarray:
        dtype = _tuple_dtype(len(used), max(lengths))
        return np.stack(np.unravel_index(used, lengths), axis=1, dtype=dtype, casting="unsafe")

    return segments, below


def _by_sorting(entries: _Entries, kept: list[int], edge: Edge, dtype: np.dtype, threads: Threads) -> _Arranged:
    """For an inner node with too many cells to count."""
    order, starts = group([entries.tuples[:, column] for column in kept], [entries.lengths[column] for column in kept])
    index, _ = _pack(entries, kept, None, edge.groups, None, threads)
    index = take(index.reshape(-1, len(edge.groups)), order, index.dtype, threads).reshape(-1)
    if entries.values is None:
        segments = Segments(starts, None, index, None, None, order)
    else:
        segments = Segments(starts, None, index, None, take(entries.values, order, dtype, threads), None)
    return segments, lambda: _select(entries, order[starts[:-1]], kept, threads)


def _count(entries: _Entries, kept: list[int], dtype: np.dtype, threads: Threads) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell of some columns starts in sorted order, and where each thread's share of its entries does."""
    count, cells = len(entries.tuples), math.prod(entries.lengths[column] for column in kept)
    ways = int(np.clip(count // max(cells, STEP), 1, threads.count))
    key, parts, counts = Recipe.of([kept], entries.lengths), shares(count, ways), np.zeros((ways, cells), dtype)
    threads.map(
        lambda way: packing.count_keys(entries.tuples[parts[way]], key, counts[way], np.empty(BATCH, np.int64)),
        range(ways),
    )
    starts = np.zeros(cells + 1, np.int64)
    np.cumsum(counts.sum(axis=0, dtype=dtype), out=starts[1:])
    cursors = starts[1:].astype(dtype)
    for own in counts[::-1]:
        cursors -= own
        own[:] = cursors
    return starts, counts


def _pack(
    entries: _Entries,
    kept: list[int],
    cursors: np.ndarray | None,
    groups: Sequence[Modes],
    carrying: np.dtype | None,
    threads: Threads,
) -> tuple[np.ndarray, np.ndarray | None]:
    """In the order of ``_count``'s cursors, or as they are: the entries' rows of each table, and what they carry.

    That is their values if ``carrying`` is a type of float, and their numbers if it is one of integer.
    """
    count, tables = len(entries.tuples), [entries.columns(modes) for modes in groups]
    sizes = [math.prod(entries.lengths[column] for column in table) for table in tables]
    index = np.empty(count * len(tables), _narrowest(max(sizes, default=1)))
    numbers = index_dtype(count + 1)
    carried = np.empty(0, numbers) if carrying is None else np.empty(count, carrying)
    values = entries.values if carried.dtype.kind == "f" else None
    if cursors is None:
        cursors = np.empty((threads.count if count > STEP else 1, 0), numbers)
    key, rows = Recipe.of([kept], entries.lengths), Recipe.of(tables, entries.lengths)

    def place(share: tuple[slice, np.ndarray]) -> None:
        part, own = share
        given, room = None if values is None else values[part], np.empty((2, BATCH), np.int64)
        packing.place(entries.tuples[part], part.start, key, own, rows, index, given, carried, *room)

    threads.map(place, list(zip(shares(count, len(cursors)), cursors)))
    return index, None if carrying is None else carried


def _select(entries: _Entries, rows: np.ndarray | None, kept: list[int], threads: Threads) -> np.ndarray:
    """Some of the tuples, or all, in some columns."""
    tuples, longest = entries.tuples, max(entries.lengths[column] for column in kept)
    count = len(tuples if rows is None else rows)
    chosen = np.empty((count, len(kept)), _tuple_dtype(count, longest))

    def fill(part: slice) -> None:
        chosen[part] = (tuples[part] if rows is None else tuples.take(rows[part], axis=0))[:, kept]

    threads.map(fill, spans(len(chosen), STEP // 4))
    return chosen


def _tuple_dtype(count: int, longest: int) -> type[np.integer]:
    return _narrowest(longest) if count >= NARROW_TUPLES else index_dtype(longest)


def _narrowest(rows: int) -> type[np.integer]:
    return np.uint16 if rows <= TABLE_ROWS else index_dtype(rows)
