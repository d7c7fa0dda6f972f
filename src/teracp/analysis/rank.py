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
from ..machine.threads import Threads
from .consistency import core_consistency
from .ensemble import Ensemble, StartScore, converged, start_scores
from .rank_trial import Trial
from .rank_verdict import EXACT, RankScore, recommend
from .validation import CONSTANT, Validation
from .yardstick import error_of

FAR_CLOSER = 0.7  # of the leader's error on all the cells. Spare components seldom halve the squares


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

    @property
    def starts(self) -> list[StartScore]:
        return [score for models in self.ensemble.values() for score in start_scores(models)]

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.scores).set_index("rank")

    def starts_frame(self) -> Any:
        """By rank and start: the error, the similarity to the best, and whether it converged."""
        import pandas as pd

        return pd.DataFrame(self.starts).set_index(["rank", "start"])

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
        ensembles = {rank: Ensemble(functools.partial(cp, X, rank), starts, seed, options) for rank in ranks}
        trial = Trial(data, axes, {rank: ensembles[rank].models[0] for rank in ranks}, cp, seed, options)
        validation, drowned = _validate(trial, {rank: error_of(ensembles[rank].models[0]) for rank in ranks})
        lower = dict(zip(ranks, [CONSTANT, *ranks]))
        scores: dict[int, RankScore] = {}
        changed = ranks
        while changed:  # a fit that is finished may change the answer
            scores |= {rank: _score(X, ensembles[rank], validation, lower[rank]) for rank in changed}
            best, reason = recommend(list(scores.values()), validation.leader(), trial.link_places, drowned)
            changed = [rank for rank in _worth_finishing(scores, best, validation) if ensembles[rank].finish()]
    fits = {rank: ensemble.models for rank, ensemble in ensembles.items()}
    return RankSelection(list(scores.values()), {rank: fits[rank][0] for rank in ranks}, best, reason, fits)


def _validate(trial: Trial, errors: dict[int, float]) -> tuple[Validation, bool]:
    """With it, whether the noise of hiding cells as zeros may have drowned a weak component."""
    validation = Validation(list(errors), trial.score, trial.least_gain)
    leader = validation.leader()
    drowned = trial.hides_as_zeros and leader in errors and EXACT < min(errors.values()) < FAR_CLOSER * errors[leader]
    if drowned and trial.can_write_out():
        trial.write_out()
        return Validation(list(errors), trial.score, trial.least_gain), False
    return validation, drowned


def _worth_finishing(scores: dict[int, RankScore], best: int | None, validation: Validation) -> list[int]:
    """The answer, and the fits that stopped short where that shows.

    Those are worse than a lower rank's, or might have been exact too. Without an answer, the user may take any rank
    that predicts something.
    """
    highest = 0
    if best is None:
        highest = validation.leader()
    elif scores[best].error < EXACT:
        highest = best
    worth, least = [], math.inf
    for rank, score in scores.items():
        if rank == best or (not score.converged and (rank <= highest or score.error > max(least, EXACT))):
            worth.append(rank)
        least = min(least, score.error)
    return worth


def _score(X: Any, ensemble: Ensemble, validation: Validation, lower: int) -> RankScore:
    model = ensemble.models[0]
    with Threads(1):  # its many small products would leave BLAS's threads waiting on each other
        consistency = core_consistency(model, X) if model.info.link == "identity" else math.nan
    return RankScore(
        rank=model.rank,
        error=error_of(model),
        held_out=validation.error(model.rank),
        agreement=ensemble.agreement,
        consistency=consistency,
        gain=validation.gain(model.rank, lower).z,
        splits=validation.splits(model.rank),
        converged=converged(model),
    )
