"""Least squares on streamed nonzeros, at a pass for each mode, and always in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...core.algebra import Factors, gram, hadamard, safe_scale
from ...core.seams import Consumer, Coverage, Problem, Result, Survey
from ...machine.arrays import CACHE_BYTES
from ...machine.threads import spans
from ..sparse.arena import Arena
from ..sparse.cells import RowFormat
from ..sparse.moments import MomentsEngine
from ..sparse.sample import Reservoir, add_slice_sums
from ..streamed.checkpoint import Sums
from . import kernels
from .plan import moments_length
from .rows import ArenaRows
from .scanner import FLOAT64, ROWS, Run, RunScanner, Work


class RunsProblem(Problem):
    """Making one takes a pass. Every process has every row."""

    residual_by_identity = compiled = True

    def __init__(self, scanner: RunScanner) -> None:
        self.scanner, everyone, tensor = scanner, scanner.resources.layout, scanner.runs.tensor
        self.shape, self.dtype, self.entries = scanner.runs.shape, FLOAT64, scanner.entries
        self.order, self.layout = range(len(self.shape)), everyone.replicated()
        self.name = scanner.name
        scale, gaps = safe_scale(everyone.max(tensor.norm()), FLOAT64), tensor.absent == "missing"

        def tally(run: Run, sums: Sums) -> None:
            add_slice_sums(run.coords, run.values, self.shape, scale, 0 if gaps else 2, sums["slices"][:, 0])
            values = _over(run.values, scale)
            sums["totals"] += values.sum(), values @ values

        sums = scanner.scan("survey", tally, {"slices": (sum(self.shape), 1), "totals": (1, 2)}, [])
        self._slices = np.split(sums["slices"][:, 0], np.cumsum(self.shape[:-1]))
        total, norm2 = sums["totals"][0].tolist()
        coverage = (
            Coverage([counts.astype(np.int64) for counts in self._slices], total / self.entries) if gaps else None
        )
        self.survey = Survey(norm2, scale, coverage)

    def slice_squares(self, mode: int) -> np.ndarray | None:
        return None if self.coverage else self._slices[mode].copy()

    def sample(self, size: int, seed: int) -> Reservoir:
        """It takes a pass."""
        reservoir = Reservoir(self._slices, self.scale, size, seed, self.scanner.resources.layout)
        self.scanner.scan("sample", lambda run, _: reservoir.offer(run.coords, run.values), {})
        return reservoir

    def engine(self, factors: Factors) -> Any:
        if self.coverage:
            return self._moments(factors, uncertain=False)
        return _Products(self, factors, RowFormat.of(factors[0].shape[1], FLOAT64))

    def uncertain_engine(self, factors: Factors) -> MomentsEngine:
        return self._moments(factors, uncertain=True)

    def _moments(self, factors: Factors, uncertain: bool) -> MomentsEngine:
        return MomentsEngine(factors, uncertain, lambda rows, rank, row: _Moments(self, rows, row, rank))

    def residual(self, factors: Factors) -> float:
        rows = _Rows(self, factors, RowFormat.of(factors[0].shape[1], FLOAT64)).rows

        def measure(run: Run, sums: Sums) -> None:
            model = rows.entries(run.coords)
            errors = _over(run.values, self.scale) - model
            sums["listed"] += errors @ errors, model @ model

        error2, listed2 = self.scanner.scan("error", measure, {"listed": (1, 2)}, factors)["listed"][0].tolist()
        if self.coverage or self.entries == math.prod(self.shape):
            return error2
        return self.layout.agree(error2 + max(float(hadamard([gram(factor) for factor in factors]).sum()) - listed2, 0))


def _over(values: np.ndarray, scale: float) -> np.ndarray:
    return values.astype(FLOAT64, copy=False) if scale == 1 else np.divide(values, scale, dtype=FLOAT64)


class _Rows:
    def __init__(self, problem: RunsProblem, factors: Factors, row: RowFormat) -> None:
        arena = Arena(factors, row, {}, problem.scanner.resources.threads)
        self.factors, self._scanner, self._unit = arena.factors, problem.scanner, 1 / problem.scale
        self.rows = ArenaRows(arena.rows, [arena.base[mode,] for mode in range(len(factors))], row)
        self._mode, self._stamp, self._sums = -1, -1, np.empty(0)  # of the last pass

    def changed(self, mode: int) -> None:
        if mode != self._mode:
            self._mode = -1

    def _summed(self, mode: int, window: slice, width: int, add: Work) -> np.ndarray:
        """A whole mode's sums hold until another mode changes, or another pass takes their memory."""
        if (self._mode, self._stamp) != (mode, self._scanner.reuses):
            length, whole = window.stop - window.start, window == slice(0, len(self.factors[mode]))
            name = f"mode {mode}" if whole else f"mode {mode}, from row {window.start}"
            others = [factor for other, factor in enumerate(self.factors) if other != mode]
            first_rows = window if mode == 0 and not whole else None
            self._sums = np.empty(0)
            self._sums = self._scanner.scan(name, add, {ROWS: (length, width)}, others, first_rows)[ROWS]
            self._mode, self._stamp = mode if whole else -1, self._scanner.reuses
        return self._sums


class _Products(_Rows):
    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        (length, rank), row = self.factors[mode].shape, self.rows.format

        def add(run: Run, sums: Sums) -> None:
            self.rows.scatter(run.coords, run.values, self._unit, mode, sums[ROWS])

        rhs = self._summed(mode, slice(0, length), row.stride, add)
        blocks = spans(length, max(CACHE_BYTES // row.size, 1024))
        return self._scanner.resources.threads.map(lambda rows: consume(rows, rhs[rows, :rank], None), blocks)


class _Moments(_Rows):
    """The sums behind a ``MomentsEngine``. Where a whole mode's do not fit, each window of rows takes a pass."""

    def __init__(self, problem: RunsProblem, factors: Factors, row: RowFormat, rank: int) -> None:
        super().__init__(problem, factors, row)
        self._rank, self._length = rank, moments_length(rank, row)
        # Where each number of a row of the in-memory engine's sums is, among ours.
        below, side = np.sort(np.indices((rank, rank)), axis=0), (self._length - 2 * row.stride) // rank
        self._places = np.append(np.arange(2 * row.stride), 2 * row.stride + below[1] * side + below[0])

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        windows = spans(len(self.factors[mode]), self._scanner.plan.window)
        return [result for window in windows for result in self._in_window(mode, window, consume)]

    def _in_window(self, mode: int, window: slice, consume: Consumer[Result]) -> list[Result]:
        (arena, _, row), bases = self.rows, self.rows.others(mode)
        kernel = kernels.scatter_moments(row.width, row.tiles > 1, len(self.factors))

        def add(run: Run, sums: Sums) -> None:
            kernel(run.coords, run.values, self._unit, mode, bases, arena, sums[ROWS], window.start, self._rank)

        def hand_out(part: slice) -> Result:
            rows = slice(window.start + part.start, window.start + part.stop)
            return consume(rows, sums[part].take(self._places, axis=1), None)

        sums = self._summed(mode, window, self._length, add)
        return self._scanner.resources.threads.map(hand_out, spans(len(sums), CACHE_BYTES // (32 * self._length)))
