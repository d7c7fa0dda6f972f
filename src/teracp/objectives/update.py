"""How one mode's small problem is solved, given its normal equations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..core.algebra import times
from ..machine.arrays import namespace, on_card

#: ``(rhs, current) -> new`` for a block of factor rows.
Solve = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: By the bytes of a right-hand side's number: the share added to the diagonal, and the condition number
#: up to which multiplying by an inverse loses nothing.
SHIFT, BENIGN = {4: 1e-6, 8: 1e-14}, {4: 30.0, 8: 1e3}
OWN_SHIFT = 1e-10  # at least, for a row's own Gram matrix, which is singular where it has few cells
MANY_ROWS = 1024  # from which half the arithmetic is worth a test of the condition
SMALL_RANK = 64  # up to which a call of NumPy costs more than a pass over a Gram matrix
COMPILED_NUMBERS = 1 << 15  # in a stack of Gram matrices, from which our kernel is worth loading


class Update(Protocol):
    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        """Prepare for rows that minimise ``a @ gram @ a - 2 rhs @ a``, plus any penalty.

        ``gram`` is one matrix or one per row. The move may be stretched by ``relax``, in [1, 2).
        """
        ...


@dataclass(frozen=True)
class LeastSquares:
    """The exact minimiser. ``dtype`` is the precision of the right-hand sides.

    A shift of the diagonal keeps a singular system from amplifying rounding errors. It damps only the move
    from the current rows, so the fixed points are still those of exact least squares.
    """

    dtype: np.dtype

    def shift(self, rank: int) -> float:
        return SHIFT[self.dtype.itemsize] * (rank if self.dtype.itemsize == 8 else 1)

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        shift = self.shift(gram.shape[-1])
        return self._shared(gram, shift, relax) if gram.ndim == 2 else _each(gram, max(shift, OWN_SHIFT), relax)

    def _shared(self, gram: np.ndarray, shift: float, relax: float) -> Solve:
        shifted = _shifted(gram, shift)
        inverses: list[np.ndarray] = []

        def is_benign(inverse: np.ndarray) -> bool:
            condition = (inverse.diagonal() * shifted.diagonal()).max() / relax
            return bool(gram.diagonal().all()) and condition <= BENIGN[self.dtype.itemsize]

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            if 2 * len(rhs) < len(gram):  # fewer rows than an inverse is worth
                return current + relax * np.linalg.solve(shifted, (rhs - current @ gram).T).T
            if not inverses:
                inverse = np.linalg.inv(shifted)
                inverses.append(inverse if relax == 1 else relax * inverse)
            inverse = inverses[0]
            if len(rhs) < MANY_ROWS or on_card(rhs) or not is_benign(inverse):
                return current + (rhs - current @ gram) @ inverse
            new = rhs @ inverse.astype(self.dtype)
            if relax != 1:
                new -= (relax - 1) * current
            return new

        return solve


def _shifted(gram: np.ndarray, shift: float) -> np.ndarray:
    """A copy that can be inverted: its diagonal is raised, and is 1 where it was zero."""
    if (
        gram.ndim == 2
        and len(gram) <= SMALL_RANK
        and not on_card(gram)
        and np.count_nonzero(gram.diagonal()) == len(gram)
    ):
        return gram * _raising(len(gram), shift)
    shifted = gram.copy()
    diagonal = shifted.reshape(*gram.shape[:-2], -1)[..., :: gram.shape[-1] + 1]
    diagonal *= 1 + shift
    diagonal += diagonal == 0
    return shifted


@functools.lru_cache(maxsize=8)
def _raising(rank: int, shift: float) -> np.ndarray:
    return 1 + shift * np.eye(rank)


def _each(grams: np.ndarray, shift: float, relax: float) -> Solve:
    def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
        if grams.size >= COMPILED_NUMBERS and not on_card(grams):
            from .cholesky import moved

            return moved(grams, rhs, current, shift, relax)
        slope = rhs - times(current, grams)
        return current + relax * np.linalg.solve(_shifted(grams, shift), slope[:, :, None])[:, :, 0]

    return solve


@dataclass(frozen=True)
class Stiffened:
    """Another rule, with each column's squared norm, times its ``curvature``, added to what it minimises."""

    rule: Update
    curvature: Any  #: one number, or one for each column

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        return self.rule.solver(gram + self.curvature * namespace(gram).eye(gram.shape[-1]), relax)


@dataclass(frozen=True)
class Weighted:
    """Another rule, for a factor whose columns have been multiplied by ``weights``."""

    rule: Update
    weights: np.ndarray

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        weights = self.weights
        solve = self.rule.solver(gram * np.outer(weights, weights), relax)
        return lambda rhs, current: solve(rhs * weights, current / weights) * weights
