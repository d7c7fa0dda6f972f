"""A sparse tensor prepared for one rank."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..algebra import Factors, evaluate, gram, hadamard, inner
from ..machine.threads import Threads, spans
from ..seams import Engine, Problem
from . import csf, segments
from .cells import Cells, RowFormat
from .plan import Modes, plan
from .sorting import STEP, group
from .tree_engine import TreeEngine

FLOAT64 = np.dtype(np.float64)


class SparseProblem(Problem):
    """``cells`` are already divided by ``scale``. ``budget`` is in bytes."""

    def __init__(
        self, cells: Cells, rank: int, dtype: np.dtype, scheme: str, order: Modes, budget: int, threads: Threads
    ) -> None:
        self.cells, self.dtype, self._threads = cells, dtype, threads
        self.shape, self.entries = cells.shape, len(cells)
        self.norm2 = sum(inner(cells.values[part], cells.values[part]) for part in spans(len(cells), STEP))
        self.plan = plan(cells, RowFormat.of(rank, dtype), scheme, order, budget, threads)
        self.name, self.order = str(self.plan), order
        key = self.plan[:4]
        structure = cells.built.get(key)
        if structure is None:
            cells.built.clear()  # free the old before building the new
            if self.plan.scheme == "csf":
                structure = [csf.build(cells, modes, threads) for modes in self.plan.levels]
            else:
                structure = segments.build(cells, self.plan, threads)
            cells.built[key] = structure
        self._structure: Any = structure

    def engine(self, factors: Factors, dtype: np.dtype | None = None) -> Engine:
        row = RowFormat.of(factors[0].shape[1], dtype or self.dtype)
        if self.plan.scheme == "csf":
            return csf.CsfEngine(factors, self._structure, row, self._threads)
        return TreeEngine(factors, self.plan, self._structure, row, self._threads)

    def overlap(self, factors: Factors) -> float:
        """The inner product of the tensor and a model, in float64."""
        mode, engine = self.order[0], self.engine(factors, FLOAT64)
        return sum(engine.equations(mode, lambda rows, rhs, _: inner(rhs, factors[mode][rows])))

    def listed(self, factors: Factors, dtype: type = np.float64) -> np.ndarray:
        """Over the listed cells: the squared error, and the model's squared norm."""
        ones: np.ndarray = np.ones(factors[0].shape[1], dtype)

        def sums(part: slice) -> np.ndarray:
            model = evaluate(factors, self.cells.coords[part], ones)
            return np.array([np.square(self.cells.values[part] - model).sum(), np.square(model).sum()])

        return sum(self._threads.map(sums, spans(len(self.cells), STEP)), np.zeros(2, dtype))

    def listed_error(self, factors: Factors) -> float:
        return float(self.listed(factors)[0])

    def residual(self, factors: Factors) -> float:
        return unlisted_as_zero(self, factors, self, factors)

    def covariance(self, mode: int) -> Callable[[np.ndarray], np.ndarray]:
        from scipy.sparse import csr_array

        coords, others = self.cells.coords, [other for other in range(len(self.shape)) if other != mode]
        order, starts = group([coords[:, other] for other in others], [self.shape[other] for other in others])
        fibers = csr_array((self.cells.values[order], coords[order, mode], starts), (len(starts) - 1, self.shape[mode]))
        chunks = [fibers[part] for part in spans(fibers.shape[0], max(self.shape[mode], STEP))]
        return lambda basis: sum((chunk.T @ (chunk @ basis) for chunk in chunks), np.zeros_like(basis))


def unlisted_as_zero(whole: Problem, owned: Factors, local: SparseProblem, touched: Factors) -> float:
    """The squared error over all cells. ``local`` holds this process's entries, which touch ``touched``."""
    total = whole.layout.sum
    terms = hadamard([total(gram(factor)) for factor in owned])
    error2 = whole.norm2 - 2 * total(local.overlap(touched)) + terms.sum()
    if error2 > 1e-11 * np.abs(terms).sum():
        return float(error2)
    # Nearly exact. Only the unlisted cells' share needs a subtraction, so take that in extended precision.
    wide = [factor.astype(np.longdouble) for factor in owned]
    listed_error2, listed_model2 = total(local.listed(touched, np.longdouble))
    if whole.entries == math.prod(whole.shape):
        return float(listed_error2)
    return float(listed_error2 + max(hadamard([total(f.T @ f) for f in wide]).sum() - listed_model2, 0))
