"""Every threshold of a fit under another loss or with cell weights, and its evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..engines.cellwise.seam import FLOAT32, FLOAT64, CellProblem, Census
from ..objectives.criterion import Criterion
from .request import Request

TOL = 1e-6  # as for least squares
#: Sweeps also end when one gains less than this log-likelihood for each factor entry, since fitting mere noise
#: gains 0.5 for each. That is turned into a tolerance by a deviance of about 10 a nonzero, and bounded.
GAIN_PER_ENTRY, DEVIANCE_PER_NONZERO, LOOSEST_TOL = 1e-4, 10, 1e-4

#: Pseudocounts for each factor entry. From 1e-4 to 1e-2, hits@10 moved by under 0.01 on ICEWS14 and fb15k237, and
#: 0.1 was worse on both. This one costs flights 10 of its log-likelihood of 469,700.
WEAK_PRIOR = 1e-3
NO_PRIOR = 1e-12  # just keeps entries above zero

#: Dense counts with no more than this share of nonzeros, or any dense data with no more known cells, are listed.
LISTED_SHARE = 0.2
LISTED_FROM = 1 << 18  # cells: a smaller fit is over before Numba would have loaded
#: A sparse tensor is made dense for a loss whose zeros must be visited, if it has at most this many cells.
DENSE_CELLS = 1 << 27

#: Above this rank, a row's whole Hessian costs more than the steps that it saves.
MOST_BLOCK_RANK = 32

MODERATE = 1e6  # float32 serves values whose typical size is within this factor of 1
FLOAT32_CELLS = 2.0**64  # with more, the rate of a rare cell may be too small for float32
FLOAT32_TOL = 1e-7  # a finer tolerance is lost in float32's rounding

#: A threshold or a dispersion is estimated anew after every few steps, until it moves by less than this share.
ESTIMATES, STEPS_PER_ESTIMATE, SETTLED_WITHIN = 12, 4, 0.05

#: The prior's strength is chosen on held-out cells if the known cells number fewer than this for each factor
#: entry, or in some slice fewer than this for each component. On planted ratings at rank 10, where the mean has a test
#: error of 1.05, that gives 0.89 under the Poisson, negative binomial, Huber and weighted squared losses.
CELLS_PER_UNKNOWN, CELLS_PER_COMPONENT = 20, 3
PRIOR_LEVELS = (100, 30, 10, 3, 1, 0.3, 0.1, 0.01, 1e-3, 1e-5)  # in cells for each entry
STEPS_PER_LEVEL, LEVEL_TOL = 40, 1e-4  # each level goes on from the last, and only has to be ranked
EVERY_LEVEL_BELOW = 20_000  # known cells: few enough to try all levels, and to be misled by the first ones
JITTERED_FROM = 0.01  # a weaker prior no longer makes components alike
CLEARLY_WORSE = 0.02  # in held-out deviance. Strong priors all leave nearly a constant, and differ by less

#: Of twelve plain starts on flights at rank 8, none reached a log-likelihood of 469,000, and the worst had 438,400.
#: Four rounds of widening and merging got half of them there, and this many seconds of mixed moves all of 60.
SEARCH_SECONDS = 0.3
#: Where the sample or L-BFGS is used, the first wide fit has most of the gain, and the rest is soon not worth its time.
SAMPLED_SECONDS, DESCENT_SECONDS = 0.05, 0.12
LEAST_SEARCHED = 50  # iterations that ``max_iter`` must allow, for a search to be worth its own
#: Steps of a trial, of a wide model from a random start, and of one from a good start.
TRIAL_STEPS, FRESH_STEPS, WIDE_STEPS, TRIAL_TOL = 12, 14, 8, 2e-5
PATIENCE, MOST_ATTEMPTS = 5, 8  # an attempt ends after a round of the five moves without a gain
AGREEMENT = 1e-4  # scores within this share are of one optimum
NEARLY_EXACT = 1e-3  # a score that leaves no better optimum to be found

#: A search runs on a sample of this many nonzeros, or this many for each row, if that is a small part of them.
#: On a skewed tensor of 8.7 million, one wide fit of the sample beat a plain start on the whole by 6% in likelihood.
SAMPLE, SAMPLE_PER_ROW, LEAST_THINNING = 1 << 17, 4, 8
FULL_SPREAD = 0.9  # see ``spread_of_start``
SAMPLE_PRIOR = 0.02  # of a sampled count: stronger than the whole's, since the sample misses much


def tolerance(request: Request, criterion: Criterion, multiplicative: bool) -> float:
    if request.tol is not None:
        return request.tol
    entries = request.rank * sum(criterion.problem.shape[mode] for mode in criterion.free)
    idle = GAIN_PER_ENTRY * entries / (DEVIANCE_PER_NONZERO * criterion.census.nonzeros)
    return min(max(idle, TOL), LOOSEST_TOL) if multiplicative else TOL


def precision(request: Request, census: Census, shape: Sequence[int]) -> np.dtype:
    size = math.sqrt(census.norm2 / max(census.nonzeros, 1))
    weight = census.weight / census.known
    moderate = all(1 / MODERATE < amount < MODERATE for amount in (size, weight))
    fine = 0 < (request.tol or 0) < FLOAT32_TOL
    return FLOAT32 if moderate and not fine and math.prod(shape) < FLOAT32_CELLS else FLOAT64


def spread_of_start(criterion: Criterion) -> float:
    """How far, as a share of their mean, a start's non-negative entries differ.

    From nearly equal components, sweeps first act as power iterations, and find what is strongest. With 0.2 for
    0.9, the log-likelihood rose by 0.4% on ICEWS14 and 0.7% on fb15k237. L-BFGS would take the plateau for an optimum.
    """
    return 0.2 if criterion.loss.pull and criterion.problem.zeros else FULL_SPREAD


def pseudocount(request: Request, census: Census, per_cell: float) -> float:
    """``per_cell`` is the best constant's excess loss for each nonzero, which is small if the data's units are."""
    return (NO_PRIOR if request.objective.prior is False else WEAK_PRIOR) * min(per_cell, 1)


def is_thin(request: Request, census: Census) -> bool:
    if census.counts is None or request.objective.prior is False or request.objective.penalised:
        return False
    counts = np.concatenate([census.counts[mode] for mode in request.objective.free])
    counts = counts[counts > 0]
    few = np.count_nonzero(counts < CELLS_PER_COMPONENT * request.rank)
    return bool(few or census.known < CELLS_PER_UNKNOWN * request.rank * len(counts))


def may_search(request: Request) -> bool:
    return not request.has_start and request.tol != 0 and request.max_iter >= LEAST_SEARCHED and request.rank > 1


def sample_size(shape: Sequence[int], nonzeros: int) -> int:
    """The nonzeros of the sample on which to search, or 0 to search on them all."""
    count = max(SAMPLE, SAMPLE_PER_ROW * sum(shape))
    return count if LEAST_THINNING * count <= nonzeros else 0


def sweeps_searched(problem: CellProblem, rank: int, sampled: bool) -> float:
    """However few, a search fits one wide model and narrows it. Seconds are reckoned, so that fits repeat."""
    order = len(problem.shape)
    seconds = 3e-5 * order + 1e-9 * math.ceil(rank / 16) * (1.3 * order * problem.entries + 20 * sum(problem.shape))
    return (SAMPLED_SECONDS if sampled else SEARCH_SECONDS) / seconds


def descents_searched(problem: CellProblem, listed: bool, rank: int) -> float:
    """The same for L-BFGS, which does without a search if there is no time for a few trials."""
    order = len(problem.shape)
    cell = 1e-8 + 1e-9 * order * rank if listed else 2e-9 + 5e-11 * rank
    steps = DESCENT_SECONDS / (1e-4 * order + cell * problem.entries + 3e-8 * sum(problem.shape) * rank**2)
    return steps if steps >= 4 * TRIAL_STEPS else 0
