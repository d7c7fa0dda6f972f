"""The factors that ALS works on, with their Gram matrices and squared error kept up to date.

All of that lives where the data does. Only ``end_sweep`` reads anything back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ..core.algebra import balancing, gram, hadamard, inner, times
from ..core.seams import Engine, Problem, Rows, all_rows, own_rows
from ..machine.arrays import host, namespace
from ..objectives.objective import Objective
from ..objectives.rules import Rules
from ..objectives.update import LeastSquares, Update
from .tracker import ErrorTracker

DRIFT = 1e8  # between the squared norms of a component's columns, beyond which they are evened out
UNCANCELLED = 1e-4  # of the components' squared norms: an error that the identity gives to a dozen digits
FUSED_RANK = {4: 64, 8: 128}  # by the bytes of a factor's number: the rank above which BLAS beats our update


@functools.cache
def _mover() -> Callable[..., Callable[[np.ndarray, np.ndarray], np.ndarray]]:
    """Imported on first use, since it loads Numba."""
    from ..objectives.fused import mover

    return mover


class Point:
    """A start that is not ``sized`` is given the size that fits best: updates are corrections, and would cancel."""

    def __init__(self, problem: Problem, engine: Engine, objective: Objective, sized: bool = False) -> None:
        self._problem, self._objective, self._engine = problem, objective, engine
        self.factors = factors = self._engine.factors
        self.dtype, self._xp = factors[0].dtype, namespace(factors[0])
        self._fusing = (
            problem.compiled and not problem.coverage and factors[0].shape[1] <= FUSED_RANK[self.dtype.itemsize]
        )
        self.free = [mode for mode in problem.order if mode in objective.free]
        self._scalable = [mode for mode in self.free if mode in objective.scalable]
        self.grams = [problem.layout.sum(gram(factor)) for factor in factors]
        for mode in sorted(objective.keep_scale):
            self._enter_set(mode)
        error2 = self._scale_to_data() if self._scalable and not sized else problem.norm2
        self.tracker = ErrorTracker(problem.norm2, error2, self.dtype, lambda: problem.residual(factors))
        if objective.penalised:
            self._spread_scale()
        self._rules = Rules(problem, objective, factors, self.grams, self.dtype)

    def rule(self, mode: int) -> Update:
        """How to solve for one factor, at the others as they are now."""
        return self._rules.of(mode, self.grams)

    def _enter_set(self, mode: int) -> None:
        """A mode whose size is set by a constraint must have it before the others are sized to the data."""
        objective, layout = self._objective, self._problem.layout
        whole = all_rows(layout, mode, self.factors[mode], self._problem.shape[mode])
        if self._scalable:
            scales = layout.agree(objective.fitting_scales(mode, whole))
            whole = whole * scales
            self._rescale(self._scalable[0], 1 / scales)
        self.factors[mode][...] = own_rows(layout, mode, objective.project(mode, whole))
        self.grams[mode] = layout.sum(gram(self.factors[mode]))
        self._engine.changed(mode)

    def _scale_to_data(self) -> float:
        """Returns the squared error, roughly."""
        mode, norm2 = self._scalable[0], self._problem.norm2
        factor, shared = self.factors[mode], hadamard(self.grams, skip=mode)

        def overlap(rows: Rows, rhs: np.ndarray, own: np.ndarray | None) -> np.ndarray:
            size = 0.0 if own is None else inner(factor[rows], times(factor[rows], own))
            return np.array([float(inner(factor[rows], rhs)), float(size)])

        cross, size = self._problem.layout.sum(sum(self._engine.equations(mode, overlap), np.zeros(2)))
        size = size or float(inner(shared, self.grams[mode]))
        if not cross or not size:
            return norm2
        self._rescale(mode, self._xp.full(len(shared), abs(cross) / size))
        return max(norm2 + (cross**2 - 2 * cross * abs(cross)) / size, 0.0)

    def solve(self, mode: int, shared: np.ndarray, rule: Update, relax: float) -> None:
        """Update one factor, block by block, while each block is in cache.

        ``shared`` is the Gram matrix of its normal equations, unless the engine gives each row its own.
        """
        factor, following, last = self.factors[mode], self.tracker.following, mode == self.free[-1]
        if self._fusing and isinstance(rule, LeastSquares) and mode not in self._objective.coupled:
            blocks = self._fused(mode, shared, rule, relax)
        else:
            blocks = self._by_rule(mode, shared, rule, relax)
        sums = self._problem.layout.sum(sum(blocks[1:], blocks[0]) if blocks else self._xp.zeros(shared.size + 1))
        self._engine.changed(mode)
        self.grams[mode] = sums[:-1].reshape(shared.shape)
        self._rules.moved(mode, factor, self.grams[mode])
        if following or last:
            self.tracker.note(sums[-1])

    def _fused(self, mode: int, shared: np.ndarray, rule: LeastSquares, relax: float) -> list[np.ndarray]:
        """As ``_by_rule``, in one kernel."""
        factor, move = self.factors[mode], _mover()(rule, shared, relax, self.tracker.following)

        def consume(rows: Rows, rhs: np.ndarray, _: np.ndarray | None) -> np.ndarray:
            block = factor[rows]
            sums = move(rhs, block)
            if not isinstance(rows, slice):  # the block is a copy
                factor[rows] = block
            return sums

        return self._engine.equations(mode, consume)

    def _by_rule(self, mode: int, shared: np.ndarray, rule: Update, relax: float) -> list[np.ndarray]:
        """Move a factor. For each block: the new rows' Gram matrix, flat, and then what the tracker needs."""
        factor, following, last = self.factors[mode], self.tracker.following, mode == self.free[-1]
        solved = self._solved_together(mode, shared, rule, relax) if mode in self._objective.coupled else None
        solve_shared = None if self._problem.coverage or solved else rule.solver(shared, relax)

        def consume(rows: Rows, rhs: np.ndarray, own: np.ndarray | None) -> np.ndarray:
            old, matrix = factor[rows], shared if own is None else own
            new = solved[0] if solved else (solve_shared or rule.solver(matrix, relax))(rhs, old)
            new = new.astype(factor.dtype, copy=False)
            sums = self._xp.zeros(shared.size + 1)
            sums[:-1] = gram(new).ravel()
            if following:
                move = np.subtract(new, old, dtype=np.float64)
                sums[-1] = 2 * inner(move, times(old + move / 2, matrix) - rhs)
            elif last:
                size = inner(shared.ravel(), sums[:-1]) if own is None else inner(new, times(new, own))
                sums[-1] = size - 2 * inner(new, rhs)
            factor[rows] = new
            return sums

        return [consume(slice(None), *solved[1:])] if solved else self._engine.equations(mode, consume)

    def _solved_together(
        self, mode: int, shared: np.ndarray, rule: Update, relax: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """For a rule that couples rows: this process's new rows, and their equations. Every process solves for all."""
        factor, layout = self.factors[mode], self._problem.layout
        rhs = self._xp.empty(factor.shape)
        grams = self._xp.empty((len(factor), *shared.shape)) if self._problem.coverage else None

        def keep(rows: Rows, block: np.ndarray, own: np.ndarray | None) -> None:
            rhs[rows] = block
            if grams is not None:
                grams[rows] = own

        def whole(own: np.ndarray) -> np.ndarray:
            return all_rows(layout, mode, own, self._problem.shape[mode])

        self._engine.equations(mode, keep)
        new = rule.solver(shared if grams is None else whole(grams), relax)(whole(rhs), whole(factor))
        new = layout.agree(new)  # where two solutions tie, rounding may choose
        return own_rows(layout, mode, new), rhs, grams

    def end_sweep(self) -> tuple[float, float]:
        """The squared error and the penalty. Scale is evened out where that is their optimum, or it has drifted."""
        report, penalised = self._xp.empty(2), bool(self._objective.penalised)
        report[0] = self.tracker.running
        if penalised:
            self._spread_scale()
            report[1] = self._rules.penalty(self.factors, self.grams)
        elif len(self._scalable) < 2:
            report[1] = 0
        else:
            squares = self._squares()
            report[1] = (squares[:, None] > DRIFT * squares).any()
        running, second = host(report).tolist()
        if second and not penalised:
            self._spread_scale()
        return self.tracker.end_sweep(running), second if penalised else 0.0

    def is_measured(self) -> bool:
        """Whether the residual would only repeat the sums that gave the last sweep's error."""
        if not self._problem.residual_by_identity or self.tracker.following:
            return False
        return bool(self.tracker.error2 > UNCANCELLED * hadamard(self.grams).trace())

    def _squares(self) -> np.ndarray:
        diagonals = [self.grams[mode].diagonal() for mode in self._scalable]
        return np.concatenate(diagonals).reshape(len(diagonals), -1)

    def _spread_scale(self) -> None:
        """Give each component's columns equal norms."""
        if not self._scalable:
            return
        for mode, multipliers in zip(self._scalable, balancing(np.sqrt(self._squares()))):
            self._rescale(mode, multipliers)

    def _rescale(self, mode: int, multipliers: np.ndarray) -> None:
        self.factors[mode] *= multipliers.astype(self.dtype)
        self.grams[mode] *= np.outer(multipliers, multipliers)
        self._engine.changed(mode)
