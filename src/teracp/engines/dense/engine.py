"""MTTKRP of a dense tensor in memory, through a dimension tree."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...core.algebra import Factors, khatri_rao, safe_scale
from ...core.seams import Consumer, Problem, Result
from ...machine.arrays import as_floats, inverse, namespace, on_card, storage_order
from ...machine.threads import shares, spans
from ..masked import MaskedProblem, pair_count
from ..tree import Node, Traversal
from .plan import plan
from .products import Products, around, piece

ALL_ROWS = slice(None)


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
        norm2: float | None = None,
        scale: float = 1.0,
        rotate: bool = True,
    ) -> None:
        self.stored, self.products, self.scale = stored, products, scale
        data, self.axis_of = stored.data, inverse(stored.modes)
        self.shape, self.entries = stored.array().shape, data.size
        self.dtype = data.dtype if data.dtype.kind == "f" else np.dtype(np.float64)
        self.norm2 = products.square_sum(data) if norm2 is None else norm2
        self.plan = plan(data.shape, rank, self.axis_of if textbook else None, room // self.dtype.itemsize, rotate)
        self.order = [stored.modes[axis] for axis in self.plan.order]
        self.name = str(self.plan)

    def engine(self, factors: Factors) -> DenseEngine:
        return DenseEngine(
            self, [namespace(self.stored.data).array(factor, self.dtype, order="C") for factor in factors]
        )

    def residual(self, factors: Factors, known: np.ndarray | None = None) -> float:
        return self.products.residual(self.stored.data, self.stored.by_axis(factors), 1 / self.scale, known)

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


def extremes(data: np.ndarray) -> tuple[float, bool]:
    """The largest magnitude, and whether any cell is NaN. Infinity is refused."""
    flat, peak, missing = data.reshape(-1), 0.0, False
    for part in spans(flat.size, piece(flat)):
        sizes = np.abs(flat[part])
        if (unknown := np.isnan(sizes)).any():
            missing, sizes = True, np.where(unknown, 0, sizes)
        peak = max(peak, float(sizes.max()))
    if peak == math.inf:
        raise ValueError("the tensor holds infinity: make such cells NaN to leave them out of the fit")
    return peak, missing


def prepare(
    array: np.ndarray, dtype: np.dtype, rank: int, products: Products, room: int, textbook: bool, owned: bool
) -> Problem:
    """Read the data once for its norm. NaN and masked cells are missing. An ``owned`` array may be changed."""
    stored = Stored(as_floats(array, dtype), dtype)
    norm2 = products.square_sum(stored.data)
    if 0 < norm2 < math.inf and safe_scale(math.sqrt(norm2), dtype) == 1:
        return DenseProblem(stored, rank, products, room, textbook, norm2)
    peak, missing = extremes(stored.data)
    scale = safe_scale(peak, dtype)
    if missing:
        pattern = Stored((stored.data == stored.data).transpose(inverse(stored.modes)), np.dtype(bool))
        if not owned and np.may_share_memory(stored.data, array):
            stored.data = stored.data.copy()
        flat, known = stored.data.reshape(-1), pattern.data.reshape(-1)
        for part in spans(flat.size, piece(flat)):
            np.copyto(flat[part], 0, where=~known[part])
    pieces = (stored.data.reshape(-1)[part] / scale for part in spans(array.size, piece(array)))
    values = DenseProblem(stored, rank, products, room, textbook, sum(map(products.square_sum, pieces)), scale)
    if not missing:
        return values
    room = min(room, max(stored.data.nbytes // 5, 1 << 23))
    counts = DenseProblem(pattern, pair_count(rank), products, room, textbook, float(np.count_nonzero(pattern.data)))
    return MaskedProblem(values, counts, lambda factors: values.residual(factors, pattern.data))
