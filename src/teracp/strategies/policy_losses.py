"""Every threshold of a fit under another loss or with cell weights, and its evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..engines.cellwise.seam import FLOAT32, FLOAT64, Census
from .request import Request

TOL = 1e-6
WEAK_PRIOR = 1e-3
NO_PRIOR = 1e-12

#: Dense counts with no more than this share of nonzeros, or any dense data with no more known cells, are listed.
LISTED_SHARE = 0.2
LISTED_FROM = 1 << 18  # cells: a smaller fit is over before Numba would have loaded
#: A sparse tensor is made dense for a loss whose zeros must be visited, if it has at most this many cells.
DENSE_CELLS = 1 << 27

#: Above this rank, a row's whole Hessian costs more than the steps that it saves.
MOST_BLOCK_RANK = 32

MODERATE = 1e6  # float32 serves values whose typical size is within this factor of 1
FLOAT32_CELLS = 2.0**64  # with more, the rate of a rare cell may be too small for float32
FLOAT32_TOL = 1e-7

ESTIMATES, STEPS_PER_ESTIMATE, SETTLED_WITHIN = 12, 4, 0.05

PRIOR_LEVELS = (100, 30, 10, 3, 1, 0.3, 0.1, 0.01, 1e-3, 1e-5)
STEPS_PER_LEVEL, LEVEL_TOL = 40, 1e-4
CELLS_PER_UNKNOWN, CELLS_PER_ROW = 20, 3

LEAST_SEARCHED = 50  # iterations that ``max_iter`` must allow, for a search to be worth its own
SEARCH_SECONDS = 0.25
MOST_RACERS, HEAT = 8, 10
TRIAL_STEPS = 20
PATIENCE = 24
AGREEMENT = 1e-4


def tolerance(request: Request) -> float:
    return TOL if request.tol is None else request.tol


def precision(request: Request, census: Census, shape: Sequence[int]) -> np.dtype:
    size = math.sqrt(census.norm2 / max(census.nonzeros, 1))
    weight = census.weight / census.known
    moderate = all(1 / MODERATE < amount < MODERATE for amount in (size, weight))
    fine = 0 < tolerance(request) < FLOAT32_TOL
    return FLOAT32 if moderate and not fine and math.prod(shape) < FLOAT32_CELLS else FLOAT64


def pseudocount(request: Request, census: Census, per_cell: float) -> float:
    """``per_cell`` is the best constant's excess loss for each nonzero, which is small if the data's units are."""
    return (NO_PRIOR if request.objective.prior is False else WEAK_PRIOR) * min(per_cell, 1)


def is_thin(request: Request, census: Census) -> bool:
    if census.counts is None or request.objective.prior is False or request.objective.penalised:
        return False
    counts = np.concatenate([census.counts[mode] for mode in request.objective.free])
    counts = counts[counts > 0]
    few = np.count_nonzero(counts < CELLS_PER_ROW * request.rank)
    return bool(few or census.known < CELLS_PER_UNKNOWN * request.rank * len(counts))


def step_seconds(entries: int, shape: Sequence[int], rank: int, kind: str) -> float:
    """About how long a step takes on two cores. It depends on no clock, so that fits repeat."""
    order, rows = len(shape), sum(shape)
    if kind == "multiplicative":
        return 4e-5 * order + 1e-9 * max(rank / 16, 1) * (order * entries + 30 * rows)
    cell = 2e-9 + 5e-11 * rank if kind == "dense" else 1e-8 + 1e-9 * order * rank
    return 1e-4 * order + cell * entries + 3e-8 * rows * rank**2


def search_steps(request: Request, seconds: float) -> int:
    """How many steps a start may spend on leaving poor optima."""
    if request.has_start or request.tol == 0 or request.max_iter < LEAST_SEARCHED or request.rank == 1:
        return 0
    return int(SEARCH_SECONDS / seconds)
