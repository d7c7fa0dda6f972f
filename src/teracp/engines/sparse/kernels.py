"""The inner loops of sparse MTTKRP.

The factors and Khatri-Rao tables that a kernel gathers from lie in one matrix, the
arena. A row is handled as SIMD values of ``width`` lanes: one, or several for a large rank.
Kernels are specialised on a few small integers, compiled on first use and kept on disk.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned  # an unsigned index spares Numba's test for negative ones

from ...machine.simd import accumulate, kernel, load, prefetch, splat, store
from .plan import BUNDLE

UNROLLED = 6  # more gathers than this share one kernel with a run-time count


@functools.cache
def gather_sum(width: int, tiled: bool, gathers: int, ahead: int) -> Callable[..., None]:
    """``out[i] = sum over the entries e of row i: values[e] * product over k: arena[bases[k] + index[e, k]]``.

    This one kernel is the COO scheme and every edge of a dimension tree. It does entries ``begin`` to
    ``end`` of rows ``first`` to ``last``, and writes row ``first`` at ``out[0]``. ``gathers`` is 0 for a
    run-time count, and ``ahead`` is 0 for no prefetching. Arguments that are None are compiled away:

    - ``starts``. Without it there is a row for each entry.
    - ``values``. Without them all are ones.
    - ``via``: the entries' order, if not as stored.
    - ``skip``: where the child's own columns begin in ``index``, if that is the tensor's own. They are not gathered.
    - ``bundle_ends``: a row's entries before it are in bundles, each with one index in the column ``shared``.
      A task starts between bundles.
    - ``parent``: below the root, the product also takes ``parent[parents[e]]``, or without ``parents``, ``parent[e]``.
    """

    @kernel
    def sum_rows(
        first: int,
        last: int,
        begin: int,
        end: int,
        starts: np.ndarray | None,
        via: np.ndarray | None,
        index: np.ndarray,
        skip: int | None,
        values: np.ndarray | None,
        parents: np.ndarray | None,
        shared: int | None,
        bundle_ends: np.ndarray | None,
        parent: np.ndarray | None,
        bases: np.ndarray,
        arena: np.ndarray,
        out: np.ndarray,
    ) -> None:
        count = gathers if gathers else len(bases)
        stride = arena.shape[1] if tiled else width
        columns = count if skip is None else count + 1
        if skip is not None and starts is None and values is not None:  # an inner node has several columns
            columns = len(index) // max(len(values), 1)
        for row in range(first, last):
            low, high = row, row + 1
            if starts is not None:
                low, high = max(starts[unsigned(row)], begin), min(starts[unsigned(row + 1)], end)
            for tile in range(0, stride, width):
                total, singles = splat(arena, 0, width), low
                if bundle_ends is not None and shared is not None and values is not None:
                    singles = min(max(bundle_ends[unsigned(row)], low), high)
                    for head in range(low, singles, BUNDLE):
                        fiber, lead = splat(arena, 0, width), min(ahead, end - head - BUNDLE) * count
                        for member in range(BUNDLE):
                            term = splat(arena, values[unsigned(head + member)], width)
                            for k in range(count - 1):
                                column = k + (k >= shared)
                                base, at = bases[unsigned(column)] * stride + tile, (head + member) * count + column
                                if ahead:
                                    prefetch(arena, base + signed(index[unsigned(at + lead)]) * stride, width)
                                term *= load(arena, base + signed(index[unsigned(at)]) * stride, width)
                            fiber = fiber + term if member else term
                        base, at = bases[unsigned(shared)] * stride + tile, head * count + shared
                        if ahead:
                            prefetch(arena, base + signed(index[unsigned(at + lead)]) * stride, width)
                        total += fiber * load(arena, base + signed(index[unsigned(at)]) * stride, width)
                for place in range(singles, high):
                    entry, coming = place, min(place + ahead, end - 1)
                    if via is not None:
                        entry, coming = signed(via[unsigned(entry)]), signed(via[unsigned(coming)])
                        later = signed(via[unsigned(min(place + 2 * ahead, end - 1))])
                        prefetch(index, later * columns, 1)
                        if values is not None:
                            prefetch(values, later, 1)
                    term = splat(arena, 1 if values is None else values[unsigned(entry)], width)
                    for k in range(count):
                        column = k if skip is None else k + (k >= skip) * (columns - count)
                        base = bases[unsigned(k)] * stride + tile
                        if ahead:
                            prefetch(arena, base + signed(index[unsigned(coming * columns + column)]) * stride, width)
                        term *= load(arena, base + signed(index[unsigned(entry * columns + column)]) * stride, width)
                    if parent is not None:
                        if parents is not None:
                            entry, coming = signed(parents[unsigned(entry)]), signed(parents[unsigned(coming)])
                        if ahead:
                            prefetch(parent, coming * stride + tile, width)
                        term *= load(parent, entry * stride + tile, width)
                    total = accumulate(total, term)
                store(out, (row - first) * stride + tile, total)

    return sum_rows


@functools.cache
def walk_fibers(width: int, ahead: int) -> Callable[..., None]:
    """MTTKRP for the mode at level ``target`` of a prefix tree, added to ``out``, over a range of fibers.

    A fiber is a node just above the leaves, and ``forks[f]`` is the first level at which its path
    leaves the previous fiber's. ``ids`` holds the inner nodes' indices, level after level, and
    ``cursors`` points at those on the first fiber's path. ``above[l]`` is the product of the rows
    above level l, and ``below[l]`` the sum so far under the open node of level l.
    """

    @kernel
    def walk(
        first: int,
        last: int,
        target: int,
        cursors: np.ndarray,
        forks: np.ndarray,
        ids: np.ndarray,
        starts: np.ndarray,
        leaves: np.ndarray,
        values: np.ndarray,
        bases: np.ndarray,
        arena: np.ndarray,
        out: np.ndarray,
    ) -> None:
        depth, stride, final = len(cursors), arena.shape[1], len(leaves) - 1
        above, below = np.ones((depth + 1, width), arena.dtype), np.zeros((depth, width), arena.dtype)
        for tile in range(0, stride, width):
            nodes = cursors - 1
            for fiber in range(first, last):
                for level in range(forks[unsigned(fiber)] if fiber > first else 0, depth):
                    nodes[level] += 1
                    coming = ids[unsigned(min(nodes[level] + ahead, len(ids) - 1))]
                    prefetch(arena, (bases[level] + coming) * stride + tile, width)
                    if level < target:
                        row = load(arena, (bases[level] + ids[unsigned(nodes[level])]) * stride + tile, width)
                        store(above, (level + 1) * width, load(above, level * width, width) * row)
                entries = range(starts[unsigned(fiber)], starts[unsigned(fiber + 1)])
                if target == depth:
                    path = load(above, depth * width, width)
                    for e in entries:
                        prefetch(out, signed(leaves[unsigned(min(e + ahead, final))]) * stride + tile, width)
                        at = signed(leaves[unsigned(e)]) * stride + tile
                        store(out, at, load(out, at, width) + path * splat(arena, values[unsigned(e)], width))
                    continue
                total, base = splat(arena, 0, width), bases[depth] * stride + tile
                for e in entries:
                    prefetch(arena, base + signed(leaves[unsigned(min(e + ahead, final))]) * stride, width)
                    total += splat(arena, values[unsigned(e)], width) * load(
                        arena, base + signed(leaves[unsigned(e)]) * stride, width
                    )
                # Close the nodes that the next fiber does not share, from the bottom up.
                closing = forks[unsigned(fiber + 1)] if fiber + 1 < last else 0
                for level in range(depth - 1, target - 1, -1):
                    total += load(below, level * width, width)
                    if level < closing:
                        store(below, level * width, total)
                        break
                    store(below, level * width, splat(arena, 0, width))
                    index = signed(ids[unsigned(nodes[level])])
                    if level == target:
                        at = index * stride + tile
                        store(out, at, load(out, at, width) + total * load(above, level * width, width))
                    else:
                        total *= load(arena, (bases[level] + index) * stride + tile, width)

    return walk
