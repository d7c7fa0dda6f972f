"""MTTKRP through a dimension tree. COO is the flat tree that copies nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from ...core.algebra import Factors, khatri_rao
from ...core.seams import Consumer, Result
from ...machine.arrays import CACHE_BYTES
from ...machine.memory import aligned_zeros
from ...machine.threads import Threads, shares
from ..tree import Node, Traversal
from . import kernels
from .arena import Arena
from .cells import RowFormat
from .plan import BUNDLE, Modes, SparsePlan
from .segments import Segments

TASKS_PER_THREAD = 5
TASK_ENTRIES = 60_000  # at least, or handing a task to a thread costs more than it saves
CACHED_BYTES = 1 << 21  # of the rows that an edge gathers: up to this, prefetching costs more than it saves


class Task(NamedTuple):
    """Whole rows, or (a piece) some of the entries of one heavy row."""

    first: int
    last: int
    begin: int
    end: int
    piece: bool


def schedule(starts: np.ndarray, most_rows: int, threads: int) -> list[Task]:
    """Split the work by entries, since real modes have two rows, or one with half the entries."""
    rows, entries = len(starts) - 1, int(starts[-1])
    quota = max(entries // (TASKS_PER_THREAD * threads), TASK_ENTRIES) if threads > 1 else entries + 1
    if entries <= 2 * quota:
        quota = entries + 1
    holders = np.unique(np.searchsorted(starts, np.arange(quota, entries, quota), side="right") - 1)
    heavy = holders[starts[holders + 1] - starts[holders] > 2 * quota]
    cuts = np.unique(np.concatenate([holders, heavy + 1, np.arange(0, rows, most_rows), [rows]])).tolist()
    tasks = []
    for first, last in itertools.pairwise(cuts):
        begin, size = int(starts[first]), int(starts[last] - starts[first])
        ways = size // quota if first in heavy else 1
        bounds = [begin + part.start // BUNDLE * BUNDLE for part in shares(size, ways)] + [begin + size]
        tasks += [Task(first, last, low, high, ways > 1) for low, high in itertools.pairwise(bounds)]
    return sorted(tasks, key=lambda task: task.begin - task.end)  # the small ones fill in at the end


class TreeEngine:
    def __init__(
        self, factors: Factors, plan: SparsePlan, segments: dict[Modes, Segments], row: RowFormat, threads: Threads
    ) -> None:
        self._segments, self._row, self._threads = segments, row, threads
        self._groups = groups = {modes: edge.groups for modes, edge in plan.edges}
        self._merged = {group for edge in groups.values() for group in edge if len(group) > 1}
        sizes: dict[Hashable, int] = {g: math.prod(len(factors[mode]) for mode in g) for g in sorted(self._merged)}
        # One buffer per depth: only one root-to-leaf path of values is alive.
        self._depth = {child.modes: depth + 1 for _, child, depth in plan.tree.edges() if child.children}
        heights: dict[int, int] = {}
        for modes, depth in self._depth.items():
            heights[depth] = max(heights.get(depth, 0), self._rows(modes))
        # Apart from the arena, so that the factors can outlive them.
        self._nodes = {depth: aligned_zeros(height, row.stride, row.dtype) for depth, height in heights.items()}
        self._arena = Arena(factors, row, sizes, threads)
        self.factors = self._arena.factors
        self._stale = set(self._merged)
        self._traversal = Traversal([plan.tree] * len(factors))
        self._block, self._stride, self._columns = self._results()
        self._edges = {child.modes: self._bind(child.modes, depth) for _, child, depth in plan.tree.edges()}

    def _results(self) -> tuple[int, int, int]:
        """Of a leaf: the rows to hand out at once, the length of a row in memory, and the part of that to hand out."""
        return max(CACHE_BYTES // self._row.size, 1024), self._row.stride, self._arena.rank

    def _kernel(self, gathers: int, depth: int, cached: bool) -> Callable[..., None]:
        row, unrolled = self._row, gathers if gathers <= kernels.UNROLLED else 0
        ahead = 0 if cached else row.ahead((unrolled or 12) + bool(depth))
        return kernels.gather_sum(row.width, row.tiles > 1, unrolled, ahead)

    def _rows(self, modes: Modes) -> int:
        starts, _, indices, _, values, *_ = self._segments[modes]
        if starts is not None:
            return len(starts) - 1
        return len(indices) // len(self._groups[modes]) if values is None else len(values)

    def _bind(self, modes: Modes, depth: int) -> tuple[Callable[..., None], list[Task], set[Modes]]:
        """An edge's kernel with all but the task and the output filled in, its tasks, and its tables."""
        segments, rows, groups = self._segments[modes], self._arena.rows, self._groups[modes]
        bases, parent = np.array([self._arena.base[group] for group in groups]), self._nodes.get(depth)
        gathered = sum(self._arena.region[group].nbytes for group in groups) + (0 if parent is None else parent.nbytes)
        kernel = self._kernel(len(groups), depth, gathered <= CACHED_BYTES and segments.via is None)
        starts = np.arange(self._rows(modes) + 1) if segments.starts is None else segments.starts
        tasks = schedule(starts, self._block if len(modes) == 1 else len(starts), self._threads.count)
        return (
            lambda task, out: kernel(*task[:4], *segments, parent, bases, rows, out),
            tasks,
            self._merged & set(groups),
        )

    def changed(self, mode: int) -> None:
        self._traversal.changed(mode)
        self._stale.update(group for group in self._merged if mode in group)

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        self._traversal.descend(mode, self._fill_node)
        length, columns = len(self.factors[mode]), self._columns
        if length > self._block:
            return self._run((mode,), None, lambda rows, block: consume(rows, block[:, :columns], None))
        whole = np.empty((length, self._stride), self._row.dtype)
        self._run((mode,), whole, None)
        return [consume(slice(None), whole[:, :columns], None)]

    def _fill_node(self, parent: Node, child: Node, _: None) -> None:
        self._run(child.modes, self._nodes[self._depth[child.modes]], None)

    def _run(self, modes: Modes, out: np.ndarray | None, consume: Callable[[Any, np.ndarray], Any] | None) -> list[Any]:
        """Compute a node, into ``out`` or block by block for ``consume``."""
        kernel, tasks, tables = self._edges[modes]
        region, row = self._arena.region, self._row
        for group in tables & self._stale:
            *left, right = (region[mode,] for mode in group)
            np.multiply(khatri_rao(left)[:, None], right, out=region[group].reshape(-1, *right.shape))
            self._stale.remove(group)

        def work(task: Task) -> Any:
            rows = slice(task.first, task.last)
            block = (
                np.empty((task.last - task.first, self._stride), row.dtype) if out is None or task.piece else out[rows]
            )
            kernel(task, block)
            return block if task.piece or consume is None else consume(rows, block)

        results, heavy = [], dict[int, np.ndarray]()
        for task, result in zip(tasks, self._threads.map(work, tasks)):
            if task.piece:
                heavy[task.first] = heavy.get(task.first, 0) + result
            else:
                results.append(result)
        if heavy:
            rows, block = np.array(list(heavy)), np.concatenate(list(heavy.values()))
            if consume is not None:
                results.append(consume(rows, block))
            elif out is not None:
                out[rows] = block
        return results
