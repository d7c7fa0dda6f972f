"""Each constraint's update against a plain solver of the same small problem."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression, minimize

from teracp.objectives.constraints import interior
from teracp.objectives.constraints.banded import bands_of, smoothed
from teracp.objectives.constraints.l1 import L1
from teracp.objectives.constraints.nonneg import NonNegative
from teracp.objectives.constraints.orthogonal import Orthogonal
from teracp.objectives.constraints.simplex import Simplex
from teracp.objectives.constraints.smooth import Smooth
from teracp.objectives.constraints.unimodal import Unimodal
from teracp.objectives.objective import Objective

seeds = st.integers(0, 999)


def equations(seed, count, rank, per_row):
    rng = np.random.default_rng(seed)
    designs = rng.standard_normal((count if per_row else 1, 8, rank))
    grams = designs.mT @ designs
    return grams if per_row else grams[0], 5 * rng.standard_normal((count, rank)) + 2, rng.random((count, rank))


def quadratic(gram, rhs, rows):
    return np.sum((rows[:, None] @ gram)[:, 0] * rows - 2 * rhs * rows)


def value(constraints, gram, rhs, rows):
    return quadratic(gram, rhs, rows) + sum(one.costs(rows).sum() for one in constraints if one.on_components)


def settled(constraints, gram, rhs, rows, relax=1.3):
    """No update after the first, which enters the set, may raise the objective."""
    rule = Objective(1, {0: tuple(constraints)}).rule(0, rhs.dtype, np.ones(rhs.shape[1]))
    rows = rule.solver(gram, 1.0)(rhs, rows)
    for _ in range(60):
        before, rows = value(constraints, gram, rhs, rows), rule.solver(gram, relax)(rhs, rows)
        assert value(constraints, gram, rhs, rows) <= before + 1e-9
    return rows


def plain_minimum(smooth, slope, floor, gram, rhs, conditions=()):
    """Over the positive and negative parts, in which the objective is smooth."""

    def rows(parts):
        return np.subtract(*parts.reshape(2, *rhs.shape))

    return minimize(
        lambda parts: value(smooth, gram, rhs, rows(parts)) + slope * parts.sum(),
        np.zeros(2 * rhs.size),
        method="SLSQP",
        bounds=[(0, None)] * rhs.size + [(0, 0 if floor else None)] * rhs.size,
        constraints=[{"type": kind, "fun": lambda parts, test=test: test(rows(parts))} for kind, test in conditions],
        options={"ftol": 1e-12, "maxiter": 500},
    ).fun


def uneven(strength, count, seed):
    return Smooth(strength).along(np.random.default_rng(seed).uniform(0.5, 2, count).cumsum(), count)


@settings(max_examples=16)
@given(seeds, st.booleans(), st.booleans(), st.sampled_from([0, 4.0]), st.sampled_from([0, 3.0, 300.0]))
def test_convex_penalties_reach_the_minimum(seed, per_row, floor, slope, strength):
    gram, rhs, start = equations(seed, 7, 2, per_row)
    smooth = [uneven(strength, 7, seed)] * bool(strength)
    constraints = smooth + [L1(slope)] * bool(slope) + [NonNegative()] * floor
    rows = settled(constraints, gram, rhs, start)
    assert value(constraints, gram, rhs, rows) <= plain_minimum(smooth, slope, floor, gram, rhs) + 1e-6
    assert not floor or rows.min() >= 0


@settings(max_examples=10)
@given(seeds, st.booleans(), st.sampled_from([0, 3.0]))
def test_simplex_reaches_the_minimum(seed, per_row, strength):
    gram, rhs, start = equations(seed, 5, 3, per_row)
    smooth = [uneven(strength, 5, seed)] * bool(strength)
    rows = settled([Simplex(), *smooth], gram, rhs, start)
    least = plain_minimum(smooth, 0, True, gram, rhs, [("eq", lambda rows: rows.sum(axis=1) - 1)])
    assert value(smooth, gram, rhs, rows) <= least + 1e-6
    assert rows.min() >= 0 and rows.sum(axis=1) == pytest.approx(1, abs=1e-13)


@given(seeds, st.integers(1, 30), st.booleans())
def test_one_peak_is_the_best_of_all_splits(seed, count, floor):
    gram, rhs, start = equations(seed, count, 1, True)
    weights, targets = gram[:, 0, 0], rhs[:, 0] / gram[:, 0, 0]

    def fitted(split):
        sides = (slice(split), True), (slice(split, None), False)
        parts = [
            isotonic_regression(targets[s], weights=weights[s], increasing=up).x for s, up in sides if targets[s].size
        ]
        return np.concatenate(parts).clip(min=0 if floor else None)[:, None]

    rows = settled([Unimodal()] + [NonNegative()] * floor, gram, rhs, start)
    assert quadratic(gram, rhs, rows) == pytest.approx(min(quadratic(gram, rhs, fitted(s)) for s in range(count)))


@settings(max_examples=16)
@given(seeds, st.booleans(), st.sampled_from([0, 4.0]), st.sampled_from([0, 3.0, 300.0]))
def test_one_peak_under_penalties_is_the_best_with_that_peak(seed, floor, slope, strength):
    gram, rhs, start = equations(seed, 9, 1, True)
    smooth = [uneven(strength, 9, seed)] * bool(strength)
    constraints = [Unimodal(), *smooth] + [L1(slope)] * bool(slope) + [NonNegative()] * floor
    rows = settled(constraints, gram, rhs, start)
    signs = np.where(np.arange(8) < rows.argmax(), 1, -1)
    least = plain_minimum(smooth, slope, floor, gram, rhs, [("ineq", lambda rows: signs * np.diff(rows[:, 0]))])
    assert value(constraints, gram, rhs, rows) <= least + 1e-6 and (signs * np.diff(rows[:, 0]) >= 0).all()


@given(seeds, st.booleans())
def test_orthogonal_columns_end_where_no_turn_helps(seed, per_row):
    gram, rhs, start = equations(seed, 6, 3, per_row)
    rows = settled([Orthogonal()], gram, rhs, start)
    assert np.abs(np.triu(rows.T @ rows, 1)).max() < 1e-12
    slope = (rows[:, None] @ gram)[:, 0] - rhs
    assert np.abs(slope @ rows.T - rows @ slope.T).max() < 1e-2 * np.abs(rhs @ rows.T).max()


@given(seeds, st.booleans())
def test_disjoint_columns_are_the_best_assignment(seed, per_row):
    gram, rhs, start = equations(seed, 4, 3, per_row)
    gains = rhs.clip(min=0) ** 2 / np.einsum("...rr->...r", gram)
    choices = [choice for choice in itertools.product(range(3), repeat=4) if len(set(choice)) == 3]
    rows = settled([Orthogonal(), NonNegative()], gram, rhs, start)
    assert -quadratic(gram, rhs, rows) == pytest.approx(max(gains[range(4), choice].sum() for choice in choices))


@given(seeds, st.integers(3, 20))
def test_the_smoother_and_its_trace(seed, count):
    rng, out = np.random.default_rng(seed), np.empty(count)
    stencils, weights, y = rng.standard_normal((count - 2, 3)), rng.random(count) + 0.1, rng.random(count)
    D = np.array([np.pad(stencil, (i, count - 3 - i)) for i, stencil in enumerate(stencils)])
    smoother = np.linalg.solve(np.diag(weights) + 2 * D.T @ D, np.diag(weights))
    assert smoothed(y, weights, 2.0, bands_of(stencils, count), out) == pytest.approx(np.trace(smoother))
    np.testing.assert_allclose(out, smoother @ y, atol=1e-9)


@settings(max_examples=8)
@given(seeds, st.sampled_from([0.1, 1e4]), st.booleans())
def test_a_long_smooth_mode_is_solved_in_one_update(seed, strength, floor):
    count, rank = 520, 3
    gram, rhs, start = equations(seed, count, rank, per_row=False)
    rhs, others = (rhs + 100) @ gram, np.array([0.5, 1, 2])  # so that the floor is not reached
    smooth = uneven(strength, count, seed)
    rule = Objective(1, {0: (smooth, *[NonNegative()] * floor)}).rule(0, rhs.dtype, others)
    rows = rule.solver(gram, 1.0)(rhs, start)
    bends = sum(np.eye(count - 2, count, k) * smooth._stencils[:, k, None] for k in range(3))
    system = np.kron(np.eye(count), gram) + np.kron(bends.T @ bends, np.diag(strength * others**2))
    np.testing.assert_allclose(rows.ravel(), np.linalg.solve(system, rhs.ravel()), rtol=1e-3)


def test_a_long_smooth_mode_keeps_its_floor():
    gram, rhs, start = equations(0, 520, 3, per_row=False)
    assert settled([uneven(1.0, 520, 0), NonNegative()], gram, rhs, start).min() == 0


@settings(max_examples=8)
@given(seeds, st.booleans(), st.sampled_from([0.1, 100.0]))
def test_active_sets_and_the_interior_point_agree(seed, per_row, strength):
    gram, rhs, start = equations(seed, 30, 4, per_row)
    smooth = uneven(strength, 30, seed)
    quadratic = interior.StiffRows(gram, smooth._stencils, np.full(4, strength))
    with mock.patch.object(interior, "MOST_GUESSES", 0):
        inside = quadratic.minimiser(rhs, start)
    with mock.patch.object(interior, "MOST_STEPS", 0):
        active = quadratic.minimiser(rhs, 0.9 * inside + 0.1 * np.roll(inside, 1, axis=0))
    np.testing.assert_allclose(active, inside, atol=1e-5)
