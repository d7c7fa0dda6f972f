"""Complete data under a prior."""

from __future__ import annotations

import numpy as np

from ..core.algebra import Factors, gram, hadamard
from ..core.seams import MomentConsumer, Problem, Result, Rows
from ..machine.arrays import namespace, scratch
from ..machine.threads import spans


class CompleteEngine:
    """An ordinary engine as an uncertain one: with no cell missing, all rows have the same Gram matrix."""

    def __init__(self, problem: Problem, factors: Factors) -> None:
        self._engine, self._total = problem.engine(factors), problem.layout.sum
        self.factors = self._engine.factors
        self._grams = [self._total(gram(factor)) for factor in self.factors]
        self._squares = [matrix.diagonal() for matrix in self._grams]

    def changed(self, mode: int, variances: np.ndarray) -> None:
        self._engine.changed(mode)
        self._grams[mode] = self._total(gram(self.factors[mode]))
        self._squares[mode] = self._grams[mode].diagonal() + self._total(variances.sum(axis=0))

    def moments(self, mode: int, consume: MomentConsumer[Result]) -> list[Result]:
        shared = hadamard(self._grams, skip=mode)
        spread = hadamard(self._squares, skip=mode) - shared.diagonal()
        numbers = namespace(shared).arange(len(self.factors[mode]))

        def repeated(rows: Rows, rhs: np.ndarray, _: np.ndarray | None) -> list[Result]:
            results = []
            for part in spans(len(rhs), scratch(rhs) // shared.nbytes):
                count = part.stop - part.start
                grams, spreads = (np.broadcast_to(one, (count, *one.shape)) for one in (shared, spread))
                results.append(consume(numbers[rows][part], rhs[part], grams, spreads))
            return results

        return [result for results in self._engine.equations(mode, repeated) for result in results]
