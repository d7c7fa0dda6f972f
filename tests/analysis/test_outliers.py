import numpy as np
import pandas as pd
import pytest
from reference import sparse
from scipy import stats

import teracp
from teracp.analysis import chance
from teracp.analysis.chance import chance_deviances
from teracp.analysis.deviance import unit_deviance
from teracp.gallery import planted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def counts(sizes, seed=0):
    rng = np.random.default_rng(0)
    rates = np.einsum("ir,jr,kr->ijk", sizes[:, None] * rng.uniform(0.8, 1.2, (len(sizes), 2)), *rng.random((2, 20, 2)))
    return np.random.default_rng(seed).poisson(rates).astype(float)


def test_plain_noise_scores_like_a_normal_variable():
    X = planted((200, 12, 10), 2, noise=0.5)[...]
    X[::2, :9] = np.nan
    model = teracp.cp(X, 2)
    found = model.outliers(X)
    assert abs(found["score"].mean()) < 0.2 and 0.8 < found["score"].std() < 1.2
    np.testing.assert_allclose(found["residual"], model.residuals(X))
    np.testing.assert_allclose(found["leverage"], np.diag(model.factors[0] @ np.linalg.pinv(model.factors[0])))
    assert model.leverage().sum() == pytest.approx(2)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_a_small_odd_slice_beats_large_ordinary_ones(kind, loss):
    X = counts(np.geomspace(3, 60, 40))
    X[3] = X[3, ::-1, ::-1]
    model = teracp.cp(kind(X), 2, loss=loss, starts=1)
    found = model.outliers(kind(X))
    assert found["score"].idxmax() == 3 and found["score"].drop(3).max() < 4


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_new_slices_get_rows_of_their_own(loss):
    model = teracp.cp(counts(np.full(20, 5)), 2, loss=loss, starts=1)
    new = counts(np.full(20, 5), seed=1)[::-1].copy()
    assert model.outliers(new)["score"].max() < 4
    assert model.outliers(new[:, ::-1])["score"].min() > 4
    assert model.outliers(new[0, ::-1])["score"].item() > 4
    new[7] = 0
    assert model.outliers(new)["score"].idxmax() == 7


def test_an_equal_length_is_not_taken_for_the_old_rows():
    X = planted((30, 12, 10), 2, noise=0.1)[...]
    model = teracp.cp(X, 2)
    np.testing.assert_allclose(model.outliers(X[::-1])["residual"], model.residuals(X)[::-1], rtol=1e-3)


def test_labels_follow_the_data():
    X = teracp.load(planted((9, 8, 7), 2, noise=0.1)[...], axes={"day": list("abcdefghi"), "b": None, "c": None})
    X[2], X[4, 5, 6] = np.nan, X[4, 5, 6] + 3
    model = teracp.cp(X, 2)
    found = model.outliers(X[::-1].T, "day")
    pd.testing.assert_frame_equal(found, model.outliers(X, "day")[::-1])
    assert found["score"].idxmax() == "e" and found.loc["c"].isna().all()
    cell = model.odd_cells(X, 1)
    assert cell.index[0] == ("e", 5, 6) and cell["expected"].item() == pytest.approx(model.to_dense()[4, 5, 6])


def test_an_unlisted_cell_can_be_the_oddest():
    X = np.full((6, 7, 8), 50.0)
    X[1, 2, 3] = 0
    assert teracp.cp(sparse(X), 1).odd_cells(sparse(X), 1).index[0] == (1, 2, 3)


def test_raw_ids_are_the_labels():
    X = sparse(counts(np.full(10, 5)))
    X = teracp.SparseTensor(X.coords * np.array([10**9, 1, 1]), X.values)
    model = teracp.cp(X, 2)
    assert model.outliers(X).index.tolist() == [10**9 * n for n in range(10)]
    assert teracp.split_half(X, 1).validated


def test_an_exact_fit_has_no_outliers():
    X = planted((30, 12, 10), 2)[...]
    assert teracp.cp(X, 2).outliers(X)["score"].max() < 1


def test_chance_deviances_against_the_sum_over_all_counts():
    model = teracp.cp(counts(np.geomspace(0.05, 10, 8)), 2, loss="poisson", starts=1)
    rates, values = model.to_dense()[..., None], np.arange(80)
    exact = (stats.poisson.pmf(values, rates) * unit_deviance(model, values, rates)).sum(axis=3).mean(axis=(1, 2))
    np.testing.assert_allclose(chance_deviances(model, 0, model.factors[0]), exact, rtol=0.04)


def test_the_blizzard_is_among_the_oddest_days(shared):
    table = pd.read_csv(shared / "sparse/flights.csv.zip").dropna(subset="dep_time")
    table["day"] = pd.to_datetime(table[["year", "month", "day"]])
    X = teracp.load(table, modes=["carrier", "dest", "hour", "day"])
    for loss in ("squared", "poisson"):
        oddest = teracp.cp(X, 8, loss=loss, starts=1).outliers(X, "day")["score"].nlargest(5).index
        assert {"2013-02-08", "2013-02-09"} <= set(oddest.astype(str))


def test_the_table_of_chance_is_interpolated_linearly():
    rng = np.random.default_rng(0)
    table = rng.random(len(chance.RATES))
    rates = np.concatenate([[0, 1e-13, 1e9], chance.RATES, 10 ** rng.uniform(-13, 7, 500)])
    np.testing.assert_allclose(chance._interpolated(table, rates), np.interp(rates, chance.RATES, table, left=0))
