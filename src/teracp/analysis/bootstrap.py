"""Bootstrap intervals: refit resampled data from the model, and see how far the loadings move."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import checks
from ..core.algebra import Factors, column_norms, evaluate, reconstruct
from ..core.axes import Axes
from ..core.labelled import labelled
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..machine import memory
from .chance import COUNTS, distribution
from .deviance import loss_of
from .match import congruences, paired
from .slices import on_model_rows, take

STABLE = 0.9  # below this mean congruence a component changes its identity between refits
RESAMPLE = "give `mode`, whose slices are then resampled"

Resamples = Iterator[tuple[Any, Factors]]  # data, and the factors to start from


@dataclass(frozen=True, repr=False)
class Intervals:
    """An interval for each loading and weight, on the model's scale. A resampled mode has NaN."""

    model: Model
    level: float
    repeats: int
    lower: Factors
    upper: Factors
    weights: np.ndarray  #: (rank, 2): each weight's lower and upper end
    stability: np.ndarray  #: by component: its mean score against the refits, as ``match`` gives it

    def to_frame(self) -> Any:
        """A row for each loading: mode, label, component, loading, lower, upper."""
        from .frames import interval_frame

        return interval_frame(self.model, self.lower, self.upper)

    def plot(self, figure: Any = None, **style: Any) -> Any:
        """The model's plot, with bands around lines and whiskers on bars and points."""
        from .plots import plot_components

        return plot_components(self.model, style.pop("components", None), figure, (self.lower, self.upper), **style)

    def __repr__(self) -> str:
        lines = [f"{100 * self.level:g}% intervals from {self.repeats} refits"]
        for component, (low, high) in enumerate(self.weights):
            stability = self.stability[component]
            lines.append(
                f"  component {component}: weight {self.model.weights[component]:.5g} ({low:.5g} to {high:.5g}), "
                f"stability {stability:.4f}" + ("" if stability >= STABLE else ", too low to trust its intervals")
            )
        return "\n".join(lines)


def bootstrap(
    model: Model,
    X: Any,
    mode: int | None,
    repeats: int,
    level: float,
    seed: int,
    refit: Callable[[Any, Factors], Model],
) -> Intervals:
    """``refit(data, factors)`` fits from the model's weights and those factors."""
    repeats, level = checks.whole(repeats, "repeats", 2), checks.amount(level, "level")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level:g}")
    if (repeats + 1) * (1 - level) < 2 - 1e-9:  # the interval would end beyond the most extreme refit
        raise ValueError(f"a level of {level:g} needs at least {round(2 / (1 - level))} repeats")
    rng = np.random.default_rng(checks.whole(seed, "seed", 0))
    memory.require(8 * repeats * model.rank * sum(model.axes.kept), memory.budget(None), "the refits' loadings")
    data, axes = on_model_rows(model, X)
    resamples = _new_noise(model, data, axes, rng) if mode is None else _new_slices(model, data, axes, mode, rng)
    weights, scores = np.empty((2, repeats, model.rank))
    loadings = {m: np.empty((repeats, *factor.shape)) for m, factor in enumerate(model.factors) if m != mode}
    for repeat in range(repeats):
        weights[repeat], factors, scores[repeat] = _like(model, refit(*next(resamples)), mode)
        for m, factor in factors.items():
            loadings[m][repeat] = factor
    ends = [
        _ends(loadings[m], level) if m != mode else np.full((2, *f.shape), np.nan) for m, f in enumerate(model.factors)
    ]
    lower, upper = [end[0] for end in ends], [end[1] for end in ends]
    return Intervals(model, level, repeats, lower, upper, _ends(weights, level).T, scores.mean(axis=0))


def _ends(draws: np.ndarray, level: float) -> np.ndarray:
    """A row that some resample left without a known cell is judged by the others."""
    shares, gaps = [(1 - level) / 2, (1 + level) / 2], np.isnan(draws)
    ends = np.quantile(draws, shares, axis=0, method="weibull")  # the rule whose coverage holds for few draws
    partly = gaps.any(axis=0) & ~gaps.all(axis=0)
    if partly.any():
        ends[:, partly] = np.nanquantile(draws[:, partly], shares, axis=0, method="weibull")
    return ends


