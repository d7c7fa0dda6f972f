"""Columns with one peak."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..update import Update
from .base import Constraint, Terms


@dataclass(frozen=True)
class Unimodal(Constraint):
    """Each column rises to one peak and then falls, in the order of the rows. It may be level, or negative."""

    name = "Unimodal"
    by_row = False
    any_sign = False
    takes = frozenset({"floor", "slopes", "stencils"})

    def rule(self, terms: Terms) -> Update:
        from .columns import ByColumn
        from .pooling import one_peak

        return ByColumn(terms, one_peak, ties=True)

    def project(self, factor: np.ndarray, floor: bool) -> np.ndarray:
        from .pooling import one_peak

        columns, ones = np.array(factor.T, np.float64, order="C"), np.ones(len(factor))
        for column in columns:
            one_peak(column.copy(), ones, 0.0, floor, column)
        return np.ascontiguousarray(columns.T)
