"""The search policy and the rule for stopping, with nothing fitted."""

import math

import numpy as np
import pytest

import teracp
from teracp.core.seams import Coverage
from teracp.objectives.constraints.ridge import Ridge
from teracp.objectives.objective import Objective
from teracp.solvers.driver import Stopping
from teracp.strategies import policy
from teracp.strategies.request import Request


def request(rank=5, prior=None, constraints=None, **fields):
    return Request(rank, Objective(3, constraints or {}, prior=prior), **fields)


def evenly(shape, share):
    known = share * math.prod(shape)
    return Coverage([np.full(length, round(known / length)) for length in shape], 0.0)


def but_one_slice(shape, count):
    coverage = evenly(shape, 1)
    coverage.counts[0][0] = count
    return coverage


RATINGS = evenly((1000, 2000, 8), 0.005)


@pytest.mark.parametrize(
    ("coverage", "wanted"),
    [
        (None, False),
        (but_one_slice((10, 11, 8), 87), False),
        (but_one_slice((10, 11, 8), 0), False),
        (evenly((10, 11, 8), 0.7), False),
        (evenly((400, 400, 400), 0.4), False),
        (but_one_slice((400, 400, 400), 50_000), False),
        (but_one_slice((400, 400, 400), 20), True),
        (but_one_slice((150, 60, 40), 1000), True),
        (evenly((400, 400, 400), 0.1), True),
        (RATINGS, True),
    ],
)
def test_when_there_is_a_prior(coverage, wanted):
    assert policy.wants_prior(request(), coverage) == wanted
    assert policy.wants_prior(request(prior=True), coverage) and not policy.wants_prior(request(prior=False), coverage)
    assert not policy.wants_prior(request(constraints={0: (Ridge(1.0),)}), coverage)


def test_dear_sweeps_get_fewer_starts():
    assert [policy.direct_starts(request(), None, cost) for cost in (1e3, 3e7, 1e12)] == [3, 2, 1]
    assert [policy.core_starts(cost) for cost in (1e3, 1e12)] == [6, 2]
    assert policy.effort(request(), 3) == (3, math.inf, False)
    assert policy.effort(request(starts=7), 3) == (7, math.inf, True)


@pytest.mark.parametrize("fields", [{"init": "random"}, {"given": []}, {"tol": 0}])
def test_a_start_or_a_set_number_of_iterations_ends_the_search(fields):
    assert policy.direct_starts(request(**fields), None, 1) == 1
    assert policy.rescue(request(**fields), None, True, 1) is None and not policy.scouts(request(**fields), RATINGS)


def test_who_is_rescued():
    assert policy.rescue(request(), None, True, 1e9).tries == 3
    assert policy.rescue(request(), None, False, 1e9) is None
    assert policy.rescue(request(method=teracp.ALS()), None, True, 1e9) is None
    assert policy.scouts(request(prior=True), RATINGS) and not policy.scouts(request(50, prior=True), RATINGS)


@pytest.mark.parametrize("max_iter", [1, 2, 10, 1000])
def test_settling_leaves_half_of_the_iterations(max_iter):
    sweeps = policy.settling(request(prior=True, max_iter=max_iter), RATINGS, 0)
    assert len(sweeps) <= max_iter // 2 >= policy.easing_sweeps(request(max_iter=max_iter)) * len(policy.EASING)
    assert len(sweeps) < 2 or (list(sweeps[0].resting), sweeps[-1].resting, sweeps[-1].noise_share) == ([2], (), 1)


@pytest.mark.parametrize(
    ("scores", "reason"),
    [
        ([0.5, 0.4, 0.3, 0.2], ""),
        ([0.5 - 1e-8 * n for n in (0, 3, 5, 6)], "converged"),
        ([0.5 - 1e-8 * n for n in (0, 1, 3, 6)], ""),
        ([1e-3, 1e-15], "exact"),
        ([1e-12, 2e-12] * 7, "exact"),
        ([1e-4, 2e-4] * 7, "converged"),
        ([0.9**n for n in range(20)], "max_iter"),
    ],
)
def test_stopping(scores, reason):
    float64 = np.dtype(np.float64)
    assert Stopping(1e-6, 20, float64).verdict(scores[-1], scores, len(scores)) == reason
    assert Stopping(0, 21, float64).verdict(scores[-1], scores, len(scores)) == ""