def _like(model: Model, other: Model, skip: int | None) -> tuple[np.ndarray, dict[int, np.ndarray], np.ndarray]:
    """The other's weights and loadings in the model's order, signs and scale, and each component's score."""
    cosines = congruences(tuple(model), tuple(other), skip)
    found = paired(list(cosines.values()))
    partners = found.pairs[:, 1]
    weights, factors = other.weights[partners].astype(np.float64), {}
    for mode, factor in enumerate(other.factors):
        own = column_norms(model.factors[mode])
        growth = column_norms(factor)[partners] / np.where(own > 0, own, 1)
        weights *= growth
        if mode != skip:
            signs = np.where(cosines[mode][*found.pairs.T] < 0, -1, 1)
            factors[mode] = other.loadings(mode)[:, partners] * signs / np.where(growth > 0, growth, 1)
    return weights, factors, found.scores


def _new_slices(model: Model, data: Any, axes: Axes, mode: int, rng: np.random.Generator) -> Resamples:
    """Slices drawn with replacement, which keeps whatever ties the errors within one."""
    length = axes.shape[mode]
    while True:
        rows = np.sort(rng.integers(length, size=length))
        yield take(data, axes, mode, rows), [f[rows] if m == mode else f for m, f in enumerate(model.factors)]


def _new_noise(model: Model, data: Any, axes: Axes, rng: np.random.Generator) -> Resamples:
    sparse = isinstance(data, SparseTensor)
    if sparse and data.absent == "zero":
        raise ValueError(f"new noise would fill every cell of sparse data: {RESAMPLE}")
    weights = model.weights.astype(np.float64)
    if sparse:
        values, expected = data.values, model.expected_at(evaluate(model.factors, data.coords, weights), data.coords)
    else:
        known = ~np.isnan(data)
        entries = reconstruct([model.factors[0] * weights, *model.factors[1:]])
        values, expected = data[known], model.expected_at(entries, (slice(None),) * data.ndim)[known]
    draw = _drawing(model, values, expected, rng)
    while True:
        if sparse:
            yield SparseTensor.from_sorted(data.coords, draw().astype(data.dtype), axes, "missing"), model.factors
        else:
            data[known] = draw()
            yield labelled(data, axes), model.factors


def _drawing(model: Model, values: np.ndarray, expected: np.ndarray, rng: np.random.Generator) -> Callable[[], Any]:
    """Counts come from their distribution. A residual keeps its cell and gets a random sign."""
    loss = loss_of(model)
    if loss.name in COUNTS:
        return functools.partial(distribution(model, expected).rvs, random_state=rng)
    if loss.name == "gamma":
        ratios = (values / expected) ** _shrinkage(model, len(values))
        return lambda: expected * rng.choice(ratios, len(ratios)) / ratios.mean()
    if loss.name not in ("squared", "huber"):
        raise ValueError(f"the noise of the {loss.name} loss is not known: {RESAMPLE}")
    residuals = (values - expected) * _shrinkage(model, len(values))
    return lambda: expected + np.where(rng.integers(2, size=len(values), dtype=bool), residuals, -residuals)


def _shrinkage(model: Model, known: int) -> float:
    """How much larger the noise is than the residuals, from which the fit has taken a share."""
    lengths = [length for mode, length in enumerate(model.axes.kept) if mode not in model.info.fixed]
    parameters = model.rank * (sum(lengths) - len(lengths) + 1)
    if model.preprocessing:
        parameters += sum(int(np.isfinite(means).sum()) for means in model.preprocessing.means.values())
    if 2 * parameters > known:
        raise ValueError(
            f"{parameters:,} parameters for {known:,} known cells leave residuals that say little of the noise: "
            f"{RESAMPLE}"
        )
    return (known / (known - parameters)) ** 0.5
