"""The dimension tree of least cost for a dense shape.

A node's value has the rank as its first axis and then its modes in storage order. Modes are
numbered by storage axis here.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..tree import Node

SEARCH_ORDER = 7  # the search over all subsets is O(3^N); past this order it keeps to runs of axes

# Costs per entry and rank column, relative to one multiply-add of a matrix product on the tensor.
READ = 6  # columns of arithmetic that reading the tensor from memory takes
PARTIAL = 12  # reading or writing a node's value
TABLE = 40  # writing a Khatri-Rao product
CALL = 400_000  # per contraction, not per entry: the interpreter's time


class Contraction(NamedTuple):
    """Multiply a value whose axes are ``modes`` by the Khatri-Rao product of those from first to last."""

    modes: tuple[int, ...]
    first: int
    last: int

    @property
    def dropped(self) -> tuple[int, ...]:
        return self.modes[self.first : self.last + 1]

    @property
    def left(self) -> tuple[int, ...]:
        return self.modes[: self.first] + self.modes[self.last + 1 :]


class Planner:
    """Costs and plans for one shape and rank."""

    def __init__(self, shape: tuple[int, ...], rank: int) -> None:
        self.shape, self.rank = shape, rank
        self.edge = functools.cache(self._edge)
        self.best = functools.cache(self._best)
        self.steps = functools.cache(self._steps)

    def _size(self, modes: Sequence[int]) -> int:
        return math.prod(self.shape[mode] for mode in modes)

    def _cost(self, step: Contraction) -> float:
        inner, root = self._size(step.modes[step.last + 1 :]), len(step.modes) == len(self.shape)
        rate = max(1, READ / self.rank) if root else PARTIAL
        rate *= 1 if inner == 1 else 1 + 16 / inner  # short rows leave lanes idle
        table = TABLE * self._size(step.dropped) * (step.last > step.first)
        return rate * self._size(step.modes) + table + PARTIAL * self._size(step.left) + CALL / self.rank

    def _edge(self, parent: frozenset[int], child: frozenset[int]) -> tuple[float, tuple[Contraction, ...]]:
        """The cheapest contractions from one node to another, and their cost."""
        if parent == child:
            return 0.0, ()
        modes, options = tuple(sorted(parent)), []
        for first in range(len(modes)):
            for last in itertools.takewhile(lambda at: modes[at] not in child, range(first, len(modes))):
                options.append(Contraction(modes, first, last))
        # Take the step that leaves the least work, counting one more read of what is left.
        step = min(options, key=lambda s: self._cost(s) + PARTIAL * self._size(s.left) * (len(s.left) > len(child)))
        cost, rest = self.edge(frozenset(step.left), child)
        return self._cost(step) + cost, (step, *rest)

    def _steps(self, parent: tuple[int, ...], child: tuple[int, ...]) -> tuple[Contraction, ...]:
        return self.edge(frozenset(parent), frozenset(child))[1]

    def cost(self, tree: Node) -> float:
        return sum(self.edge(frozenset(p.modes), frozenset(c.modes))[0] for p, c, _ in tree.edges())

    def _best(self, modes: tuple[int, ...], ordered: bool) -> tuple[float, Node]:
        """The binary tree of least cost under ``modes``. If ``ordered``, its leaves keep their order."""
        if len(modes) == 1:
            return 0.0, Node(modes)
        options = []
        for halves in _splits(modes, ordered):
            trees = [self.best(half, ordered) for half in halves]
            edges = sum(self.edge(frozenset(modes), frozenset(half))[0] for half in halves)
            options.append((edges + sum(cost for cost, _ in trees), Node(modes, tuple(tree for _, tree in trees))))
        return min(options)

    def rotating(self, order: tuple[int, ...]) -> tuple[float, list[Node]]:
        """Trees that reuse one contraction across sweeps, and their cost per sweep.

        The tensor times the factor that was just updated stays valid for the next N - 1 updates.
        """
        trees, total = {}, 0.0
        for at, mode in enumerate(order):
            *window, newest = order[at:] + order[:at]
            cost, subtree = self.best(tuple(window), True)
            trees[mode] = Node(order, (subtree, Node((newest,))))
            total += cost + self.edge(frozenset(order), frozenset(window))[0]
        return total / (len(order) - 1), [trees[mode] for mode in sorted(order)]

    def peak(self, trees: Sequence[Node]) -> int:
        """About the most entries, per rank column, that are alive at once."""
        sizes = [
            self._size(step.left) + self._size(step.dropped) + (self._size(step.modes) if depth or at else 0)
            for tree in set(trees)
            for parent, child, depth in tree.edges()
            for at, step in enumerate(self.steps(parent.modes, child.modes))
        ]
        return max(sizes)


def _splits(modes: tuple[int, ...], ordered: bool) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    if ordered:
        cuts = range(1, len(modes)) if len(modes) <= 12 else range(len(modes) // 2 - 1, len(modes) // 2 + 2)
        yield from ((modes[:cut], modes[cut:]) for cut in cuts)
        return
    for count in range(len(modes) - 1):
        for chosen in itertools.combinations(modes[1:], count):
            yield (modes[0], *chosen), tuple(mode for mode in modes[1:] if mode not in chosen)


class DensePlan(NamedTuple):
    trees: list[Node]  #: by mode, as ``Traversal`` takes them
    order: tuple[int, ...]
    planner: Planner
    columns: int  #: of the rank, done at once. With fewer than all, nothing is cached
    entries: int  #: of working memory

    def __str__(self) -> str:
        return "dense multi-sweep tree" if len(set(self.trees)) > 1 else "dense tree"


@functools.lru_cache(maxsize=256)
def plan(shape: tuple[int, ...], rank: int, order: tuple[int, ...] | None, room: int, rotate: bool = True) -> DensePlan:
    """The cheapest plan with at most ``room`` entries of working memory, for updates in ``order`` if given."""
    planner, axes = Planner(shape, rank), tuple(range(len(shape)))
    # A small tensor is done with before a full search would have paid.
    search = order is None and 3 ** len(shape) * 200 <= math.prod(shape) and len(shape) <= SEARCH_ORDER
    cost, tree = planner.best(order or axes, not search)
    trees, order = [tree] * len(shape), tree.leaves()
    if rotate and 2 < len(shape) <= SEARCH_ORDER:
        rotating_cost, rotating = planner.rotating(order)
        if rotating_cost < cost and rank * planner.peak(rotating) <= room:
            trees = rotating
    peak = planner.peak(trees)
    batches = -(-rank // max(room // peak, 1))
    columns = -(-rank // batches)
    return DensePlan(trees, order, planner, columns, columns * peak)
