"""Spare components on what a model leaves, and the narrowing that follows."""

import numpy as np
import pytest
import reference
from generated import separate_blocks
from hypothesis import given
from hypothesis import strategies as st

import teracp
from teracp.core.algebra import gram, reconstruct
from teracp.core.narrowing import narrowed, worth
from teracp.core.seams import collect
from teracp.engines.leftover import LeftoverProblem
from teracp.engines.sparse import plan
from teracp.engines.sparse.cells import RowFormat, rows_in_use
from teracp.engines.sparse.problem import FLOAT64, SparseProblem
from teracp.machine.threads import SERIAL

shapes = st.lists(st.integers(2, 6), min_size=2, max_size=4)


def grams(factors):
    return np.array([gram(factor) for factor in factors])


def narrow(factors, rank):
    mixture = narrowed(grams(factors), rank)
    return [factor @ matrix for factor, matrix in zip(factors, mixture.matrices)], mixture.distance2


@given(shapes, st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_the_leftover_gives_the_products_of_the_residual(shape, rank, spare, seed):
    rng, order = np.random.default_rng(seed), tuple(range(len(shape)))
    X = teracp.SparseTensor(rng.integers(shape, size=(40, len(shape))), rng.standard_normal(40), shape)
    cells, model = rows_in_use(X)[0], reference.random_factors(shape, rank, seed)
    planned = plan.plan(cells, RowFormat.of(rank, FLOAT64), "auto", order, 1 << 30, SERIAL)
    leftover = LeftoverProblem(SparseProblem(cells, planned, FLOAT64, order, SERIAL), model, 1.0)
    engine, residual = (
        leftover.engine(reference.random_factors(shape, spare, seed + 1)),
        X.to_dense() - reconstruct(model),
    )
    for mode in 2 * order:
        assert np.allclose(collect(engine, mode), reference.dense_mttkrp(residual, engine.factors, mode))
        engine.factors[mode][...] = rng.standard_normal(engine.factors[mode].shape)
        engine.changed(mode)


@given(shapes, st.integers(1, 5), st.integers(1, 5), st.integers(0, 99))
def test_the_distance_is_true_and_no_more_than_that_of_nothing(shape, rank, spare, seed):
    wide = reference.random_factors(shape, rank + spare, seed)
    factors, distance2 = narrow(wide, rank)
    norm2 = np.square(reconstruct(wide)).sum()
    assert [factor.shape for factor in factors] == [(length, rank) for length in shape]
    assert distance2 == pytest.approx(np.square(reconstruct(wide) - reconstruct(factors)).sum(), abs=1e-6 * norm2)
    assert distance2 < norm2


@given(st.integers(0, 2), st.integers(0, 3), st.integers(0, 99))
def test_worth_is_what_least_squares_loses(mode, component, seed):
    factors = reference.random_factors((5, 6, 7), 4, seed)
    whole, rest = reconstruct(factors), [np.delete(factor, component, axis=1) for factor in factors]
    others = np.prod([gram(factor) for other, factor in enumerate(rest) if other != mode], axis=0)
    rest[mode] = np.linalg.solve(others, reference.dense_mttkrp(whole, rest, mode).T).T
    assert worth(grams(factors))[mode, component] == pytest.approx(np.square(whole - reconstruct(rest)).sum(), rel=1e-5)


def test_three_components_that_hold_two_clusters_make_room_for_a_weak_one():
    a, b, c = np.eye(3)
    components = (a + b, a, 5 * a), (b, b, 4 * b), (b, a, -5 * a), (c, c, 0.1 * c)
    wide, turn = [np.stack(columns, axis=1) for columns in zip(*components)], np.array([[2, 1], [1, 1]])
    wide[1][:, 1:3], wide[2][:, 1:3] = wide[1][:, 1:3] @ turn, wide[2][:, 1:3] @ np.linalg.inv(turn).T
    assert np.allclose(reconstruct(wide), reconstruct([np.eye(3), np.eye(3), np.diag([5, 4, 0.1])]))
    assert worth(grams(wide)).min(axis=0).argmin() == 3
    assert narrow(wide, 3)[1] == pytest.approx(0, abs=1e-6)


def test_dead_components_go_first():
    wide = reference.random_factors((5, 6, 7), 5)
    wide[1][:, [0, 3]] = 0
    assert narrow(wide, 3)[1] == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("options", [{}, {"nonneg": True}, {"method": teracp.Streamed()}])
@pytest.mark.parametrize("seed", range(4))
def test_twenty_blocks_of_many_sizes_are_all_found(seed, options):
    assert teracp.cp(separate_blocks(20, 5, seed), 20, seed=seed, **options).info.rel_error < 1e-6
