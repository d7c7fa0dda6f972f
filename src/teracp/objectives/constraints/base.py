"""What a constraint declares. Solvers know constraints by this alone."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from ..update import Projected, Update


class Constraint:
    """A set that one mode's factor must lie in, a penalty on it, or both."""

    name: ClassVar[str]  #: the option that asks for it
    by_row: ClassVar[bool] = True  #: whether it acts on each row alone. If not, it is always given the whole factor
    any_scale: ClassVar[bool] = True  #: whether a column that is rescaled stays in the set
    any_sign: ClassVar[bool] = True  #: whether one that is negated does
    degree: ClassVar[int] = 0  #: the penalty grows as this power of the factor's scale. 0 if there is none
    projects: ClassVar[bool] = True  #: False if ``curvature`` says all

    @property
    def curvature(self) -> float:
        """The part of the penalty that is this times the factor's squared norm."""
        return 0.0

    def penalty(self, factor: np.ndarray) -> Any:
        """A number, where the factor lives."""
        return 0.0

    def weakened(self, share: float) -> Self:
        """With ``share`` times the penalty."""
        return self

    def project(self, factor: np.ndarray, step: float) -> np.ndarray:
        """The member of the set that minimises its squared distance from ``factor`` plus ``step`` times its penalty."""
        return factor

    def rule(self) -> Update:
        """How to update a mode that has no other constraint that projects."""
        return Projected(self.project)
