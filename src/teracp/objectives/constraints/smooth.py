"""A penalty on the bending of columns."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import numpy as np

from ...core import checks
from ..update import Update
from .base import Constraint, Terms

#: The strengths to choose from. The least changes no fit, and still bridges.
STRENGTHS = np.array([float(f"{strength:.2g}") for strength in np.logspace(-9, 9, 55)])
MOST_STRENGTH = 1e12  # with more, the penalty on rounding errors outweighs the data
LEAST_CURVATURE = 1e-12  # of the largest: a mixture of components with less is not in the data


@dataclass(frozen=True)
class Smooth(Constraint):
    """Smooth columns: adds ``strength`` times their squared second derivative, with the weights taken in.

    The other modes count at unit length. The derivative follows labels that are numbers or dates, in units of their
    mean step. Rows with no known cell are bridged.

    Args:
        strength: a pure number: features narrower than about ``strength ** 0.25`` rows are smoothed away.
            By default it is chosen from a rough fit without it.
    """

    strength: float | None = None
    _stencils: np.ndarray = field(init=False, repr=False, compare=False, default_factory=lambda: np.zeros((0, 3)))

    name = "Smooth"
    by_row = False
    degree = 2
    on_components = True
    term = "stencils"
    takes = frozenset({"floor", "slopes"})

    def __post_init__(self) -> None:
        if self.strength is not None:
            object.__setattr__(self, "strength", checks.amount(self.strength, "the strength of Smooth"))
        if (self.strength or 0.0) > MOST_STRENGTH:
            raise ValueError(f"the strength of Smooth must be at most {MOST_STRENGTH:g}, not {self.strength:g}")

    @property
    def bridges(self) -> bool:
        return bool(self.strength) and len(self._stencils) > 0

    @property
    def undecided(self) -> bool:
        return self.strength is None

    def _with(self, name: str, value: object) -> Smooth:
        changed = copy.copy(self)
        object.__setattr__(changed, name, value)
        return changed

    def along(self, labels: np.ndarray | None, length: int) -> Smooth:
        """The squares of the stencils' results add up to the integral of the squared second derivative."""
        steps = _steps(labels, length)
        before, after = steps[:-1], steps[1:]
        slopes = np.column_stack([1 / before, -1 / before - 1 / after, 1 / after])
        return self._with("_stencils", slopes / np.sqrt((before + after) / 2)[:, None])

    def tuned(self, rows: np.ndarray, gram: np.ndarray, noise2: float, shares: np.ndarray) -> Smooth:
        """The strength with the least estimate of the smoothed model's error (Mallows's Cp).

        In the eigenvectors of ``gram``, the equations part into one smoother for each mixture of the components.
        """
        from .banded import bands_of, smoothed

        curvatures, mixtures = np.linalg.eigh(gram)
        kept = curvatures > LEAST_CURVATURE * curvatures.max()
        risks = np.zeros(len(STRENGTHS))
        bands, smooth = bands_of(self._stencils, len(rows)), np.empty(len(rows))
        for curvature, column in zip(curvatures[kept], np.ascontiguousarray((rows @ mixtures[:, kept]).T)):
            weights = curvature * shares
            for place, strength in enumerate(STRENGTHS):
                freedom = smoothed(column, weights, strength, bands, smooth)
                risks[place] += weights @ np.square(column - smooth) + 2 * noise2 * freedom
        return self._with("strength", float(STRENGTHS[risks.argmin()]))

    def costs(self, factor: np.ndarray) -> np.ndarray:
        stencils = self._stencils
        bends = stencils[:, :1] * factor[:-2] + stencils[:, 1:2] * factor[1:-1] + stencils[:, 2:] * factor[2:]
        return (self.strength or 0.0) * np.einsum("ir,ir->r", bends, bends)

    def weakened(self, share: float) -> Smooth:
        return self._with("strength", (self.strength or 0.0) * share)

    def added_to(self, terms: Terms, prices: np.ndarray) -> Terms:
        return terms._replace(stencils=self._stencils, stiffness=(self.strength or 0.0) * prices)

    def rule(self, terms: Terms) -> Update:
        from .columns import ByColumn
        from .mixed import ByMixture

        return ByMixture(ByColumn(terms))


def _steps(labels: np.ndarray | None, length: int) -> np.ndarray:
    """From each row to the next, over their mean."""
    if labels is None or labels.dtype.kind not in "iufMm" or length < 3:
        return np.ones(length - 1)
    # In this order, since unsigned labels cannot fall, and large whole ones would round.
    rising = labels if labels[-1] > labels[0] else labels[::-1]
    steps = np.diff(rising).astype(np.float64)
    if not ((rising[1:] > rising[:-1]).all() and np.isfinite(steps).all()):
        raise ValueError("Smooth follows the labels, so they must rise or fall throughout: sort the data by them")
    return (steps if rising is labels else steps[::-1]) / steps.mean()
