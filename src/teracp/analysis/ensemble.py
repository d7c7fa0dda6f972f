"""Several fits of one rank, and how alike they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.model import Model
from ..solvers.driver import EXACT
from ..strategies import policy
from .match import match

#: For the starts after the first. A rank that the data determines is done long before, and the others crawl.
SHORT = {"tol": 1e-5, "max_iter": 30}


class StartScore(NamedTuple):
    rank: int
    start: int  #: 0 is the model that was kept
    error: float
    objective: float  #: what was minimised
    similarity: float  #: to the model that was kept, as ``match`` scores it
    converged: bool


def converged(model: Model) -> bool:
    return model.info.stop_reason not in ("max_iter", "passes")


def fit_ensemble(fit: Callable[..., Model], count: int, seed: int, options: dict[str, Any]) -> list[Model]:
    """The best comes first. It is the fit that ``options`` ask for, unless one from another seed did better."""
    models = [fit(seed=seed, **options)]
    single = SHORT | options | {"starts": 1, "init": _another_init(models[0], options)}
    for other_seed in np.random.default_rng(seed).integers(2**31, size=count - 1).tolist():
        model = fit(seed=other_seed, **single)
        if _is_better(model, models[0]):
            models.insert(0, _finished(fit, model, options))
        else:
            models.append(model)
    return models


def _is_better(model: Model, best: Model) -> bool:
    return _objective(model) < _objective(best) and not agree(model, best)


def _finished(fit: Callable[..., Model], model: Model, options: dict[str, Any]) -> Model:
    """A short start that has taken the lead, as far on as the first was taken."""
    return min(fit(seed=model.info.seed, **options | {"init": model}), model, key=_objective)


def _another_init(first: Model, options: dict[str, Any]) -> Any:
    """Only the fixed modes keep what the user gave."""
    if fixed := first.info.fixed:
        return None, [factor if mode in fixed else None for mode, factor in enumerate(first.factors)]
    return "random" if options.get("method") is None else None  # a named method has starts of its own


def _objective(model: Model) -> float:
    assert model.info.objective is not None
    return model.info.objective


def agree(model: Model, best: Model) -> bool:
    """Whether two fits ended at the same error."""
    ours, theirs = model.info.rel_error, best.info.rel_error
    return abs(ours - theirs) <= policy.AGREEMENT * theirs + policy.ROUNDING * EXACT[best.weights.itemsize]


def start_scores(models: list[Model]) -> list[StartScore]:
    return [
        StartScore(m.rank, start, m.info.rel_error, _objective(m), match(m, models[0]).score, converged(m))
        for start, m in enumerate(models)
    ]
