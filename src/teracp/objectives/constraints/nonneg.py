"""Factors that are not negative."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..update import Solve, Update
from .base import Constraint, Terms


@dataclass(frozen=True)
class NonNegative(Constraint):
    """Its own rule is hierarchical ALS: a few rounds of coordinate descent, each coordinate clipped at zero."""

    name = "nonneg"
    any_sign = False
    term = "floor"
    anywhere = True

    def added_to(self, terms: Terms, prices: np.ndarray) -> Terms:
        return terms._replace(floor=True)

    def rule(self, terms: Terms) -> Update:
        return self

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        from .hals import descend

        return lambda rhs, current: descend(gram, rhs, current, relax)
