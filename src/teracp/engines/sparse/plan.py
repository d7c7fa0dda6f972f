"""Picks the scheme, the mode order and the tree from the tensor's statistics and the memory budget.

Nothing is timed, so the same tensor always gets the same plan. Costs are nanoseconds of one core,
from a model of gathers out of each level of cache.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...core.sorting import STEP
from ...machine import memory
from ...machine.arrays import CACHE_BYTES
from ...machine.threads import Threads, shares
from ..tree import Node, flat
from .cells import Cells, RowFormat

Modes = tuple[int, ...]

SCHEMES = ("auto", "coo", "csf", "tree")
TABLE_ROWS = 1 << 16  # of a Khatri-Rao table, so that 16 bits index it
CALL = 15_000.0  # the interpreter's time for a contraction or a table
SCRATCH = 1 << 20  # bytes of temporaries in a thread
BRANCH = 4.0  # the end of a row or fiber, often mispredicted
PACKING, PLACING, SORTING = 0.6, 3.0, 30.0  # to set an entry up: each index, a counting sort, and any other sort
STREAMING = 0.04  # to read a byte of the tensor's own arrays, which are several times as wide as a copy
BUNDLE = 4  # entries of a row that share a gather. A power of two
LONGEST_BUNDLED = 1 << 17  # entries of a row, for which each thread needs room
BUNDLING_ENTRIES, BUNDLING_SWEEPS = 1 << 19, 30  # from which the gathers saved repay the kernel and the reordering
FEW_SWEEPS = 12  # which cannot repay a search for repeated tuples, and the sort that merges them
_WORKING_SET = np.log2([32e3, 1e6, 4e6, 24e6, 96e6])  # bytes
_PER_LINE = [0.25, 0.35, 0.55, 1.1, 2.6]  # to gather a cache line from a working set of that size


class Edge(NamedTuple):
    """How a node is computed from its parent."""

    groups: tuple[Modes, ...]  #: the modes to multiply in. Several in a group share one Khatri-Rao table
    copied: bool  #: from a sorted copy, or else from the tensor's own arrays
    merging: bool = True  #: whether equal tuples are summed. If not, the node keeps its parent's entries
    bundling: bool = False  #: whether to look for entries of a row that can share a gather


class SparsePlan(NamedTuple):
    scheme: str
    tree: Node
    edges: tuple[tuple[Modes, Edge], ...]  #: by the child's modes
    levels: tuple[Modes, ...]  #: the mode order of each prefix tree
    cost: float  #: of a sweep, with its share of the set-up
    memory: int  #: bytes that the fit adds, at its peak

    def __str__(self) -> str:
        if self.scheme == "csf":
            return f"csf, {len(self.levels)} tree{'s' * (len(self.levels) > 1)}"
        merged = sorted({group for _, edge in self.edges for group in edge.groups if len(group) > 1})
        tables = ", tables for " + " ".join("x".join(map(str, group)) for group in merged) if merged else ""
        return "coo" if self.scheme == "coo" else f"tree {self.tree}{tables}"


@functools.lru_cache(maxsize=1 << 10)
def _per_line(working_set: float) -> float:
    return float(np.interp(math.log2(working_set), _WORKING_SET, _PER_LINE))


def is_countable(cells: int, entries: int) -> bool:
    """Whether a counting sort, which has a counter for each cell, is the way to group the entries."""
    return cells <= min(max(entries, STEP), 2**31 - 1)


def update_order(shape: tuple[int, ...], entries: int, row: RowFormat) -> Modes:
    """The modes as they are, or by length, if that brings short ones together for less work.

    The order decides which optimum a start leads to. So it depends on sizes alone, and not on how
    the entries are spread over processes.
    """
    trees = _Trees(shape, lambda modes: min(math.prod(shape[mode] for mode in modes), entries), row)
    natural = tuple(range(len(shape)))
    by_length = tuple(sorted(natural, key=shape.__getitem__))
    return by_length if by_length != natural and trees.best(by_length)[0] < 0.9 * trees.best(natural)[0] else natural


def candidates(
    cells: Cells, row: RowFormat, scheme: str, order: Modes, threads: Threads, sweeps: float = math.inf
) -> list[SparsePlan]:
    """The plans of a scheme, for modes that are updated in ``order``."""
    planner, plans = _Planner(cells, row, threads, sweeps), []
    by_length = tuple(sorted(order, key=cells.shape.__getitem__))
    if scheme in ("auto", "tree"):
        plans += [planner.tree(planner.best(order)[1]), planner.tree(flat(order))]
    if scheme in ("auto", "coo"):
        plans.append(planner.coo())
    if scheme == "csf" or (scheme == "auto" and sweeps > FEW_SWEEPS):
        plans.append(planner.csf((by_length,)))
        plans.append(planner.csf(tuple((mode, *(m for m in by_length if m != mode)) for mode in order)))
    return plans


def plan(
    cells: Cells,
    row: RowFormat,
    scheme: str,
    order: Modes,
    budget: int,
    threads: Threads,
    reserved: int = 0,
    sweeps: float = math.inf,
) -> SparsePlan:
    """The plan that takes least time to set up and run for ``sweeps``, of those that fit beside ``reserved`` bytes."""
    purpose = f"a sparse fit with {sum(cells.shape):,} factor rows"
    if scheme in ("auto", "coo"):  # no plan takes less, and this one needs no statistics
        memory.require(reserved + _Planner(cells, row, threads).coo().memory, budget, purpose)
    plans = candidates(cells, row, scheme, order, threads, sweeps)
    memory.require(reserved + min(plan.memory for plan in plans), budget, purpose)
    return min((plan for plan in plans if reserved + plan.memory <= budget), key=lambda plan: plan.cost)


def flat_plan(cells: Cells, row: RowFormat, order: Modes, threads: Threads) -> SparsePlan:
    """The tree in which every mode has its own sorted copy, in no bundles."""
    planned = _Planner(cells, row, threads).tree(flat(order))
    return planned._replace(edges=tuple((modes, edge._replace(bundling=False)) for modes, edge in planned.edges))


class _Trees:
    """The search for a dimension tree. ``count(modes)`` is the number of distinct tuples in some modes."""

    def __init__(
        self, shape: tuple[int, ...], count: Callable[[Modes], int], row: RowFormat, sweeps: float = math.inf
    ) -> None:
        self.shape, self._count, self.row, self.sweeps = shape, count, row, sweeps
        self.order, self.lines = len(shape), max(row.size / 64, 0.75)
        self.best, self.edge = functools.cache(self._best), functools.cache(self._edge)

    def _rows(self, group: Modes) -> int:
        return math.prod(self.shape[mode] for mode in group)

    def _hot(self, group: Modes) -> float:
        """The share of the gathers from a table that go to rows popular enough to stay in a core's cache."""
        return 0.0

    def _gather(self, tables: Sequence[int], hot: Sequence[float] = ()) -> float:
        """One row from each of some tables with these numbers of rows. The large ones compete for cache."""
        sizes, total = [float(rows) * self.row.size + 1 for rows in tables], 0.0
        for size, share in itertools.zip_longest(sizes, hot, fillvalue=0.0):
            cold = _per_line(sum(sizes) if size > 1e6 else size)
            total += cold - max(cold - _PER_LINE[1], 0) * share
        return self.lines * total

    def _edge(self, parent: Modes, child: Modes) -> tuple[float, Edge]:
        entries, root = self._count(parent), len(parent) == self.order
        rows = self._rows(child) if len(child) == 1 else self._count(child)

        def cost(groups: list[Modes]) -> float:
            tables = [self._rows(group) for group in groups]
            building = sum(CALL + 2 * self.row.stride * n for n, group in zip(tables, groups) if len(group) > 1)
            gathers = self._gather(tables, [self._hot(group) for group in groups])
            return entries * (0.4 + gathers + (0 if root else self._gather([entries]))) + building

        groups: list[Modes] = [(mode,) for mode in parent if mode not in child]
        while len(groups) > 1:
            small, next_small, *rest = sorted(groups, key=self._rows)
            merged = [small + next_small, *rest]
            if self._rows(merged[0]) > TABLE_ROWS or cost(merged) >= cost(groups):
                break
            groups = merged
        writing = 0 if len(child) == 1 else rows * (BRANCH + 1.5 * self._gather([rows]))
        merging = len(child) == 1 or rows < entries
        in_place = root and len(groups) == len(parent) - len(child) and self._reads_in_place(child, merging)
        short_tables = len(groups) > 1 and max(map(self._rows, groups)) <= TABLE_ROWS
        repaid = entries >= BUNDLING_ENTRIES and self.sweeps >= BUNDLING_SWEEPS
        bundling = root and merging and not in_place and short_tables and repaid
        edge = Edge(tuple(sorted(tuple(sorted(group)) for group in groups)), not in_place, merging, bundling)
        reading = entries * (4 * self.order + 8) * STREAMING if in_place and self.sweeps <= FEW_SWEEPS else 0
        return CALL + cost(groups) + reading + writing + self._setting_up(parent, child, edge), edge

    def _reads_in_place(self, child: Modes, merging: bool) -> bool:
        """Whether the tensor's own arrays serve a child of the root that has no tables."""
        if not merging:  # the kernel can pass over one run of columns
            return max(child) - min(child) == len(child) - 1
        # They are sorted by mode 0. A copy must be narrower than they, and be read often.
        return child == (0,) and (max(self.shape[1:]) > TABLE_ROWS or self.sweeps <= FEW_SWEEPS)

    def _setting_up(self, parent: Modes, child: Modes, edge: Edge) -> float:
        """A sweep's share of the time to build an edge."""
        entries = self._count(parent)
        each = PACKING * (len(parent) if edge.copied else 1)
        if edge.merging and len(child) > 1 and not is_countable(self._rows(child), entries):
            each += SORTING
        elif edge.merging and (len(parent) < self.order or max(child) >= len(child)):
            each += PLACING
        return entries * each / self.sweeps

    def _best(self, modes: Modes) -> tuple[float, Node]:
        """The cheapest tree whose leaves are ``modes`` in this order."""
        if len(modes) == 1:
            return 0.0, Node(modes)
        options = []
        for parts in _partitions(modes):
            cost = sum(self.edge(modes, part)[0] + self.best(part)[0] for part in parts)
            options.append((cost, Node(modes, tuple(self.best(part)[1] for part in parts))))
        return min(options)


