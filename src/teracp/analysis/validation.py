"""Cross-validation that spends its fits where the answer is in doubt."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .folds import FOLDS, GROUPS

REFERENCE, CONSTANT = -1, 0  #: the baselines, which are scored as if they were the lowest ranks

SIGNIFICANT = 2.0  # standard errors. A spare component predicts worse on average, so chance seldom gets this far
SURE = 3.5  # standard errors, beyond which more splits would not change the answer
DOUBT = 0.5  # standard errors by which a gain may so far have been too low
TRIMMED = 4  # splits from which the best and the worst are left out: a fit may be poor, or explode on a held cell
LEAST_SPLITS = 2  # for the leading rank and its neighbours
MOST_WORK = 4  # times that of the first split, counted in components
HOPELESS = 1e100  # stands for a deviance that is not finite


class Gain(NamedTuple):
    """By which one rank predicts better than another, on the splits that both were fitted to."""

    share: float  #: of the other's deviance
    z: float  #: in its own standard errors
    splits: int


class Validation:
    """``score(split, ranks)`` fits those ranks without a split's cells, and gives their deviances on them by group.

    Its first rows are those of the baselines. A gain below ``least_gain``, as a share of the deviance, is none.
    """

    def __init__(self, ranks: Sequence[int], score: Callable[[int, list[int]], np.ndarray], least_gain: float) -> None:
        self._ranks, self._least_gain = [REFERENCE, CONSTANT, *ranks], least_gain
        self._sums: dict[int, dict[int, np.ndarray]] = {rank: {} for rank in self._ranks}
        wanted, budget = list(ranks), MOST_WORK * sum(ranks)
        for split in range(FOLDS):
            for rank, sums in zip([REFERENCE, CONSTANT, *wanted], score(split, wanted), strict=True):
                self._sums[rank][split] = np.nan_to_num(sums, nan=HOPELESS).clip(max=HOPELESS)
            budget -= sum(wanted)
            wanted = self._in_doubt()
            if not wanted or (budget <= 0 and split + 1 >= TRIMMED):
                break

    def splits(self, rank: int) -> int:
        return len(self._sums[rank])

    def error(self, rank: int) -> float:
        """On the split that every rank has: the root of its deviance over the reference's."""
        ours, reference = (float(self._sums[one][0].sum()) for one in (rank, REFERENCE))
        return math.sqrt(ours / reference) if reference else math.nan

    def _paired(self, rank: int, other: int) -> tuple[np.ndarray, np.ndarray]:
        """By split and group: what the rank gains, and the other's deviance."""
        shared = sorted(self._sums[rank].keys() & self._sums[other].keys())
        ours, theirs = (np.array([self._sums[one][split] for split in shared]) for one in (rank, other))
        return theirs - ours, theirs

    def gain(self, rank: int, other: int) -> Gain:
        """Its error is that of the cells or that of the splits, whichever is larger."""
        gains, theirs = self._paired(rank, other)
        splits = len(gains)
        if splits >= TRIMMED:
            middle = np.argsort(gains.sum(axis=1))[1:-1]
            gains, theirs = gains[middle], theirs[middle]
        error = gains.std() / math.sqrt(gains.size)
        if len(gains) > 1:
            error = max(error, gains.mean(axis=1).std(ddof=1) / math.sqrt(len(gains)))
        if not error or not theirs.any():
            return Gain(0.0, 0.0, splits)
        return Gain(float(gains.sum() / theirs.sum()), float(gains.mean() / error), splits)

    def beats(self, rank: int, other: int) -> bool:
        gain = self.gain(rank, other)
        return gain.z > SIGNIFICANT and gain.share > self._least_gain

    def leader(self) -> int:
        """The lowest rank, or baseline, that no higher rank beats."""
        ranks = self._ranks[1:]
        return next(low for low in ranks if not any(self.beats(high, low) for high in ranks if high > low))

    def _is_open(self, rank: int, other: int) -> bool:
        """Whether a gain is not yet sure, but more splits could show it."""
        gain = self.gain(rank, other)
        if gain.splits < TRIMMED and gain.z < SURE:
            gains, theirs = self._paired(rank, other)
            least = np.maximum(SIGNIFICANT * gains.std(axis=1) / math.sqrt(GROUPS), self._least_gain * theirs.mean())
            if (gains.mean(axis=1) > least).any():
                return True
        return gain.share > self._least_gain and SIGNIFICANT * math.sqrt(gain.splits / FOLDS) - DOUBT < gain.z < SURE

    def _in_doubt(self) -> list[int]:
        """The ranks to fit to the next split."""
        leader = self.leader()
        place = self._ranks.index(leader)
        below, above = self._ranks[place - 1], self._ranks[place + 1 :]
        rivals = {rank for rank in (below, *above[:1]) if self.gain(rank, leader).splits < LEAST_SPLITS}
        rivals |= {rank for rank in above if self._is_open(rank, leader)}
        if leader != CONSTANT and not self._is_sure(leader, below):
            rivals |= {below, *(rank for rank in above if self.beats(rank, below))}
        return sorted(rank for rank in {leader, *rivals} if rank > CONSTANT) if rivals else []

    def _is_sure(self, rank: int, other: int) -> bool:
        return self.gain(rank, other).z >= SURE
