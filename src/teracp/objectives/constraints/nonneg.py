"""Factors that are not negative."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..update import Solve, Update
from .base import Constraint


@dataclass(frozen=True)
class NonNegative(Constraint):
    """Its own rule is hierarchical ALS: a few rounds of coordinate descent, each coordinate clipped at zero."""

    name = "nonneg"
    any_sign = False

    def project(self, factor: np.ndarray, step: float) -> np.ndarray:
        return np.maximum(factor, 0)

    def rule(self) -> Update:
        return self

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        from .hals import descend

        return lambda rhs, current: descend(gram, rhs, current, relax)
