"""A penalty that makes entries exactly zero."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...core import checks
from ..update import Solve, Update
from .base import Constraint, Terms


@dataclass(frozen=True)
class L1(Constraint):
    """Sparse columns: adds ``strength`` times the sum of the factor's magnitudes, with the weights taken in.

    The other modes count at unit length. A lone component's entries, times its weight, are shrunk by half of
    ``strength``, and the smaller ones become zero.

    Args:
        strength: in the data's units.
    """

    strength: float

    name = "L1"
    degree = 1
    on_components = True
    term = "slopes"
    takes = frozenset({"floor"})

    def __post_init__(self) -> None:
        object.__setattr__(self, "strength", checks.amount(self.strength, "the strength of L1"))

    def costs(self, factor: np.ndarray) -> np.ndarray:
        return self.strength * np.abs(factor).sum(axis=0, dtype=np.float64)

    def weakened(self, share: float) -> L1:
        return L1(self.strength * share)

    def added_to(self, terms: Terms, prices: np.ndarray) -> Terms:
        return terms._replace(slopes=self.strength * prices)

    def rule(self, terms: Terms) -> Update:
        assert terms.slopes is not None
        return _Shrinking(terms.slopes / 2, terms.floor)


@dataclass(frozen=True)
class _Shrinking:
    pulls: np.ndarray
    floor: bool

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        from .hals import descend, descend_signed

        if self.floor:  # where magnitudes are the entries themselves
            return lambda rhs, current: descend(gram, rhs - self.pulls, current, relax)
        return lambda rhs, current: descend_signed(gram, rhs, current, relax, self.pulls)
