"""Rows that are shares of a whole."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...core.algebra import times
from ..update import Solve, Update
from .base import Constraint, Terms

STEPS = 30  # of accelerated gradient descent, where rows are coupled
LEAST_SCALE = 0.05  # of the even one, so that a start keeps every column


@dataclass(frozen=True)
class Simplex(Constraint):
    """Each row is a mixture: its entries are not negative, and sum to 1. The columns do not have unit length."""

    name = "Simplex"
    any_scale = False
    any_sign = False
    takes = frozenset({"floor", "stencils"})

    def rule(self, terms: Terms) -> Update:
        return _Trading() if terms.stencils is None else _Stiff(terms)

    def project(self, factor: np.ndarray, floor: bool) -> np.ndarray:
        from .trading import nearest

        return nearest(factor)

    def fitting_scales(self, factor: np.ndarray) -> np.ndarray:
        shares = np.maximum(factor, 0, dtype=np.float64)
        even = 1 / (shares.sum(axis=1).mean() or 1.0)
        scales = even + np.linalg.lstsq(shares, 1 - even * shares.sum(axis=1))[0]
        return scales.clip(min=LEAST_SCALE * even)

    def finished(self, factor: np.ndarray, dead: np.ndarray, floor: bool) -> np.ndarray:
        """A row that nothing determines has equal shares."""
        factor[~factor.any(axis=1)] = 1
        return (factor / factor.sum(axis=1, keepdims=True, dtype=np.float64)).astype(factor.dtype)


class _Trading:
    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        from .trading import descend

        return lambda rhs, current: descend(gram, rhs, current, relax)


@dataclass(frozen=True)
class _Stiff:
    """Projected gradient steps with momentum, which is dropped whenever it would raise the objective."""

    terms: Terms

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        from .banded import bands_of
        from .trading import nearest

        stencils, stiffness = self.terms.stencils, self.terms.stiffness
        assert stencils is not None and stiffness is not None

        def product(rows: np.ndarray) -> np.ndarray:
            total, count = times(rows, gram), len(stencils)
            bends = stiffness * sum(stencils[:, [k]] * rows[k : k + count] for k in range(3))
            for k in range(3):
                total[k : k + count] += stencils[:, [k]] * bends
            return total

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            bounds = np.abs(gram).sum(axis=-1).max(axis=-1) + stiffness.max() * bands_of(stencils, len(rhs))[3]
            steps = 1 / np.where(bounds > 0, bounds, np.inf)[:, None]
            rows = ahead = nearest(current)
            pull = pull_ahead = rhs - product(rows)
            pace = 1.0
            for _ in range(STEPS):
                new = nearest(ahead + steps * pull_ahead)
                new_pull = rhs - product(new)
                if np.vdot(new - rows, new_pull + pull) < 0:
                    ahead, pull_ahead, pace = rows, pull, 1.0
                    continue
                next_pace = (1 + math.sqrt(1 + 4 * pace**2)) / 2
                momentum = (pace - 1) / next_pace
                ahead, pull_ahead = new + momentum * (new - rows), new_pull + momentum * (new_pull - pull)
                rows, pull, pace = new, new_pull, next_pace
            return rows

        return solve
