"""What chance alone does to counts, under the losses that say how they are distributed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.algebra import hadamard
from ..core.model import Model
from ..machine.threads import spans
from .deviance import loss_of, unit_deviance

COUNTS = ("poisson", "bernoulli", "negative_binomial")
RATES = np.geomspace(1e-12, 1e6, 145)  # a cell's mean deviance is worked out at these, and interpolated
QUANTILES = (np.arange(256) + 0.5) / 256
SAMPLED = 256, 1 << 14  # the fewest and the most cells that stand for a slice
WORK = 1 << 25  # cells that are sampled over all the slices, within those bounds
PIECE = 1 << 15  # of them at once, which stay in cache


def distribution(model: Model, expected: np.ndarray) -> Any:
    """SciPy's, for cells with these expected values."""
    from scipy import stats

    if model.info.loss == "negative_binomial":
        size = 1 / loss_of(model).settings["dispersion"]
        return stats.nbinom(size, size / (size + expected))
    return stats.poisson(expected) if model.info.loss == "poisson" else stats.bernoulli(expected)


def _mean_deviances(model: Model) -> np.ndarray:
    """At ``RATES``. The zero is taken apart, since at a low rate every quantile would be zero."""
    expected = model.expected(RATES)[:, None]
    counts = distribution(model, expected)
    events = counts.sf(0)
    values = np.where(events > 0, np.maximum(counts.isf(events * QUANTILES), 1), 1)
    of_events = unit_deviance(model, values, expected).mean(axis=1, keepdims=True)
    return ((1 - events) * unit_deviance(model, 0, expected) + events * of_events).ravel()


def _interpolated(table: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """As ``np.interp`` over ``RATES``, and 0 below them. A logarithm finds a rate's place sooner than its search."""
    inside = rates.clip(RATES[0], RATES[-1])
    places = (np.log(inside / RATES[0]) / math.log(RATES[1] / RATES[0])).astype(np.intp)
    slopes = np.diff(table) / np.diff(RATES)
    levels = table[:-1] - slopes * RATES[:-1]
    return (levels.take(places, mode="clip") + slopes.take(places, mode="clip") * inside) * (rates >= RATES[0])


def chance_deviances(model: Model, mode: int, rows: np.ndarray) -> np.ndarray:
    """The mean deviance of a cell, in slices that have these factor rows and follow the model.

    Every slice is sampled at the same cells, which are drawn from the components since most cells hold nearly nothing.
    """
    rng, table = np.random.default_rng(0), _mean_deviances(model)
    others = [factor.astype(np.float64) for m, factor in enumerate(model.factors) if m != mode]
    sums = [factor.sum(axis=0) for factor in others]
    live = np.flatnonzero(hadamard(sums) > 0)
    if not len(live):
        return np.zeros(len(rows))
    each = -(-int(np.clip(WORK // len(rows), *SAMPLED)) // len(live))
    picks = [
        np.concatenate([rng.choice(len(factor), each, p=factor[:, r] / total[r]) for r in live])
        for factor, total in zip(others, sums)
    ]
    products = hadamard([factor[chosen] for factor, chosen in zip(others, picks)])
    odds = (products[:, live] / hadamard(sums)[live]).sum(axis=1) * each  # how often each cell is expected to be drawn
    means = np.empty(len(rows))
    for part in spans(len(rows), max(PIECE // len(products), 1)):
        means[part] = _interpolated(table, (rows[part] * model.weights) @ products.T) @ (1 / odds)
    return means / math.prod(float(len(factor)) for factor in others)
