"""Missing data under default settings: the answer must hold on cells that the fit never saw."""

from concurrent.futures import ThreadPoolExecutor

import generated
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from reference import Lazy, full, random_factors, sparse, true_error

import teracp
from teracp.api.fit import _job
from teracp.api.options import Options
from teracp.engines.dense.products import Products
from teracp.engines.dense.residual import known_energies
from teracp.gallery import planted
from teracp.machine.threads import Threads
from teracp.objectives import cholesky
from teracp.strategies import listed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KINDS = {
    "dense": lambda X, *rest, **options: teracp.cp(X, *rest, **options),
    "sparse": lambda X, *rest, **options: teracp.cp(sparse(X), *rest, **options),
    "streamed": lambda X, *rest, **options: teracp.cp(X, *rest, method=teracp.Streamed(), **options),
}
kinds = pytest.mark.parametrize("fit", KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def stars():
    return generated.split(*generated.ratings(count=25_000, shape=(250, 400, 8)))


@pytest.fixture(scope="module")
def rated(stars):
    return teracp.cp(stars[0], 6)


def with_gap(X, cell=77):
    X = np.array(X)
    X.flat[cell] = np.nan
    return X


@pytest.mark.parametrize(("rank", "options"), [(6, {}), (30, {}), (6, {"nonneg": True})])
def test_ratings_are_predicted_better_than_by_the_mean(stars, rank, options):
    X, cells, values = stars
    model = teracp.cp(X, rank, **options)
    assert model.info.prior and model.info.stop_reason == "converged" and "learned prior" in repr(model)
    assert generated.rmse(model, cells, values) < 0.87 * values.std()
    assert 0 < model.predict(cells, "typical").min() < model.predict(cells, "typical").max() < 6.5
    assert model.info.rel_error == pytest.approx(np.linalg.norm(model.predict(X.coords) - X.values) / X.norm())
    assert not options or min(factor.min() for factor in model.factors) >= 0


def test_without_the_prior_it_is_least_squares(stars, rated):
    plain = teracp.cp(stars[0], 6, prior=False, init="random", max_iter=60)
    assert plain.info.prior is False and plain.prior is None
    assert plain.info.objective == pytest.approx((plain.info.rel_error * plain.info.norm) ** 2)
    assert plain.info.rel_error < rated.info.rel_error
    assert generated.rmse(plain, *stars[1:]) > generated.rmse(rated, *stars[1:])


def test_the_objective_is_the_bound_of_the_manual(stars, rated):
    X, prior, divergence = stars[0], rated.prior, 0.0
    rows = [factor[column] for factor, column in zip(rated.factors, X.coords.T)]
    squares = [row**2 + variances[column] for row, variances, column in zip(rows, prior.variances, X.coords.T)]
    uncertainty = (np.prod(squares, axis=0) - np.prod(rows, axis=0) ** 2) @ rated.weights**2
    expected = np.sum((X.values - rated.predict(X.coords)) ** 2 + uncertainty)
    for mode, (mean, covariance) in enumerate(zip(prior.means, prior.covariances)):
        seen = np.unique(X.coords[:, mode])
        offsets, variances = rated.factors[mode][seen] - mean, prior.variances[mode][seen]
        precision = np.linalg.inv(covariance)
        divergence += (
            np.sum(offsets @ precision * offsets + variances * precision.diagonal() - np.log(variances) - 1) / 2
        )
        divergence += len(seen) * np.linalg.slogdet(covariance)[1] / 2
    assert rated.info.objective == pytest.approx(expected * np.exp(2 * divergence / X.nnz), rel=1e-6)
    assert prior.noise**2 == pytest.approx(expected / X.nnz)
    assert np.diff(rated.info.objectives[45:]).max() <= 0


@pytest.mark.parametrize("ending", [".npz", ".mat"])
def test_transform_follows_the_prior_also_from_a_file(stars, rated, ending, tmp_path):
    X = stars[0]
    rated.save(tmp_path / f"m{ending}")
    rows = teracp.load_model(tmp_path / f"m{ending}").transform(X)
    seen = np.unique(X.coords[:, 0])
    assert np.linalg.norm((rows - rated.factors[0])[seen] * rated.weights) < 0.005 * np.linalg.norm(rated.weights)
    one = teracp.SparseTensor([[0, 5, 0]], [5], (1, *X.shape[1:]), absent="missing")
    stars_of_a_newcomer = rated.transform(one) * rated.weights * rated.factors[2][0] @ rated.factors[1].T
    assert 3 < np.median(stars_of_a_newcomer) < 4.5 and stars_of_a_newcomer.max() < 6.5


def test_a_new_slice_with_few_cells_is_held_in_check_after_a_plain_fit():
    X = planted((30, 15, 15), 4, noise=0.5)[...]
    model, new = teracp.cp(X, 4), np.full((20, 15, 15), np.nan)
    for row in range(20):
        cells = np.random.default_rng(row).permutation(225)[:4]
        new[row].flat[cells] = X[row].flat[cells]
    assert np.abs(model.transform(new)).max() < 2 * np.abs(model.factors[0]).max()


def test_a_fixed_mode_keeps_its_factor_under_the_prior(stars, rated):
    model = teracp.cp(stars[0], 6, init=(None, [None, *rated.factors[1:]]), fixed=[1])
    assert model.info.prior and model.factors[1].tobytes() == rated.factors[1].tobytes()
    assert generated.rmse(model, *stars[1:]) < 0.88 * stars[2].std()


@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_a_prior_on_complete_data_prunes_spare_components(kind):
    truth = planted((20, 15, 12), 2, noise=1)
    model, plain = (teracp.cp(kind(truth[...]), 6, prior=prior) for prior in (True, None))
    assert model.info.prior and plain.info.prior is None and truth.mse(model) < 0.5 * truth.mse(plain)


@kinds
@pytest.mark.parametrize("seed", [2, 3, 5])
def test_nearly_complete_data_is_plain_least_squares(fit, seed):
    X = planted((10, 11, 8), 3, seed=seed)[...]
    X = X + X.std() * np.random.default_rng(seed).standard_normal(X.shape)
    model = fit(with_gap(X, 107), 3)
    assert model.info.prior is None
    np.testing.assert_allclose(model.weights, teracp.cp(X, 3).weights, rtol=0.01)


@pytest.mark.parametrize(("shape", "cells"), [((300, 200), 7500), ((300, 200, 10), 15_000), ((60, 50, 40), 6000)])
def test_thin_exact_data_stays_exact(shape, cells):
    truth = planted(shape, 4).model()
    coords = np.transpose(np.unravel_index(np.random.default_rng(0).permutation(np.prod(shape))[:cells], shape))
    X, held, values = generated.split(coords, truth.predict(coords), shape)
    assert generated.rmse(teracp.cp(X, 4), held, values) < 1e-8


@kinds
def test_a_slice_with_no_known_cell_is_unknown(fit):
    X = planted((6, 7, 8), 2)[...]
    X[:, 3] = np.nan
    model = fit(X, 2)
    assert model.info.unknown == [[], [3], []] and "mode 1 has no known cell at 3" in repr(model)
    assert np.array_equal(np.isnan(model.to_dense()), np.isnan(X))
    assert model.to_frames()["mode 1"].isna().all(axis=1).tolist() == [row == 3 for row in range(7)]
    assert 3 not in model.top(7, 1)["label"].tolist()
    cell = np.array([[0, 3, 0]])
    with pytest.raises(ValueError, match="no known cell.*`unseen`"):
        model.predict(cell)
    assert np.isnan(model.predict(cell, "nan"))
    assert model.predict(cell, "typical") == pytest.approx(np.nanmean(X[0, :, 0]))
    assert teracp.cp(np.nan_to_num(X), 2, init=model, fixed=[1]).info.unknown == [[], [3], []]


def test_a_ridge_is_eased_in(stars):
    X, warm, errors = stars[0], None, []
    X = teracp.SparseTensor(X.coords, X.values - X.values.mean(), X.shape, absent="missing")
    for ridge in (1, 3, 5, 10):
        warm, cold = teracp.cp(X, 6, ridge=ridge, init=warm, tol=1e-5), teracp.cp(X, 6, ridge=ridge, init="random")
        assert cold.info.objective < 1.02 * warm.info.objective and cold.weights.min() > 0.1 * cold.weights.max()
        errors.append(cold.info.rel_error)
    assert errors == sorted(errors)


def test_no_block_is_missed():
    errors = [teracp.cp(sparse(generated.blocks(seed)), 6).info.rel_error for seed in range(40)]
    assert max(errors) < 1e-5


@pytest.mark.parametrize("options", [{}, {"method": teracp.ALS(), "prior": False}])
def test_the_history_of_float32_about_a_large_mean_is_true(options):
    X = (300 + planted((54, 18, 100), 2, noise=0.5)[...]).astype(np.float32)
    X[:, np.random.default_rng(0).random(X.shape[1:]) < 0.25] = np.nan
    model = teracp.cp(X, 3, **options)
    assert model.info.stop_reason == "converged"
    assert min(model.info.history) == pytest.approx(true_error(X, model), rel=0.01)


def test_sea_temperatures_converge_as_in_float64(shared):
    X = np.asarray(teracp.load(shared / "dense/ostia_monthly.nc"))
    single, double = (teracp.cp(X.astype(dtype), 3) for dtype in ("f4", "f8"))
    assert single.info.stop_reason == "converged"
    assert [min(single.info.history), true_error(X, single)] == pytest.approx([double.info.rel_error] * 2, rel=0.015)


@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_a_diverging_fit_with_a_gap_is_reported(kind):
    core = np.zeros((2, 2, 2))
    core[0, 0, 1] = core[0, 1, 0] = core[1, 0, 0] = 1
    X = np.einsum("ijk,ai,bj,ck->abc", core, *np.random.default_rng(0).standard_normal((3, 8, 2)))
    with pytest.warns(teracp.DegeneracyWarning):
        teracp.cp(kind(with_gap(X)), 2, max_iter=300)


def test_a_worker_thread_gives_the_same_bits(stars):
    def fit():
        with Threads(1):
            numpys = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return teracp.cp(stars[0], 6, max_iter=6).weights, min(pool["num_threads"] for pool in numpys)

    here = fit()
    with ThreadPoolExecutor(1) as pool:
        there = pool.submit(fit).result()
    assert np.array_equal(here[0], there[0]) and here[1] == there[1] == 1


def exact_matrices():
    left, right = planted((400, 300), 5).factors
    return (left * np.geomspace(1, 1e-4, 5)) @ right.T, left[:, :4] @ right[:, :4].T + 1000


@pytest.mark.parametrize("X", exact_matrices(), ids=["weights to 1e-4", "an offset"])
@pytest.mark.parametrize("method", [None, teracp.ALS(), teracp.Streamed()])
@pytest.mark.parametrize("spoil", [np.asarray, with_gap])
def test_an_exact_matrix_is_exact_promptly(X, method, spoil):
    info = teracp.cp(spoil(X), 5, method=method).info
    assert (info.stop_reason, info.warnings) == ("exact", []) and info.rel_error < 1e-9
    assert info.iterations < 50 and (info.passes or 0) < 30


@pytest.mark.parametrize(("gaps", "nonneg"), [(1e-4, False), (0.3, False), (0, True), (0.3, True)])
def test_gaps_and_constraints_cost_few_passes(gaps, nonneg):
    factors = [np.abs(factor) if nonneg else factor for factor in planted((90, 100, 80), 5).factors]
    X = teracp.gallery.Planted(np.ones(5), factors, noise=0.5)[...]
    X[np.random.default_rng(0).random(X.shape[:2]) < gaps] = np.nan
    model = teracp.cp(Lazy(X), 5, method=teracp.Streamed(), nonneg=nonneg)
    assert model.info.passes <= 12 and model.info.rel_error < 1.001 * teracp.cp(X, 5, nonneg=nonneg).info.rel_error


@kinds
def test_a_start_may_lack_rows_and_modes(fit):
    truth = planted((12, 11, 10), 3)
    some = pd.DataFrame(truth.factors[1][:7])
    for start in ([None, *truth.factors[1:]], [truth.factors[0], some, truth.factors[2]]):
        model = fit(truth[...], 3, init=(None, start), max_iter=10)
        assert model.info.rel_error < 1e-5


@given(st.integers(1, 60), st.integers(2, 4), st.booleans(), st.sampled_from(["auto", "tree"]), st.integers(0, 99))
def test_each_rows_equations_against_plain_sums(rank, order, prior, engine, seed):
    rank, rng, shape = (3, 10, 57)[rank % 3], np.random.default_rng(seed), (7, 2, 30, 5)[:order]
    coords = rng.integers(shape, size=(400, order))
    X = teracp.SparseTensor(coords, rng.standard_normal(400), (9, *shape[1:]), absent="missing")
    factors, variances = random_factors(X.shape, rank, seed), random_factors(X.shape, rank, seed + 1)
    with _job(X, rank, Options(method=teracp.ALS(engine), prior=prior)) as (data, _, request, resources):
        problem = listed.prepare(data, listed.plan(data, request, resources), resources)
        found = problem.uncertain_engine(factors) if prior else problem.engine(factors)
        for mode in range(order if prior else 0):
            found.changed(mode, variances[mode])
        mode, sums = seed % order, []
        (found.moments if prior else found.equations)(mode, lambda *block: sums.append(block))
    others = [(factors[m][X.coords[:, m]], variances[m][X.coords[:, m]]) for m in range(order) if m != mode]
    z, squares = np.prod([a for a, _ in others], axis=0), np.prod([a * a + c for a, c in others], axis=0)
    member = X.coords[:, mode] == np.arange(X.shape[mode])[:, None]
    expected = member @ (z * X.values[:, None]), np.einsum("ie,er,es->irs", member, z, z), member @ (squares - z * z)
    assert sum(len(block[1]) for block in sums) == X.shape[mode]
    for rows, *parts in sums:
        for part, whole in zip(parts, expected):
            np.testing.assert_allclose(part, whole[rows], atol=1e-9)


@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 99))
def test_many_small_systems_against_lapack(count, rank, seed):
    rng = np.random.default_rng(seed)
    designs, (rhs, current) = rng.standard_normal((count, 30, rank)), rng.standard_normal((2, count, rank))
    grams = designs.mT @ designs
    solutions = np.linalg.solve(grams, rhs[:, :, None])[:, :, 0]
    moved = cholesky.moved(grams, rhs, current, 1e-14, 1.5)
    np.testing.assert_allclose(moved, current + 1.5 * (solutions - current), atol=1e-10)
    np.testing.assert_allclose(cholesky.inverse_diagonals(grams, 1e-14), np.linalg.inv(grams).diagonal(0, 1, 2))
    assert np.array_equal(cholesky.moved(0 * grams, 0 * rhs, current, 1e-14, 1.5), current)


@pytest.mark.parametrize("compiled", [False, True])
def test_each_components_energy_on_the_known_cells(compiled):
    factors = random_factors((9, 8, 30), 3)
    X = np.where(np.random.default_rng(0).random((9, 8, 30)) < 0.4, np.nan, 7.0)
    expected = [np.sum(full((weights, factors))[X == X] ** 2) for weights in np.eye(3)]
    np.testing.assert_allclose(known_energies(X, factors, Products(compiled=compiled)), expected)