class _Planner(_Trees):
    """The cost and the memory of each scheme."""

    def __init__(self, cells: Cells, row: RowFormat, threads: Threads, sweeps: float = math.inf) -> None:
        def count(modes: Modes) -> int:
            return cells.distinct(modes, threads) if sweeps > FEW_SWEEPS else min(self._rows(modes), len(cells))

        super().__init__(cells.shape, count, row, sweeps)
        self.cells, self.threads = cells, threads
        # The factors: at work, as a start or an earlier best, and in the model.
        self.common = sum(cells.shape) * (row.size + 2 * 8 * row.stride + 24) + SCRATCH * threads.count

    def _hot(self, group: Modes) -> float:
        rows = CACHE_BYTES // self.row.size
        return self.cells.popular(group[0], rows) if len(group) == 1 and self._rows(group) > 2 * rows else 0.0

    def tree(self, tree: Node) -> SparsePlan:
        cost, size, buffers, edges = 0.0, 0, dict[int, int](), []
        passing = 0  # bytes, while one edge is built
        for parent, child, depth in tree.edges():
            price, edge = self.edge(parent.modes, child.modes)
            entries, tables = self._count(parent.modes), [self._rows(group) for group in edge.groups]
            cost, per_entry = cost + price, len(tables) * (2 if max(tables) <= TABLE_ROWS else 4)
            size += (
                edge.copied * entries * (per_entry + (4 * edge.merging if depth else self.cells.copy_dtype.itemsize))
            )
            size += sum(self._rows(group) for group in edge.groups if len(group) > 1) * self.row.size
            if edge.bundling:
                size += 8 * self._count(child.modes)
                passing = max(passing, self.threads.count * (LONGEST_BUNDLED * (per_entry + 12) + 8 * TABLE_ROWS))
            if child.children and edge.merging and not is_countable(self._rows(child.modes), entries):
                passing = max(passing, entries * (per_entry - 8))  # the unsorted index, where the keys were
            if child.children:
                size += 8 * self._count(child.modes) * edge.merging
                buffers[depth] = max(buffers.get(depth, 0), self._count(child.modes))
            edges.append((child.modes, edge))
        building = (
            len(self.cells) * 4 + buffers.get(0, 0) * 4 * self.order + 8 * len(self.cells) * bool(buffers) + passing
        )
        # The error of a float32 fit is measured by a second engine, in float64.
        size += max(sum(buffers.values()) * self.row.size * (3 if self.row.dtype.itemsize == 4 else 1), building)
        return SparsePlan("tree", tree, tuple(edges), (), cost, self.common + size)

    def coo(self) -> SparsePlan:
        modes, entries = range(self.order), len(self.cells)
        others = [tuple(other for other in modes if other != mode) for mode in modes]
        edges = tuple(((mode,), Edge(tuple((other,) for other in others[mode]), False)) for mode in modes)
        gathers = sum(0.6 + self._gather([self.shape[other] for other in rest]) for rest in others)
        lookups = 2 * _per_line(1.0 + entries * 20) * (self.order - 1)
        size = self.common + 4 * entries * (self.order - 1)
        setting_up = sum(self._setting_up(tuple(modes), child, edge) for child, edge in edges)
        cost = entries * (gathers + lookups) + CALL * self.order + setting_up
        return SparsePlan("coo", flat(modes), edges, (), cost, size)

    def csf(self, levels: tuple[Modes, ...]) -> SparsePlan:
        entries, shape = len(self.cells), self.shape
        cost, size = 0.0, 0
        for modes in levels:
            nodes = [self._count(modes[: depth + 1]) for depth in range(self.order)]
            per_node = self._gather([shape[mode] for mode in modes]) / self.order
            cost += (sum(nodes[:-1]) * (2 * BRANCH + per_node) + entries * (0.6 + per_node)) * self.order / len(levels)
            size += 4 * sum(nodes) + 9 * nodes[-2] + entries * self.cells.copy_dtype.itemsize
        cost *= 1.3 if len(levels) == 1 else 1.0  # most modes scatter
        cost += sum(2 * CALL + self.threads.count * n * 3 * self._gather([n]) for n in shape)
        cost += entries * (SORTING + PLACING * self.order) * len(levels) / self.sweeps
        working = max(self.threads.count * max(shape) * self.row.size, entries * 14)
        return SparsePlan("csf", flat(range(self.order)), (), levels, cost, self.common + size + working)


def _partitions(modes: Modes) -> Iterator[list[Modes]]:
    """Ways to cut the modes into two or more runs: all of them for a few modes, even ones for many."""
    if len(modes) > 6:
        yield from ([modes[part] for part in shares(len(modes), count)] for count in (2, 3, 4, len(modes)))
        return
    for count in range(1, len(modes)):
        for cuts in itertools.combinations(range(1, len(modes)), count):
            yield [modes[a:b] for a, b in itertools.pairwise((0, *cuts, len(modes)))]
