"""From the evidence on each rank to a recommendation, or to the reason why there is none."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .link_ranking import higher_ranks_link_better
from .validation import CONSTANT

EXACT = 1e-6  # relative error
PREDICTIVE = 0.5  # held-out error above which an exact fit has only as many unknowns as there are cells
CONSISTENT = 50  # core consistency
BREAK = 5  # times what any higher rank gains, as the logarithm of held-out error
TRACE = 0.01  # of a rank's gain in deviance. Less is the trace that real data's departures from the model leave

BLIND = (
    "higher ranks still tell held-out nonzeros from zeros better, though the held-out error hardly shows it: "
    "try more, or choose by use"
)


class RankScore(NamedTuple):
    rank: int
    error: float
    held_out: float  #: the relative error, on an eighth of the cells, of a fit to the others
    agreement: float  #: the share of the starts that reached the best error
    consistency: float  #: core consistency, at most 100
    gain: float  #: in held-out deviance over the rank before, in standard errors
    splits: int  #: that the rank was fitted to
    converged: bool  #: the model that was kept


class Verdict(NamedTuple):
    best: int | None
    reason: str


def recommend(
    scores: Sequence[RankScore], leader: int, link_places: Mapping[int, np.ndarray], drowned: bool
) -> Verdict:
    """``leader`` is the lowest rank that no higher one beats on held-out cells."""
    for score in scores:
        if score.error < EXACT and not score.held_out > PREDICTIVE:
            return Verdict(score.rank, "it fits exactly")
    if drowned:
        return Verdict(None, "higher ranks fit far more closely, by components too weak to check on held-out nonzeros")
    verdict = _by_deviance(scores, leader)
    # Without an answer, the leader is the highest rank, or the mean, for which the lowest rank stands.
    if higher_ranks_link_better(link_places, verdict.best or max(leader, scores[0].rank)):
        return Verdict(None, BLIND)
    return verdict


def _by_deviance(scores: Sequence[RankScore], leader: int) -> Verdict:
    if leader == CONSTANT:
        return Verdict(None, "no rank predicts held-out cells better than a constant does")
    place = [score.rank for score in scores].index(leader)
    is_last = place == len(scores) - 1
    doubtful = is_last or scores[place].consistency < CONSISTENT
    if doubtful and (rank := _sharp_break(scores[: place + 1], traces_only=not is_last)):
        return Verdict(rank, "its core is consistent, and higher ranks gain far less than it did")
    if is_last:
        return Verdict(
            None, "held-out error still falls at the highest ranks, with no sharp break: try more, or choose by use"
        )
    reason = "higher ranks predict held-out cells no better, beyond chance"
    return Verdict(leader, reason if place or leader == 1 else f"{reason}, and no lower rank was tried")


def _sharp_break(scores: Sequence[RankScore], traces_only: bool) -> int | None:
    """The highest consistent rank that gains far more than any after it. The first takes the mean, so is no sign."""
    errors = np.minimum.accumulate(
        np.nan_to_num([score.held_out for score in scores], nan=math.inf).clip(1e-150, 1e150)
    )
    ratios, falls = -np.diff(np.log(errors)), -np.diff(errors**2)
    for place in reversed(range(len(ratios) - 1)):
        sharp = ratios[place] > BREAK * ratios[place + 1 :].max()
        if traces_only:
            sharp &= falls[place + 1 :].max() < TRACE * falls[place]
        if sharp and scores[place + 1].consistency >= CONSISTENT:
            return scores[place + 1].rank
    return None
