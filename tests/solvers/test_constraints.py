"""Missing data, non-negativity, ridge and fixed modes: together, and on every kind of input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import K, full, on, random_factors, sparse, true_error
from scipy.optimize import nnls

import teracp
from teracp.machine.arrays import host
from teracp.objectives.constraints.nonneg import NonNegative
from teracp.objectives.update import LeastSquares

FITS = {
    "dense": lambda *given, **options: teracp.cp(*given, **options),
    "sparse": lambda X, *rest, **options: teracp.cp(sparse(X), *rest, **options),
    "streamed": lambda *given, **options: teracp.cp(*given, method=teracp.Streamed(), **options),
}
fits = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("device")]


def hidden(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


@fits
@pytest.mark.parametrize("nonneg", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_the_missing_corner_is_predicted(fit, nonneg, seed):
    model = fit(np.where(K == 12, np.nan, K), 1, nonneg=nonneg, seed=seed)
    assert model.predict([[1, 2, 1]]) == pytest.approx(12, abs=1e-6)
    assert model.info.known == 11 and model.info.stop_reason != "max_iter"


def test_what_lies_under_a_mask_does_not_matter():
    X = np.random.default_rng(0).random((6, 7, 8))
    mask = X > 0.8
    first, *others = (teracp.cp(np.ma.array(np.where(mask, fill, X), mask=mask), 2) for fill in (0, -9999, np.inf))
    assert all(np.array_equal(first.to_dense(), other.to_dense()) for other in others)
    assert first.info.rel_error == pytest.approx(true_error(np.where(mask, np.nan, X), first))


@fits
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_everything_at_once(fit, dtype):
    truth = (np.array([1.0, 5.0, 2.0]), random_factors((20, 15, 12), 3))
    X = hidden(full(truth), 0.3).astype(dtype)
    start = [factor.astype(dtype) for factor in random_factors(X.shape, 3, seed=1)]
    start[1] = truth[1][1].astype(dtype)
    model = fit(X, 3, init=(None, start), fixed=[1], nonneg=True, ridge=1e-6, starts=2, tol=1e-7)
    assert model.factors[1].tobytes() == start[1].tobytes()
    assert min(factor.min() for factor in model.factors) >= 0
    assert teracp.match(model, truth).pairs.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert true_error(full(truth), model) < 1e-3
    assert model.info.rel_error == pytest.approx(true_error(X, model), abs=1e-6)


@fits
def test_only_the_listed_modes_are_non_negative(fit):
    factors = random_factors((10, 11, 12), 2)
    factors[2] -= 0.7
    model = fit(full(([1, 1], factors)), 2, nonneg=[0, 1])
    assert model.info.rel_error < 1e-4
    assert model.factors[0].min() >= 0 and model.factors[1].min() >= 0 > model.factors[2].min()


@fits
def test_negative_data_has_the_zero_model(fit):
    model = fit(-K, 2, nonneg=True)
    assert model.info.rel_error == pytest.approx(1) and not model.weights.any()


@fits
@pytest.mark.parametrize("scale", [1, 1e60])
def test_ridge_minimises_its_objective(fit, scale):
    """At rank 1, the weight w minimises (|K| - w)^2 + 3 ridge w^(2/3)."""
    weights = np.linspace(10, 19, 900_001)
    best = weights[np.argmin((np.linalg.norm(K) - weights) ** 2 + 3 * 2 * weights ** (2 / 3))]
    model = fit(K * scale, 1, ridge=2 * scale ** (4 / 3), tol=1e-10)
    assert model.weights[0] / scale == pytest.approx(best, rel=1e-4)


@fits
def test_rows_with_few_known_cells_stay_in_range(fit):
    truth = teracp.gallery.planted((40, 15, 15), 4, noise=0.3)
    X = truth[...]
    for row in range(20):  # as many known cells as unknowns, or fewer
        X[row].flat[np.random.default_rng(row).permutation(225)[row % 5 :]] = np.nan
    predicted = fit(X, 4).to_dense()
    empty = np.arange(40) % 5 + (np.arange(40) >= 20) == 0
    assert np.abs(predicted[~empty]).max() < 2 * np.abs(truth[...]).max()
    assert np.isnan(predicted[empty]).all()


@pytest.mark.parametrize("seed", range(6))
def test_completion_from_few_cells(seed):
    truth, rng = teracp.gallery.planted((600, 500, 40), 5, seed=seed).model(), np.random.default_rng(0)
    cells = np.transpose(np.unravel_index(rng.choice(12_000_000, 140_000, replace=False), truth.shape))
    listed, held = cells[1000:], cells[:1000]
    model = teracp.cp(teracp.SparseTensor(listed, truth.predict(listed), truth.shape, absent="missing"), 5)
    np.testing.assert_allclose(model.predict(held), truth.predict(held), atol=1e-6)
    assert "taken as missing" in repr(model)


def test_il2():
    X = pytest.importorskip("tensorly.datasets").load_IL2data().tensor
    model = teracp.cp(X, 3, nonneg=True)
    assert model.info.rel_error == pytest.approx(true_error(X, model)) and model.info.rel_error <= 0.251


@pytest.mark.parametrize(("name", "missing"), [("sugar.mat", 4288), ("ostia_monthly.nc", 110_970)])
def test_real_files_with_gaps(shared, name, missing):
    if name.endswith(".nc"):
        pytest.importorskip("netCDF4")
    X = teracp.load(shared / "dense" / name)
    model = teracp.cp(X, 3, max_iter=50)
    assert model.info.known == X.size - missing
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=1e-2) and model.info.rel_error < 0.1


@pytest.mark.parametrize("method", [teracp.GaussNewton(), teracp.Paracomp()])
def test_a_named_method_refuses_what_it_cannot_honour(method):
    name = type(method).__name__
    for options in ({"nonneg": True}, {"ridge": 1.0}, {"fixed": [0], "init": teracp.cp(K, 1)}):
        with pytest.raises(ValueError, match=f"{name} cannot honour {next(iter(options))}"):
            teracp.cp(K, 1, method=method, **options)
    with pytest.raises(ValueError, match=f"{name} cannot honour missing data"):
        teracp.cp(np.where(K == 12, np.nan, K), 1, method=method)


@given(st.sampled_from([1, 33, 1100]), st.integers(1, 6), st.booleans(), st.integers(0, 99))
def test_update_rules_reach_the_minimiser(device, count, rank, per_row, seed):
    rng = np.random.default_rng(seed)
    designs = rng.standard_normal((count if per_row else 1, 20, rank))
    targets = rng.standard_normal((count, 20))
    grams, rhs = designs.mT @ designs, (targets[:, None] @ designs)[:, 0]
    gram, rows = grams if per_row else grams[0], rng.random((count, rank))
    gram, rhs, rows = (on(device, array) for array in (gram, rhs, rows))
    solved = host(LeastSquares(rhs.dtype).solver(gram, 1)(rhs, rows))
    np.testing.assert_allclose(solved[-1], np.linalg.lstsq(designs[-1], targets[-1])[0], atol=1e-10)
    for _ in range(80):
        rows = NonNegative().solver(gram, 1.2)(rhs, rows)
    np.testing.assert_allclose(host(rows)[-1], nnls(designs[-1], targets[-1])[0], atol=1e-6)
