"""A step under constraints, by ALS on a stand-in for the data.

At factors A with model M and half-gradients G, the squared error of factors B with model N is nearly

    error + w |N - M|^2 + 2 sum over the modes of <G, B - A>,

where w is the known share of the cells. Its normal equations need only Gram matrices, so every update rule serves.
"""

from __future__ import annotations

import itertools

import numpy as np

from ..core.algebra import Factors, gram, hadamard, inner
from ..core.seams import Problem
from ..objectives.objective import Objective
from ..objectives.rules import Rules
from .relaxation import Relaxation

QUICK, THOROUGH = (12, 2e-2), (300, 1e-4)  # most sweeps, and the share of the gain so far that a sweep must add


class SurrogateModel:
    """Every process has every row."""

    def __init__(self, problem: Problem, factors: Factors, gradients: Factors, objective: Objective) -> None:
        self._problem, self._factors, self._gradients, self._objective = problem, factors, gradients, objective
        self._weight = problem.coverage.share if problem.coverage else 1.0
        self._grams = [gram(factor) for factor in factors]
        self._penalty = objective.penalty(problem, factors)
        self._free = objective.free

    def solve(self, damping: float, thorough: bool) -> tuple[Factors, float]:
        old, weight = self._factors, self._weight
        shifts = {m: damping * weight * hadamard(self._grams, skip=m).diagonal().mean() for m in self._free}
        new, grams, crosses = list(old), list(self._grams), list(self._grams)
        rules = Rules(self._problem, self._objective, old, grams, np.dtype(np.float64))
        sweeps, tolerance = THOROUGH if thorough else QUICK
        relaxation, gain = Relaxation(0.0), 0.0
        for _ in range(sweeps):
            for mode in self._free:
                matrix = weight * hadamard(grams, skip=mode) + shifts[mode] * np.eye(len(grams[0]))
                rhs = old[mode] @ (weight * hadamard(crosses, skip=mode)) + shifts[mode] * old[mode]
                solve = rules.of(mode, grams).solver(matrix, relaxation.factor)
                new[mode] = solve(rhs - self._gradients[mode], new[mode])
                grams[mode], crosses[mode] = gram(new[mode]), old[mode].T @ new[mode]
                rules.moved(mode, new[mode], grams[mode])
            before, gain = gain, self._penalty - rules.penalty(new, grams) + self._gain(new, grams, crosses)
            relaxation.observe(-gain)
            if gain - before <= tolerance * gain:
                break
        return self._problem.layout.agree((new, gain))

    def _gain(self, new: Factors, grams: Factors, crosses: Factors) -> float:
        """In the squared error.

        N - M is a sum over the modes of: new factors, then that mode's move, then old ones. So nothing cancels.
        """
        moves = {mode: new[mode] - self._factors[mode] for mode in self._free}
        distance = sum(
            hadamard([*grams[:mode], gram(move), *self._grams[mode + 1 :]]).sum() for mode, move in moves.items()
        )
        for first, second in itertools.combinations(moves, 2):
            ends = moves[first].T @ new[first], self._factors[second].T @ moves[second]
            distance += (
                2 * hadamard([*grams[:first], *ends, *crosses[first + 1 : second], *self._grams[second + 1 :]]).sum()
            )
        slope = sum(inner(self._gradients[mode], move) for mode, move in moves.items())
        return float(-self._weight * distance - 2 * slope)
