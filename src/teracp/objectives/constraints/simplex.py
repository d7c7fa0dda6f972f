"""Rows that are shares of a whole."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..update import Solve, Update
from .base import Constraint, Terms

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
    terms: Terms

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        from .interior import StiffRows
        from .trading import nearest

        assert self.terms.stencils is not None and self.terms.stiffness is not None
        quadratic = StiffRows(gram, self.terms.stencils, self.terms.stiffness)

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            rows = nearest(current)
            best = quadratic.minimiser(rhs, rows)
            for new in (nearest(rows + relax * (best - rows)), best):
                if np.vdot(new - rows, 2 * rhs - quadratic.product(new + rows)) > 0:
                    return new
            return rows

        return solve
