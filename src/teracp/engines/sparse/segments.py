"""The index structure of one edge of a tree: the parent's entries, grouped by the child's row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.sorting import STEP, group, index_dtype, take
from ...machine.threads import Threads, shares, spans
from ..tree import Node
from . import kernels
from .cells import Cells
from .plan import TABLE_ROWS, Edge, Modes, SparsePlan


class Segments(NamedTuple):
    """The arguments of ``kernels.gather_sum`` that depend on the tensor alone."""

    starts: np.ndarray | None
    via: np.ndarray | None
    indices: np.ndarray
    skip: int | None
    values: np.ndarray | None
    parents: np.ndarray | None


def build(cells: Cells, plan: SparsePlan, threads: Threads) -> dict[Modes, Segments]:
    """Every edge's segments, by the child's modes."""
    edges, built = dict(plan.edges), {}

    def descend(parent: Node, tuples: np.ndarray) -> None:
        """``tuples`` has a row for each of the parent's entries, and its modes in ascending order."""
        columns = {mode: column for column, mode in enumerate(sorted(parent.modes))}
        values = cells.values if parent is plan.tree else None
        for child in parent.children:
            edge, kept = edges[child.modes], [columns[mode] for mode in sorted(child.modes)]
            lengths = [cells.shape[mode] for mode in sorted(child.modes)]
            presorted = values is not None and kept == list(range(len(kept)))
            order, starts = _arrange(tuples, kept, lengths, edge.merging, presorted, threads)
            if edge.copied:
                index = _pack(tuples, order, columns, edge, cells.shape, threads)
                copy = None if values is None else _reorder(values, order, cells.copy_dtype, threads)
                built[child.modes] = Segments(
                    starts, None, index.reshape(-1), None, copy, order if values is None else None
                )
            else:
                built[child.modes] = Segments(starts, order, tuples.reshape(-1), kept[0], values, None)
            if child.children:
                heads = None if starts is None else starts[:-1] if order is None else order[starts[:-1]]
                descend(child, _select(tuples, heads, kept, lengths, threads))

    descend(plan.tree, cells.coords)
    return built


def _select(
    tuples: np.ndarray, rows: np.ndarray | None, columns: list[int], lengths: list[int], threads: Threads
) -> np.ndarray:
    """Some rows, or all, in some columns."""
    chosen = np.empty((len(tuples if rows is None else rows), len(columns)), _narrowest(max(lengths)))

    def fill(part: slice) -> None:
        chosen[part] = (tuples[part] if rows is None else tuples.take(rows[part], axis=0))[:, columns]

    threads.map(fill, spans(len(chosen), STEP // 4))
    return chosen


def _narrowest(rows: int) -> type[np.integer]:
    return np.uint16 if rows <= TABLE_ROWS else index_dtype(rows)


def _reorder(values: np.ndarray, order: np.ndarray | None, dtype: np.dtype, threads: Threads) -> np.ndarray:
    return values.astype(dtype) if order is None else take(values, order, dtype, threads)


def _linear(tuples: np.ndarray, columns: Sequence[int], lengths: Sequence[int]) -> np.ndarray:
    """The row of each tuple in the Khatri-Rao product of some modes."""
    keys = tuples[:, columns[0]].astype(np.promote_types(tuples.dtype, np.int32), copy=False)
    for column, length in zip(columns[1:], lengths[1:]):
        keys = keys * length + tuples[:, column]
    return keys


def _arrange(
    tuples: np.ndarray, kept: list[int], lengths: list[int], merging: bool, presorted: bool, threads: Threads
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The entries' order (None if as they are), and where each row of the child starts in it.

    A leaf has a row for every index, and an inner node one for each tuple that occurs or, without
    ``merging``, for each entry.
    """
    if not merging:
        return None, None
    cells = math.prod(lengths)
    if len(kept) > 1 and cells > min(max(len(tuples), STEP), 2**31 - 1):
        return group([tuples[:, column] for column in kept], lengths)
    ways = int(np.clip(len(tuples) // max(cells, STEP), 1, threads.count))
    parts, cursors = shares(len(tuples), ways), np.zeros((ways, cells), np.int64)

    def each_chunk(way: int) -> list[slice]:
        return [
            slice(parts[way].start + s.start, parts[way].start + s.stop)
            for s in spans(parts[way].stop - parts[way].start, STEP)
        ]

    def keys(chunk: slice) -> np.ndarray:
        return np.array(_linear(tuples[chunk], kept, lengths), np.int64)

    threads.map(lambda way: [kernels.count_keys(keys(c), cursors[way]) for c in each_chunk(way)], range(ways))
    totals = cursors.sum(axis=0)
    starts, order = np.append(0, totals.cumsum()), None
    if not presorted:
        cursors = cursors.cumsum(axis=0) - cursors + starts[:-1]
        order = np.empty(len(tuples), index_dtype(len(tuples)))
        threads.map(
            lambda way: [kernels.place_keys(keys(c), c.start, cursors[way], order) for c in each_chunk(way)],
            range(ways),
        )
    return order, starts if len(kept) == 1 else starts[np.append(totals > 0, True)]


def _pack(
    tuples: np.ndarray,
    order: np.ndarray | None,
    columns: dict[int, int],
    edge: Edge,
    shape: Sequence[int],
    threads: Threads,
) -> np.ndarray:
    """For each entry in order: the row to gather from each table."""
    tables = [math.prod(shape[mode] for mode in modes) for modes in edge.groups]
    index = np.empty((len(tuples), len(tables)), _narrowest(max(tables)))

    def fill(part: slice) -> None:
        chosen = tuples[part] if order is None else tuples.take(order[part], axis=0)
        for place, modes in enumerate(edge.groups):
            index[part, place] = _linear(chosen, [columns[mode] for mode in modes], [shape[mode] for mode in modes])

    threads.map(fill, spans(len(tuples), STEP // 4))
    return index
