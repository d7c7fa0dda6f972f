"""A sparse tensor prepared for one rank."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.algebra import Factors, evaluate, gram, hadamard, inner
from ...core.seams import Engine, Problem, Survey
from ...core.sorting import STEP, group
from ...machine.arrays import beside, host, scratch
from ...machine.threads import SERIAL, Threads, spans
from . import csf, segments
from .cells import Cells, RowFormat, slice_sums
from .plan import Modes, SparsePlan
from .sample import slice_squares
from .tree_engine import TreeEngine

FLOAT64 = np.dtype(np.float64)


def structure_of(cells: Cells, plan: SparsePlan, threads: Threads) -> Any:
    """A plan's sorted copies. The cells keep the last ones for other ranks and starts."""
    structure = cells.built.get(plan[:4])
    if structure is None:
        cells.built.clear()  # free the old before building the new
        if plan.scheme == "csf":
            structure = [csf.build(cells, modes, threads) for modes in plan.levels]
        else:
            structure = segments.build(cells, plan, threads)
        cells.built[plan[:4]] = structure
    return structure


class ListedProblem(Problem):
    """What the CPU's and the GPU's sparse problems share. ``cells`` are already divided by ``scale``."""

    def __init__(
        self, cells: Cells, dtype: np.dtype, order: Modes, scale: float, xp: Any, threads: Threads = SERIAL
    ) -> None:
        self.cells, self.dtype, self.order, self.xp, self.threads = cells, dtype, order, xp, threads
        self.shape, self.entries = cells.shape, len(cells)
        norm2 = sum(inner(cells.values[part], cells.values[part]) for part in spans(len(cells), STEP))
        self.survey = Survey(float(norm2), scale)

    def slice_squares(self, mode: int) -> np.ndarray:
        return slice_sums(self.cells, mode, 2)

    def engine(self, factors: Factors, dtype: np.dtype | None = None) -> Engine:
        raise NotImplementedError

    def overlap(self, factors: Factors) -> float:
        """The inner product of the tensor and a model, in float64."""
        mode, engine = self.order[0], self.engine(factors, FLOAT64)
        return float(sum(engine.equations(mode, lambda rows, rhs, _: inner(rhs, engine.factors[mode][rows]))))

    def listed(self, factors: Factors, dtype: type = np.float64) -> np.ndarray:
        """Over the listed cells: the squared error, and the model's squared norm."""
        ones = (self.xp if dtype is np.float64 else np).ones(factors[0].shape[1], dtype)  # no card has longer floats
        factors = [beside(factor, ones) for factor in factors]

        def sums(part: slice) -> np.ndarray:
            model = evaluate(factors, beside(self.cells.coords[part], ones), ones)
            errors = beside(self.cells.values[part], ones) - model
            return host(np.stack([np.square(errors).sum(), np.square(model).sum()]))

        return sum(self.threads.map(sums, spans(len(self.cells), scratch(ones) // 8)), np.zeros(2, dtype))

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


class SparseProblem(ListedProblem):
    """On the CPU."""

    compiled = True

    def __init__(
        self, cells: Cells, plan: SparsePlan, dtype: np.dtype, order: Modes, threads: Threads, scale: float = 1.0
    ) -> None:
        super().__init__(cells, dtype, order, scale, np, threads)
        self.plan, self.name = plan, str(plan)
        self.residual_by_identity = dtype == FLOAT64
        self._structure = structure_of(cells, plan, threads)

    @functools.cached_property
    def _squares(self) -> list[np.ndarray]:
        return slice_squares(self.cells, self.threads)

    def slice_squares(self, mode: int) -> np.ndarray:
        return self._squares[mode].copy()

    def engine(self, factors: Factors, dtype: np.dtype | None = None) -> Engine:
        row = RowFormat.of(factors[0].shape[1], dtype or self.dtype)
        if self.plan.scheme == "csf":
            return csf.CsfEngine(factors, self._structure, row, self.threads)
        return TreeEngine(factors, self.plan, self._structure, row, self.threads)


def unlisted_as_zero(whole: Problem, owned: Factors, local: ListedProblem, touched: Factors) -> float:
    """The squared error over all cells. ``local`` holds this process's entries, which touch ``touched``."""
    total = whole.layout.sum
    terms = hadamard([total(host(gram(factor))) for factor in owned])
    error2 = whole.norm2 - 2 * total(local.overlap(touched)) + terms.sum()
    if error2 > 1e-11 * np.abs(terms).sum():
        return float(error2)
    # Nearly exact. Only the unlisted cells' share needs a subtraction, so take that in extended precision.
    wide = [host(factor).astype(np.longdouble) for factor in owned]
    listed_error2, listed_model2 = total(local.listed(touched, np.longdouble))
    if whole.entries == math.prod(whole.shape):
        return float(listed_error2)
    return float(listed_error2 + max(hadamard([total(f.T @ f) for f in wide]).sum() - listed_model2, 0))
