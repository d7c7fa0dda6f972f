"""The update of a long smooth mode whose rows share a Gram matrix, for all its columns at once.

The move D solves ``D G + K D S = P``, where S holds the columns' stiffnesses. In the eigenvectors of G over S, that
parts into one banded system for each mixture of the components. They are solved side by side, since each row of one
must wait for the row before.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...machine.simd import kernel
from ..update import Solve
from .banded import SHIFT, bands_of
from .columns import ByColumn

LONG = 512  # rows. With fewer, finding the mixtures takes as long as a round over the columns
DAMPING = 1e-6  # of the Gram matrix's diagonal, which may be singular and summed in float32
MOST_SPREAD = 1e6  # between the columns' curvatures over their stiffnesses. With more, small eigenvalues are lost


@kernel
def _subtract_stiff(rows: np.ndarray, stencils: np.ndarray, stiffness: np.ndarray, pull: np.ndarray) -> None:
    """K rows S, from ``pull``."""
    for i in range(len(stencils)):
        first, second, third = stencils[i, 0], stencils[i, 1], stencils[i, 2]
        for r in range(rows.shape[1]):
            bend = stiffness[r] * (first * rows[i, r] + second * rows[i + 1, r] + third * rows[i + 2, r])
            pull[i, r] -= first * bend
            pull[i + 1, r] -= second * bend
            pull[i + 2, r] -= third * bend


@kernel
def _solve_each(bands: np.ndarray, curvatures: np.ndarray, x: np.ndarray) -> None:
    """``(curvature + K) x`` for each column, in place, by the factors L P L'."""
    count, rank = x.shape
    near, far = np.empty((count, rank)), np.empty((count, rank))
    # What the rows before have taken from the next two pivots, from the entry between those, and from their x.
    pivot, pivot_next, between, owed, owed_next = np.zeros((5, rank))
    for i in range(count):
        for r in range(rank):
            inverse = 1 / (curvatures[r] + bands[0, i] * (1 + SHIFT) - pivot[r])
            beside, beyond, left = bands[1, i] - between[r], bands[2, i], x[i, r] - owed[r]
            near[i, r], far[i, r], x[i, r] = beside * inverse, beyond * inverse, left * inverse
            pivot[r], pivot_next[r] = pivot_next[r] + beside * near[i, r], beyond * far[i, r]
            owed[r], owed_next[r] = owed_next[r] + left * near[i, r], left * far[i, r]
            between[r] = beside * far[i, r]
    for i in range(count - 2, -1, -1):
        for r in range(rank):
            x[i, r] -= near[i, r] * x[i + 1, r] + (far[i, r] * x[i + 2, r] if i + 2 < count else 0.0)


@dataclass(frozen=True)
class ByMixture:
    """Where that does not serve, or a floor is reached, ``columns`` does."""

    columns: ByColumn

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        terms, by_column = self.columns.terms, self.columns.solver(gram, relax)
        stencils, stiffness = terms.stencils, terms.stiffness
        assert stencils is not None and stiffness is not None
        if gram.ndim > 2 or len(stencils) < LONG or terms.slopes is not None or not stiffness.all():
            return by_column
        scales = 1 / np.sqrt(stiffness)
        scaled = gram * scales * scales[:, None]
        if not scaled.diagonal().max() < MOST_SPREAD * scaled.diagonal().min():
            return by_column
        curvatures, vectors = np.linalg.eigh(scaled + DAMPING * np.diag(scaled.diagonal()))
        mixtures = scales[:, None] * vectors

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            if terms.floor and not current.all():
                return by_column(rhs, current)
            rows = np.ascontiguousarray(current, np.float64)
            pull = rhs - rows @ gram
            _subtract_stiff(rows, stencils, stiffness, pull)
            mixed = pull @ mixtures
            _solve_each(bands_of(stencils, len(rows)), curvatures, mixed)
            new = rows + mixed @ (relax * mixtures.T)
            return by_column(rhs, current) if terms.floor and new.min() < 0 else new

        return solve
