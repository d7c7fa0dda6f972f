"""L-BFGS on all the factors at once, for any loss. A step takes one pass over the data.

Its first guess at the inverse Hessian is that of each row alone, which is what ALS would solve with, so
the remembered steps need only account for how the modes interact. Non-negative entries stay above zero:
one that is pushed down is stiffened by its gradient over its size (Coleman and Li's scaling).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..engines.cellwise.seam import FLOAT64
from ..objectives.criterion import Criterion, Reading
from .driver import Solver, Step

MEMORY = 8  # steps
EARLY, REFRESH = 3, 5  # the first steps each have new Hessians, and then one in every few
SUFFICIENT = 1e-4  # of the promised gain, for a step to be taken
TRIALS = 8  # lengths of one step
LEAST_KEPT = 0.3  # of a non-negative entry, by one step. With 0.05, planted fits took a third more steps
SMALLEST = 1e-14  # of its column's largest: the least non-negative entry
DAMPING = 1e-6  # of a Hessian's diagonal, which float32 has summed
RESOLVED = 1e-4  # an objective below which float32 would blur the last digits of the fit


class Settings(NamedTuple):
    nonneg: Collection[int]
    blocks: bool  #: whether rows have whole Hessians, or only their diagonals
    dtype: np.dtype  #: of the passes, until it stands in the way


def pairs_of(rank: int, blocks: bool) -> np.ndarray:
    return np.array(np.tril_indices(rank) if blocks else np.diag_indices(rank))


class _Metric:
    """Solves with each row's own Hessian."""

    def __init__(self, pairs: np.ndarray, curvatures: np.ndarray, extra: np.ndarray) -> None:
        rank = extra.shape[1]
        diagonal = np.maximum(curvatures[:, pairs[0] == pairs[1]], 0) + extra
        # A row or a component that the data does not touch has no gradient either, so any size will do.
        self._scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal + DAMPING**2 * np.median(diagonal, axis=0), 1))
        self._inverses = None
        if pairs.shape[1] > rank:
            places = np.zeros((rank, rank), np.intp)
            places[*pairs] = places[*pairs[::-1]] = np.arange(pairs.shape[1])
            blocks = curvatures[:, places] * self._scales[:, None, :] * self._scales[:, :, None]
            blocks[:, *np.diag_indices(rank)] = 1 + DAMPING * rank
            self._inverses = np.linalg.inv(blocks)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        rows = rows * self._scales
        return self._scales * (rows if self._inverses is None else (self._inverses @ rows[:, :, None])[:, :, 0])


class _Descent:
    """The free factors are stacked as one matrix."""

    def __init__(self, criterion: Criterion, start: Factors, settings: Settings) -> None:
        self.criterion, self.free, self.dtype = criterion, list(criterion.free), settings.dtype
        self.factors = [factor.astype(np.float64) for factor in start]
        self.pairs = pairs_of(start[0].shape[1], settings.blocks)
        lengths = [len(start[mode]) for mode in self.free]
        self.ends = np.cumsum(lengths)[:-1]
        self.bounded = np.repeat([mode in settings.nonneg for mode in self.free], lengths)[:, None]
        self.point = np.vstack([self.factors[mode] for mode in self.free])
        self.remembered: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=MEMORY)
        self.restart()

    def restart(self) -> None:
        self.remembered.clear()
        self._accept(self.point, self._read(self.point, curved=True))

    def _factors(self, point: np.ndarray) -> Factors:
        moved = dict(zip(self.free, np.split(point, self.ends)))
        return [moved.get(mode, factor) for mode, factor in enumerate(self.factors)]

    def _read(self, point: np.ndarray, curved: bool) -> Reading:
        return self.criterion.at(self._factors(point), self.free, self.pairs if curved else None, self.dtype)

    def _accept(self, point: np.ndarray, reading: Reading) -> None:
        self.point, self.factors = point, self._factors(point)
        self.value, self.error = reading.value, reading.error
        self.gradient = np.vstack([reading.gradients[mode] for mode in self.free])
        self.stiffness = np.vstack([np.broadcast_to(reading.stiffness[m], self.factors[m].shape) for m in self.free])
        if reading.curvatures:
            self.curvatures = np.vstack([reading.curvatures[mode] for mode in self.free])
        if reading.curvatures or self.bounded.any():
            pushed = np.divide(
                self.gradient, self.point, np.zeros_like(point), where=self.bounded & (self.gradient > 0)
            )
            self.metric = _Metric(self.pairs, self.curvatures, self.stiffness + pushed)

    def _direction(self) -> np.ndarray:
        """The two loops of L-BFGS."""
        rest, shares = -self.gradient, []
        for moved, changed, product in reversed(self.remembered):
            shares.append(np.vdot(moved, rest) / product)
            rest -= shares[-1] * changed
        direction = self.metric.solve(rest)
        if not self.remembered:
            return direction / len(self.free)  # every mode would make up for the same shortfall
        _, changed, product = self.remembered[-1]
        direction *= product / np.vdot(changed, self.metric.solve(changed))
        for (moved, changed, product), share in zip(self.remembered, reversed(shares)):
            direction += (share - np.vdot(changed, direction) / product) * moved
        return direction

    def _along(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        """The point that a step leads to, and the change that the gradient promises there."""
        point = self.point + direction
        if self.bounded.any():
            least = np.vstack(
                [np.maximum(LEAST_KEPT * f, SMALLEST * f.max(axis=0)) for f in np.split(self.point, self.ends)]
            )
            point = np.where(self.bounded, np.maximum(point, least), point)
        return self.criterion.problem.layout.agree((point, float(np.vdot(self.gradient, point - self.point))))

    def step(self, curved: bool) -> bool:
        """Whether a lower point was found."""
        direction, length = self._direction(), 1.0
        for _ in range(TRIALS if self.dtype == FLOAT64 or not self.remembered else TRIALS // 2):
            point, promised = self._along(length * direction)
            if not promised < 0:
                length /= 4
                continue
            reading = self._read(point, curved)
            change = reading.value - self.value
            if change <= SUFFICIENT * promised:
                moved, before = point - self.point, self.gradient
                self._accept(point, reading)
                product = self.criterion.problem.layout.agree(float(np.vdot(moved, self.gradient - before)))
                if product > 0:
                    self.remembered.append((moved, self.gradient - before, product))
                return True
            parabola = promised / (2 * (promised - change)) if math.isfinite(change) else 0
            length *= min(max(parabola, 0.1), 0.5)
        return False


def quasi_newton(criterion: Criterion, start: Factors, settings: Settings, endless: bool = False) -> Solver:
    """Where no lower point is found it has converged, or if ``endless`` it repeats its last step."""
    descent, steps, stuck = _Descent(criterion, start, settings), 0, False
    del start
    while True:
        steps += 1
        stuck = stuck or not _advance(descent, curved=steps <= EARLY or steps % REFRESH == 0)
        if not math.isfinite(descent.value):
            raise ValueError(f"the {criterion.loss.name} loss is not finite at the start of the fit")
        yield Step(descent.factors, descent.error, criterion.relative(descent.value))
        if stuck and not endless:
            return "converged"


def _advance(descent: _Descent, curved: bool) -> bool:
    """Take a step: if need be without the remembered ones, and then in float64."""
    if descent.dtype != FLOAT64 and not descent.criterion.relative(descent.value) > RESOLVED:
        descent.dtype = FLOAT64
        descent.restart()
    while not descent.step(curved):
        if not descent.remembered:
            if descent.dtype == FLOAT64:
                return False
            descent.dtype = FLOAT64
        descent.restart()
    return True
