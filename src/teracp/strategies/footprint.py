"""The memory that solvers and starts hold beside their engines. The counts are measured peaks, rounded up."""

from __future__ import annotations

import dataclasses

from ..core.seams import Coverage
from . import policy
from .request import Request
from .starts import OVERSAMPLING

#: Copies of the factors that a run holds, with its start, an earlier best and the model.
ALS_COPIES, NEWTON_COPIES = 6, 14
PRIOR_COPIES = 4  # the variances, at work and in the model
RESTING_COPIES = 5  # of a run that waits while another is tried
LEADER_COPIES = 2  # of each start that has taken the lead and is yet to be finished


def with_prior_decided(request: Request, coverage: Coverage | None) -> Request:
    prior = policy.wants_prior(request, coverage)
    return request.but(objective=dataclasses.replace(request.objective, prior=prior))


def factor_bytes(shape: tuple[int, ...], rank: int) -> int:
    return 8 * rank * sum(shape)


def solver_bytes(shape: tuple[int, ...], request: Request, newton: bool, copies: int | None = None) -> int:
    """``copies`` of the factors, and matrices of rank x rank."""
    order, rank = len(shape), request.rank
    copies = (NEWTON_COPIES if newton else ALS_COPIES) if copies is None else copies
    squares = order * (order + 24) if newton else 2 * order + 10
    if request.objective.prior:
        copies, squares = copies + PRIOR_COPIES, squares + 8 * order + 12
    return copies * factor_bytes(shape, rank) + 8 * squares * rank**2


def leaders_bytes(shape: tuple[int, ...], request: Request) -> int:
    """For a race on a compressed copy. Of n starts in random order, about ln n take the lead."""
    later = (request.starts or 1) - 1
    return LEADER_COPIES * min(later, later.bit_length() + 1) * factor_bytes(shape, request.rank)


def hosvd_columns(request: Request) -> int:
    """Of the bases that its start iterates on: none, for any other start."""
    return request.rank + OVERSAMPLING if request.init == "hosvd" else 0
