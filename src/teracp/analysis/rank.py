"""Choosing the rank: the fits, and their account."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..core import checks
from ..core.foreign import as_tensor
from ..core.model import Model
from ..engines.gpu.card import home
from .consistency import core_consistency
from .ensemble import agree, converged, fit_ensemble, start_scores
from .rank_trial import Trial
from .rank_verdict import RankScore, recommend
from .validation import CONSTANT, ZERO, Validation


@dataclass(repr=False)
class RankSelection:
    """``best`` is the recommended rank, or None, and ``reason`` says why.

    By rank, ``ensemble`` has every start's model with the best first, and ``models`` has that one.
    """

    scores: list[RankScore]
    models: dict[int, Model]
    best: int | None
    reason: str
    ensemble: dict[int, list[Model]]

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.scores).set_index("rank")

    def starts_frame(self) -> Any:
        """By rank and start: the error, the objective, the similarity to the best, and whether it converged."""
        import pandas as pd

        rows = [score for models in self.ensemble.values() for score in start_scores(models)]
        return pd.DataFrame(rows).set_index(["rank", "start"])

    def plot(self, figure: Any = None) -> Any:
        """Errors, the starts' similarity and core consistency against the rank, as a matplotlib figure."""
        from .rank_plot import plot_ranks

        return plot_ranks(self, figure)

    def __repr__(self) -> str:
        lines = ["rank       error    held out  agreement  core consistency     gain  splits"]
        for s in self.scores:
            row = f"{s.rank:4} {s.error:11.5g} {s.held_out:11.5g} {s.agreement:10.0%} {s.consistency:17.3g}"
            lines.append(f"{row} {s.gain:8.1f} {s.splits:7}{'' if s.converged else '  not converged'}")
        verdict = "No clear answer" if self.best is None else f"Rank {self.best}"
        return "\n".join([*lines, f"{verdict}: {self.reason}."])


def compare_ranks(
    X: Any, ranks: Iterable[int], cp: Callable[..., Model], starts: int, seed: int, options: dict[str, Any]
) -> RankSelection:
    ranks = sorted({checks.whole(rank, "a rank", 1, checks.MAX_RANK) for rank in ranks})
    if not ranks:
        raise ValueError("ranks is empty")
    starts, seed = checks.whole(starts, "starts"), checks.whole(seed, "seed", 0)
    data, axes = as_tensor(X)
    options = options | {"device": options.get("device") or home(data)}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # too high a rank is expected to stall
        ensemble = {rank: fit_ensemble(functools.partial(cp, X, rank), starts, seed, options) for rank in ranks}
        models = {rank: fits[0] for rank, fits in ensemble.items()}
        trial = Trial(data, axes, models, cp, seed, options)
        validation = Validation(ranks, trial.score, trial.least_gain)
    scores = []
    for rank, before in zip(ranks, [CONSTANT, *ranks]):
        model, whole = models[rank], validation.first_deviance(ZERO)
        scores.append(
            RankScore(
                rank=rank,
                error=model.info.rel_error,
                held_out=math.sqrt(validation.first_deviance(rank) / whole) if whole else math.nan,
                agreement=sum(agree(other, model) for other in ensemble[rank]) / starts,
                consistency=core_consistency(model, X),
                gain=validation.gain(rank, before).z,
                splits=validation.splits(rank),
                converged=converged(model),
            )
        )
    return RankSelection(scores, models, *recommend(scores, validation.leader(), trial.link_places), ensemble)
