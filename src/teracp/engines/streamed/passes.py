"""The questions that a pass over the data can answer. Each block is a small dense problem."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ...core.algebra import Factors, gram, hadamard, inner, safe_scale
from ...core.seams import Consumer, Problem, Result
from ...core.source import Box
from ...solvers.gauss_newton import Slope
from ..dense import engine as dense
from ..dense.compress import project
from ..dense.engine import ALL_ROWS, DenseEngine, DenseProblem, Stored
from ..dense.products import Products
from .checkpoint import Sums
from .scan import Scanner, Term, Work


class StreamedProblem(Problem):
    """``norm2`` is NaN, and ``known`` None, until a pass has told otherwise."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner, self.source = scanner, scanner.source
        self.shape, self.dtype, self.entries = self.source.shape, self.source.dtype, self.source.size
        self.order, self.name, self.norm2 = range(len(self.shape)), str(scanner.plan), math.nan
        self.layout = scanner.resources.layout.replicated()
        self.products = Products(compiled=scanner.plan.compiled and not scanner.resources.card)

    def cast(self, matrices: Sequence[np.ndarray]) -> Factors:
        return [np.ascontiguousarray(matrix, self.dtype) for matrix in self.layout.agree(matrices)]

    def _placed(self, matrices: Sequence[np.ndarray]) -> Factors:
        return self.scanner.place(self.cast(matrices))

    def _mttkrps(self, stored: Stored, factors: Factors, box: Box, modes: Iterable[int]) -> Iterator[Term]:
        problem = DenseProblem(
            stored, factors[0].shape[1], self.products, stored.data.nbytes, norm2=math.nan, rotate=False
        )
        engine = DenseEngine(problem, _rows(factors, box))
        for mode in sorted(modes, key=problem.order.index):
            yield f"mode{mode}", box[mode], engine.mttkrp(mode)

    def _per_mode(self, columns: int) -> dict[str, tuple[int, ...]]:
        return {f"mode{mode}": (length, columns) for mode, length in enumerate(self.shape)}

    def survey(
        self,
        name: str,
        work: Callable[[Stored, Box], Iterable[Term]],
        shapes: dict[str, tuple[int, ...]],
        inputs: Sequence[np.ndarray],
    ) -> Sums:
        """A pass that also finds the norm and the known cells. ``work`` sees zeros in the missing ones."""

        def examine(block: np.ndarray, box: Box) -> Iterator[Term]:
            stored, peak, missing = Stored(block, self.dtype), 0.0, 0
            norm2 = self.products.square_sum(stored.data)
            if not 0 < norm2 < math.inf or safe_scale(math.sqrt(norm2), self.dtype) != 1:
                peak, missing = dense.extremes(stored.data)[0], int(np.count_nonzero(np.isnan(stored.data)))
                stored.data = np.nan_to_num(stored.data) if missing else stored.data
                norm2 = self.products.square_sum(stored.data)
            yield "survey", None, (norm2, missing, (peak or math.sqrt(norm2)) * 2.0**-40)
            yield from work(stored, box)

        sums = self.scanner.scan(name, examine, shapes | {"survey": (3,)}, inputs, scale=self.scale)
        self.norm2, missing, size = sums["survey"].tolist()
        self.known = self.entries - round(missing) if missing else None
        if self.known == 0:
            raise ValueError("every cell is missing, so there is nothing to fit")
        if (
            self.scale == 1
            and not 2.0 ** -(reach := np.finfo(self.dtype).maxexp // 2) < self.norm2 < 2.0**reach
            and size
        ):
            self.scale = safe_scale(size * 2.0**40, self.dtype)
            return self.survey(name, work, shapes, inputs) if self.scale != 1 else sums
        return sums

    def sketch(self, tests: Factors, bases: Factors) -> tuple[Factors, np.ndarray]:
        """Every mode's MTTKRP with ``tests``, and the tensor multiplied by ``bases``."""
        tests, bases = self._placed(tests), self._placed(bases)

        def work(stored: Stored, box: Box) -> Iterator[Term]:
            yield from self._mttkrps(stored, tests, box, self.order)
            yield "core", None, project(stored, _rows(bases, box), self.products)

        shapes = self._per_mode(tests[0].shape[1]) | {"core": tuple(basis.shape[1] for basis in bases)}
        sums = self.survey("sketch", work, shapes, tests)
        return [sums[f"mode{mode}"] for mode in self.order], sums["core"]

    def core(self, bases: Factors) -> np.ndarray:
        bases = self._placed(bases)

        def work(stored: Stored, box: Box) -> Iterator[Term]:
            yield "core", None, project(stored, _rows(bases, box), self.products)

        return self.survey("core", work, {"core": tuple(basis.shape[1] for basis in bases)}, bases)["core"]

    def mttkrp(self, factors: Factors, mode: int, region: Box) -> np.ndarray:
        """Over a small region only, and in float64: a start that is exact to rounding saves two passes."""
        factors = self.scanner.place(factors)

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            return self._mttkrps(Stored(block, factors[0].dtype), factors, box, [mode])

        return self.scanner.scan("sample", work, {f"mode{mode}": factors[mode].shape}, factors, region)[f"mode{mode}"]

    def _against(self, factors: Factors, gradients: bool) -> Work:
        """Work on the residual itself, so that a small error loses nothing to cancellation."""

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            stored = Stored(block, self.dtype)
            data, rows = stored.data, stored.by_axis(_rows(factors, box))
            difference = np.empty_like(data) if gradients else None
            error2 = self.products.residual(data, rows, out=difference)
            if not math.isfinite(error2) and dense.extremes(data)[1]:
                yield "missing", None, np.count_nonzero(np.isnan(data))
                error2 = self.products.residual(np.nan_to_num(data), rows, known=~np.isnan(data), out=difference)
            yield "error", None, error2
            if difference is not None:
                stored.data = difference
                yield from self._mttkrps(stored, factors, box, self.order)

        return work

    def residual(self, factors: Factors) -> float:
        return self.slope(factors, gradients=False).error2

    def slope(self, factors: Factors, gradients: bool = True) -> Slope:
        cast = self._placed(factors)
        shapes = {"error": (), "missing": ()} | (self._per_mode(cast[0].shape[1]) if gradients else {})
        sums = self.scanner.scan(
            "gradient" if gradients else "error", self._against(cast, gradients), shapes, cast, scale=self.scale
        )
        self.known = self.entries - round(float(sums["missing"])) if sums["missing"] else None
        return Slope(float(sums["error"]), [-sums[f"mode{mode}"] for mode in self.order if gradients])

    def infer_norm(self, factors: Factors, slope: Slope) -> None:
        """|X|^2 = |M|^2 + 2 <X - M, M> + |X - M|^2. Without gradients, only for a negligible error."""
        cross = -inner(factors[0], slope.gradients[0]) if slope.gradients else 0.0
        self.norm2 = self.layout.agree(hadamard([gram(factor) for factor in factors]).sum() + 2 * cross + slope.error2)

    def engine(self, factors: Factors) -> _StreamedEngine:
        return _StreamedEngine(self, [np.array(factor, self.dtype) for factor in factors])

    def equations(self, factors: Factors, mode: int) -> tuple[np.ndarray, np.ndarray | None]:
        """One mode's MTTKRP and, under missing data, each row's Gram matrix."""
        factors, (length, rank) = self._placed(factors), factors[mode].shape

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            part = dense.prepare(block, self.dtype, rank, self.products, block.nbytes, False, False)
            rows = _rows(factors, box)
            results = part.engine(rows).equations(mode, lambda _, rhs, own: (rhs, own))
            yield "rhs", box[mode], np.concatenate([rhs for rhs, _ in results]) * np.float64(part.scale)
            if part.known is not None:
                yield "grams", box[mode], np.concatenate([own for _, own in results])
            elif self.known is not None:
                shared = hadamard([gram(factor) for factor in rows], skip=mode)
                yield "grams", box[mode], np.broadcast_to(shared, (len(rows[mode]), rank, rank))

        shapes = {"rhs": (length, rank)} | ({} if self.known is None else {"grams": (length, rank, rank)})
        sums = self.scanner.scan(f"mode {mode}", work, shapes, factors, scale=self.scale)
        return sums["rhs"], sums.get("grams")


class _StreamedEngine:
    """For ALS, which serves constraints and missing data: each mode's equations cost a pass."""

    def __init__(self, problem: StreamedProblem, factors: Factors) -> None:
        self._problem, self.factors = problem, factors
        self._last: tuple[int, np.ndarray, np.ndarray | None] | None = None

    def changed(self, mode: int) -> None:
        if self._last is not None and self._last[0] != mode:
            self._last = None

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        if self._last is None or self._last[0] != mode:
            self._last = mode, *self._problem.equations(self.factors, mode)
        return [consume(ALL_ROWS, *self._last[1:])]


def _rows(matrices: Sequence[np.ndarray], box: Box) -> Factors:
    return [matrix[rows] for matrix, rows in zip(matrices, box)]
