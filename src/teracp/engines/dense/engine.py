"""MTTKRP of a dense tensor in memory, through a dimension tree."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.algebra import Factors, khatri_rao
from ...core.seams import Consumer, Problem, Result, Survey
from ...machine.arrays import inverse, namespace, on_card, storage_order
from ...machine.threads import shares, spans
from ..tree import Node, Traversal
from .plan import Contraction, plan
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


class _Step(NamedTuple):
    """A contraction, with all that is the same in every sweep worked out."""

    modes: list[int]  #: to multiply in, in storage order
    inner: int  #: entries in the axes after those
    data: np.ndarray | None  #: if it reads the tensor: a view around those axes


class DenseEngine:
    def __init__(self, problem: DenseProblem, factors: Factors) -> None:
        self.factors, self._problem = factors, problem
        self._traversal = Traversal(problem.plan.trees)
        self._steps: dict[tuple[tuple[int, ...], ...], list[_Step]] = {}

    def changed(self, mode: int) -> None:
        self._traversal.changed(self._problem.axis_of[mode])

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        return [consume(ALL_ROWS, self.mttkrp(mode), None)]

    def mttkrp(self, mode: int) -> np.ndarray:
        plan, rank = self._problem.plan, self.factors[0].shape[1]
        if plan.columns >= rank:
            return self._through(self._traversal, self.factors, mode)
        batches = ([factor[:, part] for factor in self.factors] for part in spans(rank, plan.columns))
        return np.hstack([self._through(Traversal(plan.trees), factors, mode) for factors in batches])

    def _through(self, traversal: Traversal, factors: Factors, mode: int) -> np.ndarray:
        contract = functools.partial(self._contract, factors)
        value = contract(*traversal.descend(self._problem.axis_of[mode], contract))
        return value.reshape(len(value), -1).T

    def _worked_out(self, step: Contraction) -> _Step:
        data, modes = self._problem.stored.data, self._problem.stored.modes
        inner = math.prod(data.shape[axis] for axis in step.modes[step.last + 1 :])
        view = around(data, step.first, step.last) if len(step.modes) == data.ndim else None
        return _Step([modes[axis] for axis in step.dropped], inner, view)

    def _contract(self, factors: Factors, parent: Node, child: Node, value: Any) -> np.ndarray:
        problem, edge = self._problem, (parent.modes, child.modes)
        if edge not in self._steps:
            self._steps[edge] = [self._worked_out(step) for step in problem.plan.planner.steps(*edge)]
        for modes, inner, data in self._steps[edge]:
            table = khatri_rao([factors[mode] for mode in modes])
            if data is None:
                value = self._shared_by_column(value.reshape(len(value), -1, len(table), inner), table.T.copy())
            else:
                value = problem.products.contract(data, table if problem.scale == 1 else table / problem.scale)
        return value

    def _shared_by_column(self, value: np.ndarray, table: np.ndarray) -> np.ndarray:
        threads = self._problem.products.threads
        if threads.count == 1 or value.size < 4 * piece(value):
            return _by_column(value, table)
        parts = shares(len(value), min(threads.count, len(value)))
        return np.concatenate(threads.map(lambda part: _by_column(value[part], table[part]), parts))


def _by_column(value: np.ndarray, table: np.ndarray) -> np.ndarray:
    """``out[r, i, j] = sum_k table[r, k] value[r, i, k, j]``."""
    return value[..., 0] @ table[..., None] if value.shape[3] == 1 else table[:, None, None] @ value
