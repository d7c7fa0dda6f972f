"""Fits of several ranks to one fold, each with the least effort that serves.

A rank that is fitted poorly makes the next look better than it is. So each fit is compared with the fit to all the
cells, on cells that both have seen. None starts from that fit, which would keep the noise that it has learned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..core.algebra import Factors, column_norms
from ..core.model import Model
from .ensemble import Fit, converged
from .validation import SIGNIFICANT

#: Held-out error is level long before a fit has converged. The user's own options come before these.
COLD = {"starts": 1, "tol": 1e-4, "max_iter": 100}
WARM = {"starts": 1, "tol": 1e-5, "max_iter": 20}  # a new component gains little at first
THOROUGH = {"tol": 1e-5, "max_iter": 200}
SEED_WEIGHT = 0.05  # of a new component, over the least of the others
LAG = 0.5  # of what the next rank gains on seen cells, by which a fit may be behind


def fit_cold(fit: Fit, ranks: list[int], seed: int, options: dict[str, Any]) -> list[Model]:
    """For a fold that differs too much from the whole for the two fits to be compared."""
    return [fit(rank, seed=seed, **COLD | options) for rank in ranks]


def fit_checked(
    fit: Fit,
    ranks: list[int],
    seed: int,
    options: dict[str, Any],
    wholes: Mapping[int, Model],
    probe: Callable[[list[Model]], np.ndarray],
    chance: float,
) -> list[Model]:
    """``probe`` gives deviances by group on some of the fold's training cells. ``chance`` is a share of them."""
    order = list(wholes)
    neighbours = {rank: order[place + 1] if rank != order[-1] else order[place - 1] for place, rank in enumerate(order)}
    needed = sorted({*ranks, *(neighbours[rank] for rank in ranks)})
    marks = dict(zip(needed, probe([wholes[rank] for rank in needed])))
    models: list[Model] = []
    for rank in ranks:
        mark = marks[rank]
        allowed = max(LAG * abs(mark.mean() - marks[neighbours[rank]].mean()), chance * mark.mean())
        tried = []
        for model in _attempts(fit, rank, models[-1] if models else None, seed, options):
            lags = probe([model])[0] - mark
            tried.append((lags.mean(), model))
            if lags.mean() <= max(allowed, SIGNIFICANT * lags.std() / np.sqrt(len(lags))):
                break
        models.append(min(tried, key=lambda pair: pair[0])[1])
    return models


def _attempts(fit: Fit, rank: int, lower: Model | None, seed: int, options: dict[str, Any]) -> Iterator[Model]:
    """From the cheapest to the dearest."""
    if lower is not None and lower.weights.any() and not lower.info.prior:  # a prior would prune the new component
        yield (model := fit(rank, seed=seed, **WARM | options | {"init": _grown(lower, rank, seed)}))
        if not converged(model):
            yield fit(rank, seed=seed, **THOROUGH | options | {"init": model})
    if options.get("prior") and options.get("init") is None:  # a named start spares the search for a closer fit
        yield fit(rank, seed=seed, **COLD | options | {"init": "random"})
    yield fit(rank, seed=seed, **COLD | options)
    yield fit(rank, seed=seed + 2**20, **THOROUGH | options)


def _grown(model: Model, rank: int, seed: int) -> tuple[np.ndarray, Factors]:
    rng, factors = np.random.default_rng([seed, rank]), []
    for factor in model.factors:
        fresh = rng.random((len(factor), rank - model.rank)) - (0.5 if factor.min() < 0 else 0)
        factors.append(np.hstack([factor, fresh / column_norms(fresh)]))
    small = SEED_WEIGHT * model.weights[model.weights > 0].min()
    return np.append(model.weights, np.full(rank - model.rank, small)), factors
