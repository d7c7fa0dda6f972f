"""Missing data, for any kind of tensor: each row has the Gram matrix of its own known cells.

Entry (r, s) of those matrices is an MTTKRP too: of the 0/1 pattern of known cells, with the
products of columns r and s as factors. So two ordinary engines make a masked one. Under a prior, further
columns hold the entries' second moments, and their MTTKRP is the expected diagonal of those matrices.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Consumer, Coverage, MomentConsumer, Problem, Result, Rows, collect
from ..machine.arrays import namespace, on_card, scratch
from ..machine.threads import spans


def pattern_columns(rank: int, uncertain: bool) -> int:
    """The rank for which the pattern is prepared."""
    return rank * (rank + 1) // 2 + (rank if uncertain else 0)


class MaskedProblem(Problem):
    """``values`` has zeros in the missing cells."""

    def __init__(
        self, values: Problem, pattern: Problem, coverage: Coverage | None, residual: Callable[[Factors], float]
    ) -> None:
        self.values, self.pattern, self._residual = values, pattern, residual
        self.name, self.shape, self.dtype = values.name, values.shape, values.dtype
        self.order, self.layout, self.entries = pattern.order, values.layout, values.entries
        self.survey = values.survey._replace(coverage=coverage)

    def engine(self, factors: Factors) -> _MaskedEngine:
        return _MaskedEngine(self, factors, uncertain=False)

    def uncertain_engine(self, factors: Factors) -> _MaskedEngine:
        return _MaskedEngine(self, factors, uncertain=True)

    def slice_squares(self, mode: int) -> np.ndarray | None:
        return self.values.slice_squares(mode)

    def residual(self, factors: Factors) -> float:
        return self._residual(factors)

    def bytes_folded(self) -> int | None:
        values, pattern = self.values.bytes_folded(), self.pattern.bytes_folded()
        return None if values is None or pattern is None else values + pattern

    def covariance(self, mode: int) -> Callable[[np.ndarray], np.ndarray]:
        return self.values.covariance(mode)


class _MaskedEngine:
    def __init__(self, problem: MaskedProblem, factors: Factors, uncertain: bool) -> None:
        self._values = problem.values.engine(factors)
        self.factors = self._values.factors
        self._xp, self._rank = namespace(self.factors[0]), factors[0].shape[1]
        left, right = np.triu_indices(self._rank)
        unpack = np.empty((self._rank, self._rank), np.intp)
        unpack[left, right] = unpack[right, left] = range(len(left))
        self._moments = slice(len(left), None)
        if uncertain:
            left, right = (np.append(side, range(self._rank)) for side in (left, right))
        self._left, self._right, self._unpack = map(self._xp.asarray, (left, right, unpack))
        self._pattern = problem.pattern.engine([self._pairs(mode) for mode in range(len(factors))])

    def _pairs(self, mode: int) -> np.ndarray:
        factor = self.factors[mode].astype(np.float64, copy=False)
        pairs = factor.take(self._left, axis=1)
        pairs *= factor.take(self._right, axis=1)
        return pairs

    def changed(self, mode: int, variances: np.ndarray | None = None) -> None:
        self._values.changed(mode)
        self._pattern.factors[mode][...] = self._pairs(mode)
        if variances is not None:
            self._pattern.factors[mode][:, self._moments] += variances
        self._pattern.changed(mode)

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        return self._blocks(mode, lambda rows, rhs, grams, _: consume(rows, rhs, grams))

    def moments(self, mode: int, consume: MomentConsumer[Result]) -> list[Result]:
        def with_spread(rows: Rows, rhs: np.ndarray, grams: np.ndarray, squares: np.ndarray) -> Result:
            return consume(rows, rhs, grams, squares - grams.diagonal(axis1=1, axis2=2))

        return self._blocks(mode, with_spread)

    def _blocks(self, mode: int, consume: MomentConsumer[Result]) -> list[Result]:
        """The last of ``consume``'s arguments is the MTTKRP of the second moments."""
        rhs = collect(self._values, mode)
        numbers = self._xp.arange(len(rhs))
        room = scratch(rhs) * (1 if on_card(rhs) else 4)

        def unpack(rows: Rows, packed: np.ndarray, _: np.ndarray | None) -> list[Result]:
            results = []
            for part in spans(len(packed), room // (8 * self._unpack.size)):
                some, block = numbers[rows][part], packed[part]
                results.append(consume(some, rhs[some], block.take(self._unpack, axis=1), block[:, self._moments]))
            return results

        return [result for results in self._pattern.equations(mode, unpack) for result in results]
