"""Alternating least squares."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.algebra import Factors, balancing, gram, hadamard, inner, times
from ..core.seams import Engine, Problem, Rows, Update
from ..machine.arrays import host, namespace
from .driver import Solver, Step

PRIOR_FLOOR = 1e-12


def als(problem: Problem, start: Factors, rules: Mapping[int, Update], accelerate: bool, balance: bool) -> Solver:
    """Sweep over the modes in ``rules``, solving for one factor while the others are held.

    With ``accelerate``, each move is stretched by a factor in [1, 2). The error is a convex
    quadratic in the factor that moves, so no such move can raise it. With ``balance``, scale is
    spread evenly over the modes after every sweep, which is the optimum under a ridge penalty.
    """
    point = _Point(problem, problem.engine(start), [mode for mode in problem.order if mode in rules])
    del start
    if balance:
        point.spread_scale()
    relaxation = _Relaxation()
    while True:
        before = point.error2
        for mode in point.free:
            point.update(mode, rules[mode], relaxation.factor)
        if point.end_sweep() or balance:
            point.spread_scale()
        if accelerate:
            relaxation.observe(before - point.error2)
        yield Step(point.engine.factors, math.sqrt(point.error2 / problem.norm2))


class _Relaxation:
    """Tunes the stretch as for successive over-relaxation, where no mode decays faster than ``factor - 1``."""

    def __init__(self) -> None:
        self.factor = 1.0
        self._gain = 0.0

    def observe(self, gain: float) -> None:
        if gain <= 0:
            self.factor = 1 + (self.factor - 1) / 2
        elif self._gain > 0:
            slow = math.sqrt(gain / self._gain) > max(0.5, (self.factor - 1) ** 0.6)
            self.factor += 0.15 * (1.97 - self.factor) if slow else -0.1 * (2 - self.factor)
        self.factor, self._gain = max(self.factor, 1.0), gain


class _Point:
    """The current factors, with their Gram matrices and squared error kept up to date.

    All of that lives where the data does. Only ``end_sweep`` reads anything back.
    """

    def __init__(self, problem: Problem, engine: Engine, free: list[int]) -> None:
        self.problem, self.engine, self.free = problem, engine, free
        self.grams = [problem.layout.sum(gram(factor)) for factor in engine.factors]
        self.xp, self.error2 = namespace(self.grams[0]), problem.norm2
        # |X|^2 - 2<X,M> + |M|^2 cancels when the error is small. Below this level the error is
        # measured on the residual now and then, and followed in between by each update's exact gain.
        self._resolution = 1e6 * float(np.finfo(problem.dtype).eps) * problem.norm2
        self._measured = math.inf
        # Each update also fits the rounding errors of its MTTKRP, so a gain this small may not be real.
        self._doubtful = (100 * float(np.finfo(problem.dtype).eps)) ** 2 * problem.norm2
        self._scale_to_data()
        self._running: Any = self.error2  # within a sweep

    def _scale_to_data(self) -> None:
        """Give the start the size that fits best: updates are corrections, and would cancel otherwise."""
        mode = self.free[0]
        factor, shared = self.engine.factors[mode], hadamard(self.grams, skip=mode)

        def overlap(rows: Rows, rhs: np.ndarray, own: np.ndarray | None) -> np.ndarray:
            size = 0.0 if own is None else inner(factor[rows], times(factor[rows], own))
            return np.array([float(inner(factor[rows], rhs)), float(size)])

        cross, size = self.problem.layout.sum(sum(self.engine.equations(mode, overlap), np.zeros(2)))
        size = size or float(inner(shared, self.grams[mode]))
        if cross and size:
            self._rescale(mode, self.xp.full(len(shared), abs(cross) / size))
            self.error2 = max(self.problem.norm2 + (cross**2 - 2 * cross * abs(cross)) / size, 0.0)

    def _rescale(self, mode: int, multipliers: np.ndarray) -> None:
        self.engine.factors[mode] *= multipliers.astype(self.problem.dtype)
        self.grams[mode] *= np.outer(multipliers, multipliers)
        self.engine.changed(mode)

    def _prior(self, mode: int, shared: np.ndarray) -> np.ndarray:
        """Under missing data: a ridge worth a few cells, in proportion to the noise seen so far.

        It is a Gaussian prior on each row. It holds rows with few known cells in check, is negligible
        in the others, and vanishes as the fit becomes exact.
        """
        cells = math.prod(float(n) for other, n in enumerate(self.problem.shape) if other != mode)
        noise = min(self.error2 / self.problem.norm2, 0.5)
        return np.diag(shared.diagonal() * max(len(shared) * noise / (1 - noise), PRIOR_FLOOR) / cells)

    def update(self, mode: int, rule: Update, relax: float) -> None:
        """Solve for one factor, block by block, while each block is in cache."""
        factor, shared = self.engine.factors[mode], hadamard(self.grams, skip=mode)
        masked, tracking, last = (self.problem.known is not None, self._measured < math.inf, mode == self.free[-1])
        prior = self._prior(mode, shared) if masked else None
        solve_shared = None if masked else rule.solver(shared, relax)

        def consume(rows: Rows, rhs: np.ndarray, own: np.ndarray | None) -> np.ndarray:
            old, matrix = factor[rows], shared if own is None else own
            solve = solve_shared or rule.solver(matrix + prior, relax)
            new = solve(rhs, old).astype(factor.dtype, copy=False)
            sums = self.xp.zeros(shared.size + 1)
            sums[:-1] = gram(new).ravel()
            if tracking:
                move = np.subtract(new, old, dtype=np.float64)
                sums[-1] = 2 * inner(move, times(old + move / 2, matrix) - rhs)
            elif last:
                size = inner(shared.ravel(), sums[:-1]) if own is None else inner(new, times(new, own))
                sums[-1] = size - 2 * inner(new, rhs)
            factor[rows] = new
            return sums

        sums = self.problem.layout.sum(sum(self.engine.equations(mode, consume), self.xp.zeros(shared.size + 1)))
        self.engine.changed(mode)
        self.grams[mode] = sums[:-1].reshape(shared.shape)
        if tracking or last:
            self._running = sums[-1] + (self._running if tracking else self.problem.norm2)

    def _squares(self) -> np.ndarray:
        return np.concatenate([self.grams[mode].diagonal() for mode in self.free]).reshape(len(self.free), -1)

    def end_sweep(self) -> bool:
        """Bring ``error2`` up to date, and say whether a component's columns have drifted far apart in norm."""
        squares, report, before = self._squares(), self.xp.empty(2), self.error2
        report[0], report[1] = self._running, (squares[:, None] > 1e8 * squares).any()
        self.error2, drifted = host(report).tolist()
        if 0 < self.error2 - before < min(1e-4 * self._resolution, 1e-4 * before):
            self.error2 = before  # a rise within the rounding of the identity is no rise
        doubtful = self._measured < math.inf and 1e-7 * before < abs(before - self.error2) < self._doubtful
        if doubtful or self.error2 < min(self._resolution, self._measured / 100):
            stalled = before if doubtful and before == self._measured else math.inf
            self.error2 = self._measured = min(self.problem.residual(self.engine.factors), stalled)
        self._running = self.error2
        return bool(drifted)

    def spread_scale(self) -> None:
        """Give each component's columns equal norms."""
        for mode, multipliers in zip(self.free, balancing(np.sqrt(self._squares()))):
            self._rescale(mode, multipliers)
