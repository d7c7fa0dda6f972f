"""A dense tensor less a model, a panel of rows at a time, so that it is never held whole.

The tensor is seen as a matrix: its leading axes by its trailing ones. The model is then ``left @ right``.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.algebra import Factors, khatri_rao
from ...core.seams import Result, Slope
from ...machine.arrays import CACHE_BYTES, beside, host, namespace, scratch
from ...machine.threads import SERIAL, shares
from .products import Products, boxes_of

PANEL_SCRATCHES = 4  # a panel this many times a core's cache stays in the shared one, and dwarfs the interpreter's time
RIGHT_COST = 8  # of a column of ``right``, which every few rows read again, over a row of ``left``
LEAST_ROWS = 32  # of a panel, or adding up the products of panels costs as much as making them


class Panel(NamedTuple):
    box: tuple[slice, slice]  #: its rows of the leading axes but the last, merged, and of that last one
    rows: slice  #: the same, of the matrix
    left: np.ndarray
    difference: np.ndarray
    error2: float


def cheapest_cut(shape: Sequence[int]) -> int:
    """The number of leading axes for which ``left`` and ``right`` cost least."""
    return min(range(1, len(shape)), key=lambda cut: math.prod(shape[:cut]) + RIGHT_COST * math.prod(shape[cut:]))


def panel_rows(x: np.ndarray, columns: int) -> int:
    return max(PANEL_SCRATCHES * scratch(x) // (x.itemsize * columns), LEAST_ROWS)


def working_bytes(shape: Sequence[int], itemsize: int, rank: int, threads: int, slopes: bool) -> int:
    """What measuring the error takes on the host, and with ``slopes`` the gradient too."""
    cut = cheapest_cut(shape)
    height, width = math.prod(shape[:cut]), math.prod(shape[cut:])
    head, last = height // shape[cut - 1], shape[cut - 1]
    needed = itemsize * rank * (3 * width + head)
    if slopes:
        sums = 2 * width + head + (last if head > 1 else 0)
        needed += 8 * rank * (threads + 2) * sums + threads * panel_bytes(height, width, itemsize)
    return needed


def panel_bytes(height: int, width: int, itemsize: int) -> int:
    return min(max(PANEL_SCRATCHES * CACHE_BYTES, LEAST_ROWS * width * itemsize), height * width * itemsize)


class Residual:
    """``x * unit`` less the model of ``factors``, which are by axis. With ``gaps``, it is zero where x is NaN."""

    def __init__(
        self,
        x: np.ndarray,
        factors: Sequence[np.ndarray],
        products: Products,
        unit: float = 1.0,
        gaps: bool = False,
        cut: int | None = None,
    ) -> None:
        self._products, self._unit, self._gaps, self._xp = products, unit, gaps, namespace(x)
        self.serial = dataclasses.replace(products, threads=SERIAL)  #: for the work on one panel
        self._factors = [beside(factor, x).astype(x.dtype, copy=False) for factor in factors]
        self._cut, self._rank = cut or cheapest_cut(x.shape), factors[0].shape[1]
        *heads, self._last = self._factors[: self._cut]
        self._head = khatri_rao(heads) if heads else self._xp.ones((1, self._rank), x.dtype)
        self.right = self._xp.ascontiguousarray(khatri_rao(self._factors[self._cut :]).T)
        self.matrix = x.reshape(-1, self.right.shape[1])

    def each_share(self, work: Callable[[Iterator[Panel]], Result], keep: bool = True) -> list[Result]:
        """Give each thread its panels. Without ``keep``, they hold no difference."""
        height, width = self.matrix.shape
        ways = self._products.ways(self.matrix.size * (self._rank + 4))
        most = max(scratch(self.matrix) // (8 * self._rank), 1)  # so that ``left`` stays in cache
        most = min(most, -(-height // ways), panel_rows(self.matrix, width) if keep else height)
        boxes = boxes_of(len(self._head), len(self._last), most)

        def panels(part: slice) -> Iterator[Panel]:
            buffer = self._xp.empty((most if keep else 0, width), self.matrix.dtype)
            for outer, inner in boxes[part]:
                left = khatri_rao([self._head[outer], self._last[inner]])
                first = outer.start * len(self._last) + inner.start
                rows, difference = slice(first, first + len(left)), buffer[: len(left)]
                out = difference if keep else None
                error2 = self.serial.subtract(self.matrix[rows], left, self.right, self._unit, self._gaps, out)
                yield Panel((outer, inner), rows, left, difference, error2)

        return self._products.threads.map(lambda part: work(panels(part)), shares(len(boxes), min(ways, len(boxes))))

    def error2(self) -> float:
        return sum(self.each_share(lambda panels: sum(panel.error2 for panel in panels), keep=False))

    def whole(self) -> np.ndarray:
        """For a tensor that is one block of a larger one."""
        difference = self._xp.empty(self.matrix.shape, self.matrix.dtype)

        def share(panels: Iterator[Panel]) -> None:
            for panel in panels:
                difference[panel.rows] = panel.difference

        self.each_share(share)
        return difference.reshape([len(factor) for factor in self._factors])

    def slope(self) -> Slope:
        """The gradients are by axis. They come from the residual itself, so a small one loses nothing."""
        xp, rank, cut = self._xp, self._rank, self._cut
        weights, head, last = (xp.ascontiguousarray(matrix.T) for matrix in (self.right, self._head, self._last))
        # Under a single head, threads have different rows of the last leading axis, and can share its sums.
        shared = xp.zeros(last.shape) if len(self._head) == 1 else None

        def share(panels: Iterator[Panel]) -> tuple[Any, ...]:
            """The squared error, and the residual multiplied in all but: the head, the last leading axis, the rest."""
            error2 = 0.0
            sums = [
                xp.zeros(head.shape),
                xp.zeros(last.shape) if shared is None else shared,
                xp.zeros(self.right.shape),
            ]
            for (outer, inner), _, left, difference, squares in panels:
                node = self.serial.contract(difference[:, :, None], weights).reshape(rank, -1, inner.stop - inner.start)
                error2 += squares
                sums[0][:, outer] += (node @ last[:, inner, None])[:, :, 0]
                sums[1][:, inner] += (head[:, None, outer] @ node)[:, 0]
                sums[2] += self.serial.contract(difference[None], left)[:, 0]
            return error2, *sums

        errors, heads, lasts, rests = zip(*self.each_share(share))
        error2, of_head, of_rest = (functools.reduce(operator.add, parts) for parts in (errors, heads, rests))
        of_last = functools.reduce(operator.add, lasts) if shared is None else shared
        mttkrps = [*by_axis(of_head, self._factors[: cut - 1]), of_last.T, *by_axis(of_rest, self._factors[cut:])]
        return Slope(error2, [np.negative(mttkrp, out=mttkrp) for mttkrp in mttkrps])


def by_axis(node: np.ndarray, factors: Factors) -> Factors:
    """Each axis's MTTKRP, from a tensor that has been multiplied in all but the axes of ``factors``."""
    if len(factors) <= 1:
        return [node.T for _ in factors]
    first, rest = factors[0].T.astype(node.dtype), khatri_rao(factors[1:]).T.astype(node.dtype)
    matrices = node.reshape(len(node), first.shape[1], -1)
    return [(matrices @ rest[:, :, None])[:, :, 0].T, *by_axis((first[:, None, :] @ matrices)[:, 0], factors[1:])]


def known_energies(x: np.ndarray, factors: Sequence[np.ndarray], products: Products) -> np.ndarray:
    """Each component's squared norm over the cells where x is not NaN.

    Zero times x, less a model of ones, is minus the pattern of those cells. Its MTTKRP with the squares is the answer.
    """
    first, *others = (np.square(host(factor), dtype=np.float64) for factor in factors)
    columns = [np.column_stack([np.ones(len(squares)), squares]) for squares in (0 * first, *others)]
    gradient = Residual(x, columns, products, unit=0.0, gaps=True).slope().gradients[0]
    return np.einsum("ir,ir->r", host(gradient)[:, 1:], first)
