"""Every solver on every kind of problem."""

import numpy as np
import pytest
from reference import random_factors, sparse, true_error

import teracp
from teracp.gallery import planted

METHODS = [None, teracp.ALS(), teracp.ALS(accelerate=False), teracp.GaussNewton()]
kinds = pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, sparse])
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("device")]


@kinds
@pytest.mark.parametrize("shape", [(9, 7), (9, 4, 7), (5, 6, 3, 7)])
def test_textbook_als_follows_pyttb(kind, shape):
    pyttb = pytest.importorskip("pyttb")

    X, start = np.random.default_rng(1).random(shape), random_factors(shape, 3)
    history = teracp.cp(
        kind(X), 3, method=teracp.ALS(accelerate=False), init=(None, start), tol=0, max_iter=6
    ).info.history
    for sweeps in (1, 2, 6):
        theirs = pyttb.cp_als(pyttb.tensor(X), 3, stoptol=0, maxiters=sweeps, init=pyttb.ktensor(start), printitn=0)
        ours = teracp.cp(kind(X), 3, method=teracp.ALS(accelerate=False), init=(None, start), tol=0, max_iter=sweeps)
        np.testing.assert_allclose(ours.to_dense(), theirs[0].full().data, atol=1e-10)
        assert 1 - history[sweeps - 1] == pytest.approx(theirs[2]["fit"], abs=1e-10)


@kinds
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(12, 10, 11), (7, 1, 6, 8), (5, 4, 6, 3, 5)])
def test_planted_factors_are_found(kind, method, shape):
    truth = planted(shape, 3, noise=0.01)
    model = teracp.cp(kind(truth[...]), 3, method=method, starts=3)
    assert teracp.match(model, truth.model()).score > 0.999
    assert model.info.stop_reason == "converged"
    assert model.info.rel_error == pytest.approx(true_error(truth, model), rel=1e-6)
    assert model.info.history[-1] == pytest.approx(model.info.rel_error, rel=1e-6)


@kinds
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_error_never_rises(kind, method, dtype):
    X = planted((14, 12, 13), 5, collinearity=0.9, noise=0.01, dtype=dtype)[...]
    history = teracp.cp(kind(X), 5, method=method, init="random", tol=0, max_iter=200).info.history
    assert np.diff(history).max() <= 20 * np.finfo(dtype).eps


@kinds
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("init", ["random", "hosvd"])
@pytest.mark.parametrize("shape", [(2, 3, 30), (3, 4)])
def test_a_rank_above_the_lengths(kind, method, init, shape):
    X = np.random.default_rng(0).standard_normal(shape)
    model = teracp.cp(kind(X), 8, method=method, init=init)
    assert true_error(X, model) < 1e-6 and model.weights.max() < 1e3


@kinds
def test_hosvd_starts_from_the_singular_vectors(kind):
    rng = np.random.default_rng(0)
    truth = ([5.0, 3.0, 1.0], [np.linalg.qr(rng.standard_normal((n, 3)))[0] for n in (200, 9, 60)])
    X = teracp.gallery.Planted(*truth)[...]
    assert teracp.cp(kind(X), 3, method=teracp.ALS(), init="hosvd", max_iter=1).info.rel_error < 1e-7


def test_extrapolation_pays_and_the_default_leaves_the_swamp():
    truth = planted((30, 30, 30), 6, collinearity=0.95, noise=0.001)
    X, floor = truth[...], true_error(truth, truth.model())
    plain, stretched = (teracp.cp(X, 6, method=teracp.ALS(accelerate=a), max_iter=600) for a in (False, True))
    assert stretched.info.rel_error < floor < plain.info.rel_error
    assert plain.info.stop_reason == "max_iter"
    assert teracp.cp(X, 6).info.rel_error < floor


@kinds
@pytest.mark.parametrize("method", METHODS)
def test_several_starts_keep_the_best(kind, method):
    X = np.zeros((3, 3, 3))
    X[range(3), range(3), range(3)] = 3, 2, 1
    model = teracp.cp(kind(X), 1, method=method, starts=10)
    assert model.weights == pytest.approx(3)
    assert 1 <= model.info.agreeing <= model.info.starts == 10


@pytest.mark.parametrize("shape", [(6, 7, 2), (3, 8, 6, 4), (2, 3, 4, 2, 3), (2,) * 7, (3, 9, 1, 2, 3), (6,) * 8])
@pytest.mark.parametrize("order", "CF")
def test_the_algebraic_start_is_exact(shape, order):
    X = np.asarray(planted(shape, 5), order=order)
    assert true_error(X, teracp.cp(X, 5, starts=1, max_iter=1)) < 1e-8


@pytest.mark.parametrize("seed", range(4))
def test_many_modes_shorter_than_the_rank(seed):
    truth = planted((4,) * 8, 6, noise=0.1, seed=seed)
    assert teracp.cp(truth[...], 6).info.rel_error <= true_error(truth, truth.model())


@pytest.mark.parametrize("seed", range(4))
def test_the_default_finds_every_cluster(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.random((120, 10)) * (np.arange(120)[:, None] // 12 == np.arange(10)) for _ in range(3)]
    model = teracp.cp(sparse(teracp.gallery.Planted(np.ones(10), factors)[...]), 10)
    assert model.info.rel_error < 1e-6 and np.diff(model.info.history).max() < 1e-9


@pytest.mark.parametrize("nonneg", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_one_start_finds_every_component_despite_gaps(nonneg, seed):
    factors = [factor.clip(min=0) if nonneg else factor for factor in planted((20,) * 4, 6, seed=seed).factors]
    truth = teracp.gallery.Planted(np.geomspace(1, 10, 6), factors, noise=0.1)
    X = np.where(np.random.default_rng(seed).random(truth.shape) < 0.3, np.nan, truth[...])
    assert teracp.cp(X, 6, nonneg=nonneg, starts=1).info.rel_error <= true_error(X, truth.model())
