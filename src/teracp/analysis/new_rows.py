"""What the constraints of a fit ask of new rows of one mode."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.algebra import column_norms
from ..core.model import Model
from ..objectives.constraints import named
from ..objectives.constraints.base import Constraint


@dataclass(frozen=True, eq=False)
class _Shrinkage(Constraint):
    """What the other modes' penalties on whole components did to each row of this one."""

    prices: np.ndarray

    name = "the other modes' penalties"
    degree = 2
    projects = False

    @property
    def curvature(self) -> np.ndarray:
        return self.prices

    def penalty(self, factor: np.ndarray) -> Any:
        return self.prices @ np.square(column_norms(factor))

    def weakened(self, share: float) -> _Shrinkage:
        return _Shrinkage(self.prices * share)


def sharing(model: Model, mode: int) -> list[int]:
    """The modes over which the weights are spread, for new rows to be judged as the fit judged its own.

    Under a ridge those are all that could take scale. A mode that cannot leaves it to the others.
    """
    info, modes = model.info, range(len(model.shape))
    rigid = {m for m, some in named.remembered(info.constraints).items() if not all(one.any_scale for one in some)}
    if mode in rigid and not info.ridge:
        return [other for other in modes if other != mode]
    scalable = [m for m in modes if m not in rigid and (m == mode or (info.ridge and m not in info.fixed))]
    return scalable or [mode]


def constraints(model: Model, mode: int, multipliers: np.ndarray) -> tuple[Constraint, ...]:
    """Those that act row by row. ``multipliers`` of each mode's columns take in the weights."""
    remembered = named.remembered(model.info.constraints)
    own = tuple(one for one in remembered.pop(mode, ()) if one.by_row)
    priced = [(other, one) for other, some in remembered.items() for one in some if one.on_components]
    if not priced:
        return own
    norms = multipliers * [column_norms(factor) for factor in model.factors]
    norms[norms == 0] = 1
    prices = np.zeros(model.rank)
    for other, constraint in priced:
        placed, degree = constraint.along(model.labels[other], model.axes.kept[other]), constraint.degree
        factor = model.factors[other] * (multipliers[other] / norms[other])
        rest = np.delete(norms, mode, axis=0).prod(axis=0)
        prices += degree / 2 * placed.costs(factor) * rest**degree * norms[mode] ** (degree - 2)
    return (*own, _Shrinkage(prices))
