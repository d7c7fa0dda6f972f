"""MTTKRP of a dense tensor in memory, through a dimension tree."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...core.algebra import Factors, khatri_rao
from ...core.seams import Consumer, Problem, Result, Survey
from ...machine.arrays import inverse, namespace, on_card, storage_order
from ...machine.threads import shares, spans
from ..tree import Node, Traversal
from .plan import plan
from .products import Products, around, piece
from .residual import Residual

ALL_ROWS = slice(None)
UNSURVEYED = Survey(math.nan)  #: for data of which only products are wanted


class Stored:
    """An array as it lies in memory: ``data`` is C-contiguous, and its axis k is mode ``modes[k]``."""

    def __init__(self, array: np.ndarray, dtype: np.dtype) -> None:
        self.modes = storage_order(array)
        data = array.transpose(self.modes)
        self.data = (
            data.astype(dtype, order="C", copy=False) if on_card(data) else np.require(data, dtype, ["C", "A", "E"])
        )

    def by_axis(self, per_mode: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [per_mode[mode] for mode in self.modes]

    def by_mode(self, per_axis: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [per_axis[axis] for axis in inverse(self.modes)]

    def array(self) -> np.ndarray:
        return self.data.transpose(inverse(self.modes))


class DenseProblem(Problem):
    """``room`` bounds the working memory in bytes, and ``textbook`` updates the modes in order.

    Without ``rotate``, the plan is for a single sweep.
    """

    def __init__(
        self,
        stored: Stored,
        rank: int,
        products: Products,
        room: int = 1 << 62,
        textbook: bool = False,
        survey: Survey | None = None,
        rotate: bool = True,
    ) -> None:
        self.stored, self.products = stored, products
        data, self.axis_of = stored.data, inverse(stored.modes)
        self.shape, self.entries = stored.array().shape, data.size
        self.dtype = data.dtype if data.dtype.kind == "f" else np.dtype(np.float64)
        self.survey = survey or Survey(products.square_sum(data))
        self.plan = plan(data.shape, rank, self.axis_of if textbook else None, room // self.dtype.itemsize, rotate)
        self.order = [stored.modes[axis] for axis in self.plan.order]
        self.name = str(self.plan)

    def engine(self, factors: Factors) -> DenseEngine:
        return DenseEngine(
            self, [namespace(self.stored.data).array(factor, self.dtype, order="C") for factor in factors]
        )

    def residual(self, factors: Factors) -> float:
        return Residual(self.stored.data, self.stored.by_axis(factors), self.products, 1 / self.scale).error2()

    def covariance(self, mode: int) -> Callable[[np.ndarray], np.ndarray]:
        view = around(self.stored.data, self.axis_of[mode], self.axis_of[mode])
        return lambda basis: self.products.covariance(view, basis, 1 / self.scale)


class DenseEngine:
    def __init__(self, problem: DenseProblem, factors: Factors) -> None:
        self.factors, self._problem = factors, problem
        self._traversal = Traversal(problem.plan.trees)

    def changed(self, mode: int) -> None:
        self._traversal.changed(self._problem.axis_of[mode])

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        return [consume(ALL_ROWS, self.mttkrp(mode), None)]

    def mttkrp(self, mode: int) -> np.ndarray:
        problem, rank = self._problem, self.factors[0].shape[1]
        axis, factors = problem.axis_of[mode], problem.stored.by_axis(self.factors)

        def through(traversal: Traversal, factors: Factors) -> np.ndarray:
            contract = functools.partial(self._contract, factors)
            return contract(*traversal.descend(axis, contract)).reshape(factors[0].shape[1], -1).T

        if problem.plan.columns >= rank:
            return through(self._traversal, factors)
        batches = spans(rank, problem.plan.columns)
        return np.hstack([through(Traversal(problem.plan.trees), [f[:, part] for f in factors]) for part in batches])

    def _contract(self, factors: Factors, parent: Node, child: Node, value: np.ndarray | None) -> np.ndarray:
        problem = self._problem
        for step in problem.plan.planner.steps(parent.modes, child.modes):
            table = khatri_rao([factors[axis] for axis in step.dropped])
            if value is None:
                table = table if problem.scale == 1 else table / problem.scale
                value = problem.products.contract(around(problem.stored.data, step.first, step.last), table)
            else:
                inner = math.prod(len(factors[axis]) for axis in step.modes[step.last + 1 :])
                value = self._by_column(value.reshape(len(value), -1, len(table), inner), table.T.copy())
        assert value is not None
        return value

    def _by_column(self, value: np.ndarray, table: np.ndarray) -> np.ndarray:
        """``out[r, i, j] = sum_k table[r, k] value[r, i, k, j]``."""

        def share(part: slice) -> np.ndarray:
            if value.shape[3] == 1:
                return value[part, :, :, 0] @ table[part, :, None]
            return table[part, None, None, :] @ value[part]

        threads = self._problem.products.threads
        if value.size < 4 * piece(value) or threads.count == 1:
            return share(slice(None))
        return np.concatenate(threads.map(share, shares(len(value), min(threads.count, len(value)))))
