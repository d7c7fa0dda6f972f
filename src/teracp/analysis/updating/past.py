"""What is left of the old data: the model, how firmly it holds each row, and how much of that is forgotten."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...core.algebra import Factors
from ...core.model import Model
from ...core.prior import Prior
from ...objectives.losses.base import TINY, Loss
from ...objectives.prior import Gaussian
from ..deviance import loss_of
from ..placing import own_deviance
from .union import Union

LEAST_WEIGHT = 1e-30  # of an old slice, whose row is divided by it again
LEAST_NOISE = 1e-8  # of a typical cell: an exact fit has none, and variances are in its units
LEAST_FREEDOM = 0.1  # the share of the known cells that is taken to have measured the noise, however many parameters


@dataclass(frozen=True)
class Past:
    """On the union's rows, with the weights spread over the free modes, as a ridge spreads them."""

    model: Model
    union: Union
    loss: Loss
    free: list[int]  #: the growing mode comes first, so that the others see its new rows
    factors: Factors  #: zero in the rows that nothing is known of
    blank: list[np.ndarray]  #: by mode: whether each row is such
    prior: Prior | None
    decay: float  #: what this update leaves of the old data's weight
    recency: list[np.ndarray]  #: by mode: the weight of each slice, which only the growing mode varies

    def nonneg(self, mode: int) -> bool:
        return self.loss.positive or mode in self.model.info.nonneg

    def typical(self, mode: int) -> np.ndarray:
        return self.factors[mode][~self.blank[mode]].mean(axis=0)

    def pull(self, mode: int) -> tuple[np.ndarray, np.ndarray]:
        """S and each row's c, of the penalty ``(a - c) S (a - c)``. An old row has paid already, so it is its own c."""
        stiffness, centres = self.model.info.ridge * np.eye(self.model.rank), self.factors[mode].copy()
        if self.prior:
            gaussian = Gaussian(self.prior.means[mode], self.prior.covariances[mode])
            stiffness += self.prior.noise**2 / self.loss.deviance_scale * gaussian.precision
            centres[self.blank[mode]] = gaussian.mean
        return stiffness, centres


def past_of(model: Model, union: Union, half_life: float | None, gaps: bool) -> Past:
    """With ``gaps`` a new row may have few cells, so it needs a prior even if the fit did not."""
    info, modes, loss = model.info, range(len(model.shape)), loss_of(model)
    free = sorted(set(modes) - set(info.fixed), key=lambda mode: mode != union.growing)
    multipliers = np.ones((len(modes), model.rank))
    multipliers[free] = abs(model.weights.astype(np.float64)) ** (1 / len(free))
    multipliers[free[0]] *= np.sign(model.weights)
    factors = [union.widened(mode, model.factors[mode] * multipliers[mode]) for mode in modes]
    blank = [union.added(mode) for mode in modes]
    for mode in modes:
        blank[mode][union.old[mode][model.unknown_rows(mode)]] = True
    prior = model.prior and model.prior.rescaled(multipliers, np.arange(model.rank))
    if prior:
        prior = prior._replace(variances=[union.widened(mode, own) for mode, own in enumerate(prior.variances)])
    elif gaps and info.prior is not False:
        prior = _like_the_old_rows(model, factors, blank)
    decay, recency = 1.0, [np.ones(len(factor)) for factor in factors]
    if half_life is not None and union.growing is None:
        decay = 0.5 ** (1 / half_life)
    elif half_life is not None and union.growing is not None:
        old = union.old[union.growing]
        arrived = len(recency[union.growing]) - len(old)
        decay = 0.5 ** (arrived / half_life)
        recency[union.growing][old] = (decay * 0.5 ** (np.arange(len(old))[::-1] / half_life)).clip(min=LEAST_WEIGHT)
    return Past(model, union, loss, free, factors, blank, prior, max(decay, LEAST_WEIGHT), recency)


def known_cells(model: Model) -> float:
    info = model.info
    return info.known or (info.absent == "missing" and info.nnz) or math.prod(map(float, model.axes.kept))


def _like_the_old_rows(model: Model, factors: Factors, blank: list[np.ndarray]) -> Prior:
    """Its variances are zero, which says that they have yet to be found."""
    rows = [factor[~lacking] for factor, lacking in zip(factors, blank)]
    cells = known_cells(model)
    freedom = max(cells - sum(own.size for own in rows), LEAST_FREEDOM * cells)
    size = math.hypot(*model.weights) / math.sqrt(math.prod(map(float, model.axes.kept)))
    noise = max(math.sqrt(np.nan_to_num(own_deviance(model)) / freedom), LEAST_NOISE * size, TINY)
    means = np.array([own.mean(axis=0) for own in rows])
    covariances = np.array([np.diag(own.var(axis=0) + mean**2 / len(own)) for own, mean in zip(rows, means)])
    return Prior(noise, means, covariances, [np.zeros(factor.shape) for factor in factors])
