"""Updates for data without gaps, where the old data enters only through sums that the old factors give.

Both fit ``old model + new data``: events in a cell add up, and a new label had zeros until now.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from ...core.algebra import Factors, evaluate, gram, hadamard
from ...core.tensor import SparseTensor
from ...machine.threads import spans
from ...objectives.constraints.hals import descend
from ...objectives.losses.base import TINY
from .past import Past

PIECE = 1 << 18  # numbers that are gathered at once
JITTER = 1e-12  # of a system's diagonal, which holds a row where it is if nothing else does
LEAST_DIAGONAL = 1e-290  # the same for a component that has died, and below that of data of any scale


class NewCells:
    """The new data, on the union's rows."""

    def __init__(self, past: Past, data: SparseTensor | np.ndarray) -> None:
        self._data, self._rows = data, past.union.new
        if isinstance(data, SparseTensor):
            self.coords, self.values = past.union.placed(data), data.values.astype(np.float64)
            self._pieces = spans(data.nnz, max(PIECE // past.model.rank, *data.shape))

    def mttkrp(self, factors: Factors, mode: int, values: np.ndarray | None = None) -> np.ndarray:
        """``values`` takes the place of a sparse tensor's own."""
        others, total = [other for other in range(len(factors)) if other != mode], np.zeros(factors[mode].shape)
        if not isinstance(self._data, SparseTensor):
            order = len(factors)
            operands = [item for other in others for item in (factors[other][self._rows[other]], [other, order])]
            total[self._rows[mode]] = np.einsum(
                self._data, list(range(order)), *operands, [mode, order], optimize=("greedy", 1 << 62)
            )
            return total
        values = self.values if values is None else values
        for part in self._pieces:
            terms = hadamard([factors[other].take(self.coords[part, other], axis=0) for other in others])
            entries = (values[part], self._data.coords[part, mode], np.arange(len(terms) + 1))
            total[self._rows[mode]] += scipy.sparse.csc_array(entries, (self._data.shape[mode], len(terms))) @ terms
        return total


def _faded(past: Past, power: float) -> tuple[Factors, list[np.ndarray]]:
    """The old factors with their slices' weights taken in, and what to divide the new factors by in the end."""
    scales = [weights[:, None] ** power for weights in past.recency]
    old = [factor * scale for factor, scale in zip(past.factors, scales)]
    if past.union.growing is None:
        old[past.free[0]] *= past.decay
    return old, scales


def least_squares(past: Past, cells: NewCells) -> Iterator[Factors]:
    """ALS, in which the old model's MTTKRP is a product of Gram matrices."""
    old, scales = _faded(past, 0.5)
    factors, pulls = list(old), {mode: past.pull(mode) for mode in past.free}
    grams = [gram(factor) for factor in old]
    crossed = list(grams)
    while True:
        for mode in past.free:
            stiffness, centres = pulls[mode]
            system = hadamard(grams, skip=mode) + stiffness
            jitter = JITTER * system.diagonal() + LEAST_DIAGONAL
            system += np.diag(jitter)
            rhs = old[mode] @ hadamard(crossed, skip=mode) + cells.mttkrp(factors, mode)
            rhs += centres * scales[mode] @ stiffness + factors[mode] * jitter
            if past.nonneg(mode):
                factors[mode] = descend(system, rhs, factors[mode], 1.0)
            else:
                factors[mode] = rhs @ np.linalg.inv(system)
            grams[mode], crossed[mode] = gram(factors[mode]), old[mode].T @ factors[mode]
        yield [factor / scale for factor, scale in zip(factors, scales)]


def rates(past: Past, cells: NewCells) -> Iterator[Factors]:
    """Incremental EM, for a loss under which a zero costs its entry.

    Each factor entry is the events that are put down to it, over its exposure. So the old factors tell how
    the old events were shared out, and that stands, while the new events are shared out again in every sweep.
    """
    old, scales = _faded(past, 1)
    info, ones = past.model.info, np.ones(past.model.rank)
    factors, sums = list(old), [factor.sum(axis=0) for factor in old]
    events = {}
    for mode in past.free:
        events[mode] = old[mode] * (hadamard(sums, skip=mode) + 2 * info.ridge * old[mode])
        events[mode][past.blank[mode]] = info.shrinkage or 0
        # An entry of zero could never be given an event.
        factors[mode] = np.where(old[mode] > 0, old[mode], past.typical(mode))
    while True:
        for mode in past.free:
            pulls = 1 - past.loss.slope(cells.values, evaluate(factors, cells.coords, ones) + TINY)
            total = events[mode] + factors[mode] * cells.mttkrp(factors, mode, pulls)
            exposure = hadamard(sums, skip=mode) + TINY
            if info.ridge:
                exposure = (exposure + np.sqrt(exposure**2 + 8 * info.ridge * total)) / 2
            factors[mode] = total / exposure
            sums[mode] = factors[mode].sum(axis=0)
        yield [factor / scale for factor, scale in zip(factors, scales)]
