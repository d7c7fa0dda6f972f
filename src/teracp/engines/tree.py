"""Dimension trees: one structure and one traversal, for dense and sparse tensors alike.

A node stands for the tensor multiplied, column by column, in all the modes that the node lacks.
The root is the tensor, a node is computed from its parent, and a leaf is one mode's MTTKRP.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


class Node(NamedTuple):
    modes: tuple[int, ...]
    children: tuple[Node, ...] = ()

    def edges(self, depth: int = 0) -> Iterator[tuple[Node, Node, int]]:
        """Every (parent, child, the parent's depth), parents first."""
        for child in self.children:
            yield self, child, depth
            yield from child.edges(depth + 1)

    def leaves(self) -> tuple[int, ...]:
        return tuple(mode for child in self.children for mode in child.leaves()) or self.modes

    def __str__(self) -> str:
        return f"({' '.join(map(str, self.children))})" if self.children else str(self.modes[0])


def flat(modes: Sequence[int]) -> Node:
    """The tree in which every leaf is computed from the root."""
    return Node(tuple(modes), tuple(Node((mode,)) for mode in modes))


class Traversal:
    """Keeps the values on one root-to-leaf path, and recomputes only those that are stale.

    ``trees[mode]`` is the tree to take when nothing cached leads to ``mode``. They are all the same
    tree, unless contractions are reused across sweeps. The root's value is None.
    """

    def __init__(self, trees: Sequence[Node]) -> None:
        self._trees = trees
        self._path: list[tuple[Node, Any]] = [(trees[0], None)]

    def changed(self, mode: int) -> None:
        """Forget the values that were multiplied by the factor of ``mode``."""
        while mode not in self._path[-1][0].modes:
            self._path.pop()

    def descend(self, mode: int, contract: Callable[[Node, Node, Any], Any]) -> tuple[Node, Node, Any]:
        """(parent, leaf, the parent's value), with ``contract(parent, child, value)`` on the way down."""
        self.changed(mode)
        if len(self._path) == 1:
            self._path = [(self._trees[mode], None)]
        while True:
            parent, value = self._path[-1]
            for child in parent.children:
                if mode in child.modes:
                    break
            if not child.children:
                return parent, child, value
            self._path.append((child, contract(parent, child, value)))
