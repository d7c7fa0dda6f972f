"""Missing data, for any kind of tensor: each row has the Gram matrix of its own known cells.

Entry (r, s) of those matrices is an MTTKRP too: of the 0/1 pattern of known cells, with the
products of columns r and s as factors. So two ordinary engines make a masked one.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Consumer, Problem, Result, Rows, collect
from ..machine.arrays import namespace, on_card, scratch
from ..machine.threads import spans


def pair_count(rank: int) -> int:
    return rank * (rank + 1) // 2


class MaskedProblem(Problem):
    """``values`` has zeros in the missing cells, and ``pattern`` is prepared for ``pair_count(rank)``."""

    def __init__(self, values: Problem, pattern: Problem, residual: Callable[[Factors], float]) -> None:
        self.values, self.pattern, self._residual = values, pattern, residual
        self.name, self.shape, self.dtype = values.name, values.shape, values.dtype
        self.order, self.layout = pattern.order, values.layout
        self.norm2, self.scale = values.norm2, values.scale
        self.entries, self.known = values.entries, round(pattern.norm2)

    def engine(self, factors: Factors) -> _MaskedEngine:
        return _MaskedEngine(self.values, self.pattern, factors)

    def residual(self, factors: Factors) -> float:
        return self._residual(factors)

    def bytes_folded(self) -> int | None:
        values, pattern = self.values.bytes_folded(), self.pattern.bytes_folded()
        return None if values is None or pattern is None else values + pattern

    def covariance(self, mode: int) -> Callable[[np.ndarray], np.ndarray]:
        return self.values.covariance(mode)


class _MaskedEngine:
    def __init__(self, values: Problem, pattern: Problem, factors: Factors) -> None:
        self._values = values.engine(factors)
        self.factors = self._values.factors
        rank, self._xp = factors[0].shape[1], namespace(self.factors[0])
        left, right = np.triu_indices(rank)
        unpack = np.empty((rank, rank), np.intp)
        unpack[left, right] = unpack[right, left] = range(pair_count(rank))
        self._left, self._right, self._unpack = map(self._xp.asarray, (left, right, unpack))
        self._pattern = pattern.engine([self._pairs(mode) for mode in range(len(factors))])

    def _pairs(self, mode: int) -> np.ndarray:
        factor = self.factors[mode]
        return np.multiply(factor[:, self._left], factor[:, self._right], dtype=np.float64)

    def changed(self, mode: int) -> None:
        self._values.changed(mode)
        self._pattern.factors[mode][...] = self._pairs(mode)
        self._pattern.changed(mode)

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        rhs = collect(self._values, mode)
        numbers, room = self._xp.arange(len(rhs)), scratch(rhs) * (1 if on_card(rhs) else 4)

        def unpack(rows: Rows, packed: np.ndarray, _: np.ndarray | None) -> list[Result]:
            parts = spans(len(packed), room // (8 * self._unpack.size))
            rows = numbers[rows]
            return [consume(rows[part], rhs[rows[part]], packed[part][:, self._unpack]) for part in parts]

        return [result for results in self._pattern.equations(mode, unpack) for result in results]
