"""Slices that a model fits worse than their size would lead one to expect.

A slice's deviance, over what is expected of it, is close to a chi-square over its degrees of freedom, whose cube
root is close to normal (Wilson and Hilferty). Real slices differ by more than chance, so their spread is measured
too. The score is that cube root in standard deviations, plus those by which a slice of counts is far too small.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from ..core.algebra import gram
from ..core.axes import TEXT
from ..core.model import Model
from ..objectives.losses.base import TINY
from .chance import COUNTS, chance_deviances
from .misfit import mean_squares
from .placing import Placed, Transform, first_error, own_deviance, placed

ENOUGH = 8  # slices from which a trend and a spread can be measured
USUAL_SPREAD = 0.05  # of the cube root, where they cannot: a slice with twice the expected deviance scores about 5
FLOOR = 0.01  # of the mean size: a slice that the model takes for empty still has some noise
MEASURED = 0, 1  # powers of a slice's mean square that its noise may follow: from constant to proportional
COUNTED = 1, 2  # powers of its total, for counts: from Poisson to proportional
RARE = 3  # standard deviations below the usual size, from which a slice of counts is odd for that alone
CALMEST = 0.25  # of a chi-square's variance: rare events all cost much the same, so they vary less than squares
MAD = 1.4826  # standard deviations of a normal distribution per median absolute deviation


def leverage(model: Model, mode: int, rows: np.ndarray | None = None) -> np.ndarray:
    """The diagonal of A (A'A)^+ A' for the mode's factor A, or the same form for other rows."""
    rows = model.loadings(mode) if rows is None else rows
    inverse = np.linalg.pinv(gram(model.factors[mode]), 1e-12, hermitian=True)
    return ((rows @ inverse) * rows).sum(axis=1)


def outliers(model: Model, X: Any, mode: int | str, transform: Transform) -> pd.DataFrame:
    mode = model.axes.number(mode)
    return scored(model, mode, placed(model, X, mode, transform))


def scored(model: Model, mode: int, slices: Placed) -> pd.DataFrame:
    found, place = slices.found, slices.place
    seen = found.known > 0
    columns = {
        "score": _scores(model, mode, slices),
        "residual": np.sqrt(found.deviance),
        "leverage": leverage(model, mode, slices.model.factors[place]),
    }
    labels = slices.model.axes.row_labels(place)
    index = pd.Index(labels.astype(object) if labels.dtype == TEXT else labels, name=model.axes.name(mode))
    return pd.DataFrame({name: np.where(seen, column, np.nan) for name, column in columns.items()}, index)


def _scores(model: Model, mode: int, slices: Placed) -> np.ndarray:
    found = slices.found
    freedom = np.maximum(found.events if found.counts else found.known - model.rank, 1)
    cells = np.maximum(found.known, 1) if found.counts else freedom
    usable = (found.known > 0) & (found.deviance > 0)
    per_cell = _expected(model, mode, slices, found.deviance / cells, usable)
    rounding = (
        np.finfo(model.weights.dtype).eps * first_error(model) ** 2 / _cells(model)
    )  # an exact fit has no outliers
    chance = 2 / (9 * freedom)
    if found.counts:
        chance *= (2 * found.events / cells).clip(CALMEST, 1)
    excess = np.cbrt(found.deviance / (cells * np.maximum(per_cell, max(rounding, TINY)))) - (1 - chance)
    scores = excess / np.sqrt(_variances(excess, chance, usable))
    if found.counts and (shortfall := _shortfall(model, mode, slices)).any():
        return np.where(shortfall > 0, np.maximum(scores, 0) + shortfall, scores)
    return scores


def _shortfall(model: Model, mode: int, slices: Placed) -> np.ndarray:
    """Events that never came leave no misfit, since a smaller row explains them. So a lack counts for itself."""
    usual = np.sqrt(np.delete(mean_squares(model, mode), model.unknown_rows(mode)))
    sizes, middle = np.sqrt(mean_squares(slices.model, slices.place)), np.median(usual)
    if len(usual) < ENOUGH or not middle:
        return np.zeros(len(sizes))
    deviation = max(MAD * np.median(abs(usual - middle)), USUAL_SPREAD * middle)
    return ((middle - sizes) / deviation - RARE).clip(min=0)


def _cells(model: Model) -> float:
    return model.info.known or math.prod(map(float, model.axes.kept))


def _expected(model: Model, mode: int, slices: Placed, observed: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """A cell's deviance in each slice. New slices are held to the fit's own, so that bad ones excuse no others."""
    found, own = slices.found, own_deviance(model) / _cells(model)
    is_new = not slices.fitted and math.isfinite(own)
    if model.info.loss in COUNTS:
        by_chance = chance_deviances(slices.model, slices.place, slices.model.factors[slices.place])
        if is_new:
            return own * by_chance / (chance_deviances(model, mode, model.factors[mode]).mean() or 1)
        return _trend(observed, by_chance, usable, (1, 1))
    sizes, means = mean_squares(slices.model, slices.place), found.total / np.maximum(found.known, 1)
    if not found.counts:
        return np.full(len(sizes), own) if is_new else _trend(observed, sizes, usable, MEASURED)
    modelled = (sizes > 0) & (means > 0)
    if not (is_new and modelled.any()):
        return _trend(observed, means, usable, COUNTED)
    # The model does not keep its slices' totals, so they are taken to follow its values as these slices' do.
    typical = np.sqrt(mean_squares(model, mode)).mean() * np.median(means[modelled] / np.sqrt(sizes[modelled]))
    return own * (means / typical + FLOOR)


def _variances(excess: np.ndarray, chance: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Chance, and what the slices show beyond it. That is measured on the half in which chance matters least."""
    if usable.sum() < ENOUGH:
        return chance + USUAL_SPREAD**2
    sure = usable & (chance <= np.median(chance[usable]))
    observed = (MAD * np.median(abs(excess[sure] - np.median(excess[sure])))) ** 2
    return chance + max(observed - np.median(chance[sure]), 0)


def _trend(misfits: np.ndarray, sizes: np.ndarray, usable: np.ndarray, powers: tuple[float, float]) -> np.ndarray:
    """A power of the size, through the medians of the smallest and largest thirds, which outliers do not move."""
    if not usable.any():
        return np.zeros(len(sizes))
    logs = np.log(sizes + FLOOR * np.median(sizes[usable]) + TINY)
    x, y, power = logs[usable], np.log(misfits[usable]), powers[0]
    if len(x) >= ENOUGH:
        small, _, large = np.array_split(np.argsort(x), 3)
        if (run := np.median(x[large]) - np.median(x[small])) > 0:
            power = float(np.clip((np.median(y[large]) - np.median(y[small])) / run, *powers))
    return np.exp(np.median(y - power * x) + power * logs)
