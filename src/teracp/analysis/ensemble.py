"""Several fits of one rank, and how alike they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from ..core.model import Model
from ..solvers.driver import EXACT
from ..strategies import policy
from ..strategies.methods import ALS
from .deviance import loss_of
from .match import match
from .yardstick import error_of, is_least_squares

#: Too high a rank crawls for hundreds of iterations, and gains nothing that would change the answer.
SURVEY = {"max_iter": 100}
#: For the other starts. A rank that the data determines is done by then.
SHORT = {"tol": 1e-5, "max_iter": 30}
SHORT_SWEEPS = {"tol": 1e-5, "max_iter": 60}  # for a method that takes smaller, cheaper steps
MIXED = 0.1  # share of a factor's squares in negative entries, beyond which a positive start is far from it

Fit = Callable[..., Model]


class StartScore(NamedTuple):
    rank: int
    start: int  #: 0 is the model that was kept
    error: float
    similarity: float  #: to the model that was kept, as ``match`` scores it
    converged: bool


class Ensemble:
    """``models`` has the best first. ``fit`` takes ``cp``'s options, and the user's come before any of ours."""

    def __init__(self, fit: Fit, count: int, seed: int, options: dict[str, Any]) -> None:
        self._fit, self._options = fit, options | {"seed": seed}
        self._finished = "max_iter" in options
        self.models = [fit(**SURVEY | self._options)]
        first, rng = self.models[0], np.random.default_rng(seed)
        for other_seed in rng.integers(2**31, size=count - 1).tolist():
            single = {"starts": 1, "seed": other_seed, "init": _random_start(first, options, other_seed)}
            model = fit(**_short_effort(first, options) | _same_loss(first) | single)
            if _is_better(model, self.models[0]):
                self.models.insert(0, self._continued(model, SURVEY))
            else:
                self.models.append(model)

    def finish(self) -> bool:
        """Make the best at least as good as ``cp``'s own fit. False if that was done before."""
        if self._finished:
            return False
        self._finished = True
        best, default = self.models[0], self._fit(**self._options)
        if not _is_better(best, default):
            self.models[0] = default
        elif not converged(best):
            self.models[0] = self._continued(best, {})
        return True

    def _continued(self, model: Model, effort: dict[str, Any]) -> Model:
        further = self._fit(**effort | self._options | _same_loss(model) | {"init": model})
        return model if _is_better(model, further) else further

    @property
    def agreement(self) -> float:
        return sum(_agree(model, self.models[0]) for model in self.models) / len(self.models)


def _random_start(first: Model, options: dict[str, Any], seed: int) -> Any:
    """As ``init``. Only the fixed modes keep what the user gave."""
    info = first.info
    if info.fixed:
        return None, [factor if mode in info.fixed else None for mode, factor in enumerate(first.factors)]
    if options.get("method") is not None:  # it starts at random, or in a way of its own
        return None
    mixed = [np.square(factor.clip(max=0)).sum() > MIXED * first.rank for factor in first.factors]
    if not any(mixed) or info.prior or info.ridge or info.constraints:  # these ease in only a start of cp's own
        return "random"
    rng = np.random.default_rng(seed)
    return None, [rng.random(factor.shape) - 0.5 * centred for factor, centred in zip(first.factors, mixed)]


def _short_effort(first: Model, options: dict[str, Any]) -> dict[str, Any]:
    info = first.info
    if info.nnz is not None or info.prior or not is_least_squares(first):
        return SHORT_SWEEPS | options
    if info.known and info.passes is None and options.get("memory") is None and options.get("method") is None:
        # The default for gaps would solve a compressed copy first, which takes three times as long.
        return SHORT_SWEEPS | options | {"method": ALS()}
    return SHORT | options


def _same_loss(model: Model) -> dict[str, Any]:
    """With the settings that the fit estimated, or two objectives could not be compared."""
    return {"loss": loss_of(model)}


def _is_better(model: Model, other: Model) -> bool:
    lower = cast(float, model.info.objective) < cast(float, other.info.objective)
    return lower and error_of(model) < error_of(other) and not _agree(model, other)


def _agree(model: Model, best: Model) -> bool:
    rounding = policy.ROUNDING * EXACT[best.weights.itemsize]
    return abs(error_of(model) - error_of(best)) <= policy.AGREEMENT * error_of(best) + rounding


def converged(model: Model) -> bool:
    return model.info.stop_reason not in ("max_iter", "passes")


def start_scores(models: list[Model]) -> list[StartScore]:
    return [
        StartScore(model.rank, start, error_of(model), match(model, models[0]).score, converged(model))
        for start, model in enumerate(models)
    ]
