"""What a constraint declares. Solvers know constraints by this alone."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..update import Update


class Terms(NamedTuple):
    """What one mode's constraints add to its least squares, for the one whose rule serves them all."""

    floor: bool = False  #: whether entries must not be negative
    slopes: np.ndarray | None = None  #: by column: the price of its entries' magnitudes
    stencils: np.ndarray | None = None  #: (rows - 2, 3): the coefficients of each three rows in a row
    stiffness: np.ndarray | None = None  #: by column: the price of the squares of what the stencils give


class Constraint:
    """A set that one mode's factor must lie in, a penalty on it, or both.

    A penalty is a ``curvature``, on the factor as it is, or ``costs``, on whole components. A column's cost is
    multiplied by the norms of the component's other columns, each to the power ``degree``, so that it is the same
    however the component's scale is shared among the modes.
    """

    name: ClassVar[str]  #: what asks for it
    by_row: ClassVar[bool] = True  #: whether it acts on each row alone. If not, it is always given the whole factor
    any_scale: ClassVar[bool] = True  #: whether a column that is rescaled stays in the set
    any_sign: ClassVar[bool] = True  #: whether one that is negated does
    degree: ClassVar[int] = 0  #: the penalty grows as this power of the factor's scale. 0 if there is none
    on_components: ClassVar[bool] = False  #: whether it has ``costs``
    projects: ClassVar[bool] = True  #: False if ``curvature`` says all
    term: ClassVar[str | None] = None  #: the field of ``Terms`` by which another's rule can serve it
    takes: ClassVar[frozenset[str]] = frozenset()  #: the fields that its own rule serves
    anywhere: ClassVar[bool] = False  #: whether it also works on a GPU, under a prior, and with any loss

    @property
    def curvature(self) -> Any:
        """The price of a column's squared norm: one number, or one for each."""
        return 0.0

    @property
    def bridges(self) -> bool:
        """Whether it determines a row that has no known cell."""
        return False

    @property
    def undecided(self) -> bool:
        """Whether it has a setting that ``tuned`` must choose."""
        return False

    def along(self, labels: np.ndarray | None, length: int) -> Self:
        """For a mode with these rows. A ValueError says why it cannot be."""
        return self

    def check(self, length: int, rank: int) -> None:
        """Raise a ValueError if no factor of this shape can meet it."""

    def tuned(self, rows: np.ndarray, gram: np.ndarray, noise2: float, shares: np.ndarray) -> Self:
        """From a fit without it: the factor, its complete Gram matrix, the noise, and each row's known share."""
        return self

    def penalty(self, factor: np.ndarray) -> Any:
        """That of its ``curvature``: a number, where the factor lives."""
        return 0.0

    def costs(self, factor: np.ndarray) -> np.ndarray:
        """By column."""
        raise NotImplementedError

    def weakened(self, share: float) -> Self:
        """With ``share`` times the penalty."""
        return self

    def added_to(self, terms: Terms, prices: np.ndarray) -> Terms:
        """``prices`` are what each column's cost is multiplied by."""
        return terms

    def rule(self, terms: Terms) -> Update:
        """How to update the mode. The rows that it is given may be outside the set, and those that it gives are not."""
        raise NotImplementedError

    def project(self, factor: np.ndarray, floor: bool) -> np.ndarray:
        """A member of the set near ``factor``. With ``floor``, one that is not negative."""
        return np.maximum(factor, 0) if floor else factor

    def fitting_scales(self, factor: np.ndarray) -> np.ndarray:
        """Unless ``any_scale``: positive multipliers of the columns that bring them near the set."""
        raise NotImplementedError

    def finished(self, factor: np.ndarray, dead: np.ndarray, floor: bool) -> np.ndarray:
        """A model's factor, with the set restored in the ``dead`` columns and in rows of zeros, which fit nothing."""
        return factor
