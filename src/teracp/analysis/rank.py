"""Choosing the rank."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import checks, prediction
from ..core.algebra import evaluate, gram, hadamard, inner
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.given import factors_on
from ..core.model import Model
from ..core.noise import add_noise, noise_key
from ..core.source import Box, Source, extent
from ..core.tensor import SparseTensor
from ..engines.gpu.card import home
from ..machine import memory
from .consistency import core_consistency
from .projection import dense_residuals

HELD_OUT = 0.1
HELD_OUT_SCORE = 1.2816  # that share of a standard normal lies above this
CONSISTENT = 50
ELBOW = 5  # times what any later component gains
EXACT = 1e-6


class RankScore(NamedTuple):
    rank: int
    error: float
    held_out: float  #: the relative error, on a tenth of the cells, of a fit to the others
    agreement: float  #: the share of the starts that reached the best error
    consistency: float  #: core consistency, at most 100


@dataclass(repr=False)
class RankSelection:
    """``best`` is the recommended rank, or None, and ``reason`` says why. ``models`` is by rank."""

    scores: list[RankScore]
    models: dict[int, Model]
    best: int | None
    reason: str

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.scores).set_index("rank")

    def plot(self, figure: Any = None) -> Any:
        """Errors, agreement and core consistency against the rank, as a matplotlib figure."""
        from .rank_plot import plot_ranks

        return plot_ranks(self, figure)

    def __repr__(self) -> str:
        rows = (
            f"{s.rank:4} {s.error:11.5g} {s.held_out:11.5g} {s.agreement:10.0%} {s.consistency:17.3g}"
            for s in self.scores
        )
        verdict = "No clear answer" if self.best is None else f"Rank {self.best}"
        return "\n".join(
            ["rank       error    held out  agreement  core consistency", *rows, f"{verdict}: {self.reason}."]
        )


def compare_ranks(
    X: Any, ranks: Iterable[int], cp: Callable[..., Model], starts: int, seed: int, options: dict[str, Any]
) -> RankSelection:
    ranks = sorted({checks.whole(rank, "a rank", 1, checks.MAX_RANK) for rank in ranks})
    if not ranks:
        raise ValueError("ranks is empty")
    data, axes = as_tensor(X)
    split = _split_sparse if isinstance(data, SparseTensor) else _split_dense
    training, held_out, count = split(data, checks.whole(seed, "seed", 0), options.get("memory"))
    options.setdefault("max_iter", 100)
    options["device"] = options.get("device") or home(data)
    rough: dict[str, Any] = {"tol": 1e-4} | options
    scores, models = [], {}
    for rank in ranks:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # too high a rank is expected to stall
            model = models[rank] = cp(X, rank, starts=starts, seed=seed, **options)
            placed = rough if isinstance(data, SparseTensor) else _by_position(rough, axes, rank)
            trained = cp(training, rank, seed=seed, **placed)
        agreement = model.info.agreeing / model.info.starts
        scores.append(RankScore(rank, model.info.rel_error, held_out(trained), agreement, core_consistency(model, X)))
    return RankSelection(scores, models, *_recommend(scores, count))


def _by_position(options: dict[str, Any], axes: Axes, rank: int) -> dict[str, Any]:
    """The same options for a bare array, which has neither the names nor the labels of ``axes``."""
    options = dict(options)
    for name in ("nonneg", "fixed"):
        if isinstance(options.get(name), Iterable):
            options[name] = checks.mode_numbers(options[name], len(axes.shape), axes.names)
    if not isinstance(options.get("init"), str | None):
        weights, factors = factors_on(options["init"], axes, "init", rank)
        options["init"] = weights, [None if np.isnan(factor).any() else factor for factor in factors]
    return options


Split = tuple[Any, Callable[[Model], float], float]


class _WithoutHeldOut:
    """A dense source with a tenth of its cells missing."""

    def __init__(self, data: Any, seed: int) -> None:
        self._source = source = Source(data)
        self.shape, self.dtype, self.chunks, self.storage_order = (
            source.shape,
            source.dtype,
            source.chunks,
            source.modes,
        )
        self._key = noise_key(seed + 2**40)

    def held(self, box: Box) -> np.ndarray:
        scores = np.zeros(extent(box), np.float32)
        add_noise(scores.reshape(-1, scores.shape[-1]), box, self.shape, self._key, 1.0)
        return scores > HELD_OUT_SCORE

    def __getitem__(self, box: Box) -> np.ndarray:
        return np.where(self.held(box), np.nan, self._source.read(box))


def _split_dense(data: Any, seed: int, budget: Any) -> Split:
    training, source = _WithoutHeldOut(data, seed), Source(data)

    def error(model: Model) -> float:
        sums, unit = np.zeros(2), model.info.norm or 1.0
        for box, difference in dense_residuals(model, data):
            held = training.held(box)
            sums += (
                np.square(difference[held] / unit).sum(),
                np.nansum(np.square(source.read(box)[held] / np.float64(unit))),
            )
        return math.sqrt(sums[0] / sums[1]) if sums[1] else math.nan

    small = 4 * source.size * source.dtype.itemsize < memory.budget(budget)
    return Source(training).whole() if small else training, error, HELD_OUT * source.size


def _split_sparse(data: SparseTensor, seed: int, budget: Any) -> Split:
    held = np.random.default_rng([seed, 2**40]).random(data.nnz) < HELD_OUT
    coords, values = data.coords[held], data.values[held].astype(np.float64)
    # Zeros cannot be left out cheaply. Instead the held cells become zero and the rest are scaled up,
    # so that the training tensor is right on average.
    scale = 1 if data.absent == "missing" else 1 / (1 - HELD_OUT)
    training = SparseTensor(data.coords[~held], data.values[~held] * scale, data.shape, absent=data.absent)
    training.axes = data.axes

    def error(model: Model) -> float:
        rows, weights = prediction.rows(model, coords), model.weights.astype(np.float64)
        predicted = np.where((rows < 0).any(axis=1), 0, evaluate(model.factors, rows, weights))
        if not values.any():
            return math.nan
        if data.absent == "missing":
            return float(np.linalg.norm(values - predicted) / np.linalg.norm(values))
        size = weights @ hadamard([gram(factor) for factor in model.factors]) @ weights
        return math.sqrt(max(1 - 2 * inner(values, predicted) / inner(values, values) + size / data.norm() ** 2, 0))

    return training, error, len(values)


def _recommend(scores: Sequence[RankScore], held: float) -> tuple[int | None, str]:
    """The rank after which held-out cells are predicted no better, or else a consistent one at a sharp break."""
    for score in scores:
        if score.error < EXACT and not score.held_out > 0.5:
            return score.rank, "it fits exactly"
    errors = np.nan_to_num([score.held_out for score in scores], nan=math.inf)
    if errors.min() ** 2 > 1 - max(0.005, 9 / max(held, 1)):
        return None, "no rank predicts held-out cells better than zero does"
    best_before = np.minimum.accumulate([1.0, *errors[:-1]])
    gains = np.log(best_before / errors.clip(min=1e-300, max=1e300))
    last = max(place for place, gain in enumerate(gains) if gain > 0.01 or gain == gains.max())
    if last < len(scores) - 1 and (scores[last].consistency >= CONSISTENT or gains[last] > 0.1):
        return scores[last].rank, "higher ranks predict held-out cells no better"
    for place in reversed(range(len(scores) - 1)):
        elbow = gains[place] > max(ELBOW * gains[place + 1 :].max(), 0.01)
        # The first rank tried takes the data's mean, so its gain is no sign of a break.
        if elbow and place and scores[place].consistency >= CONSISTENT:
            return scores[place].rank, "its core is consistent, and higher ranks gain far less than it did"
    return None, "held-out error still falls at the highest ranks, with no sharp break: try more, or choose by use"
