"""``update`` against a refit on all the data, and against the truth."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import teracp
from teracp.analysis.deviance import loss_of, total_deviance
from teracp.core.algebra import reconstruct

pytestmark = pytest.mark.filterwarnings("ignore::teracp.ConvergenceWarning")
MODES = ["who", "what", "day"]
DRAWS = {
    "squared": lambda rng, rates: rates + rng.normal(0, 0.3, rates.shape),
    "huber": lambda rng, rates: rates + 0.2 * rng.standard_t(2, rates.shape),
    "poisson": lambda rng, rates: rng.poisson(rates),
    "bernoulli": lambda rng, rates: rng.poisson(rates / 3) > 0,
    "negative_binomial": lambda rng, rates: rng.poisson(rates * rng.gamma(4, 1 / 4, rates.shape)),
    "gamma": lambda rng, rates: rates * rng.gamma(8, 1 / 8, rates.shape),
}


def planted(loss="squared", shape=(14, 12, 24)):
    rng = np.random.default_rng(1)
    rates = reconstruct([rng.gamma(1, 1, (length, 2)) + 0.05 for length in shape])
    return DRAWS[loss](rng, rates).astype(float), rates


def listed(X, days=slice(None), absent="zero"):
    """Some days as a table would give them: with only the labels that occur."""
    known = np.zeros(X.shape, bool)
    known[:, :, days] = (~np.isnan(X) if absent == "missing" else X != 0)[:, :, days]
    table = pd.DataFrame(np.argwhere(known), columns=MODES).assign(x=X[known])
    return teracp.load(table.assign(who="u" + table.who.astype(str)), modes=MODES, value="x", absent=absent)


@pytest.mark.parametrize("loss", DRAWS)
@pytest.mark.parametrize("kind", ["dense", "zero", "missing"])
def test_day_by_day_ends_near_a_refit(loss, kind, tmp_path):
    X = planted(loss, (36, 30, 24) if loss == "bernoulli" else (14, 12, 24))[0]  # a yes or no tells little
    if kind == "missing" or (kind == "zero" and loss == "gamma"):
        kind, X[np.random.default_rng(0).random(X.shape) < 0.4] = "missing", np.nan
    if kind != "dense":
        X[:2, :, :12] = X[:, 3, :16] = np.nan if kind == "missing" else 0

    def part(days):
        return X[:, :, days] if kind == "dense" else listed(X, days, kind)

    first = model = teracp.cp(part(slice(8)), 2, loss=loss, max_iter=40)
    for day in range(8, 24, 4):
        model.save(tmp_path / "model.npz")
        model = teracp.load_model(tmp_path / "model.npz").update(part(slice(day, day + 4)))
    whole = part(slice(None))
    refit = teracp.cp(whole, 2, loss=loss_of(model), init=model, max_iter=40)
    assert model.shape == X.shape
    ours, theirs = (total_deviance(one, whole) for one in (model, refit))
    assert ours.explained > 0.97 * theirs.explained
    assert model.info.rel_error == pytest.approx(refit.info.rel_error, rel=0.15)
    assert all(a == b for a, b in teracp.match(first, model, skip=2).pairs)


@pytest.mark.parametrize("options", [{}, {"nonneg": True}, {"ridge": 1.0}, {"prior": True}, {"loss": "poisson"}])
def test_options_are_kept_and_the_old_model_is_not_touched(options):
    X = planted("poisson")[0]
    old = teracp.cp(X[:, :, :16].astype(np.float32), 2, **options)
    before = old.to_dense()
    new, refit = old.update(X[:, :, 16:]), teracp.cp(X, 2, **options)
    assert np.array_equal(old.to_dense(), before) and new.weights.dtype == np.float32
    assert np.linalg.norm(new.to_dense() - refit.to_dense()) < 0.02 * np.linalg.norm(X)
    assert not old.info.nonneg or min(factor.min() for factor in new.factors) >= 0


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_events_in_old_cells_add_up(loss):
    X = listed(planted()[1])
    model = teracp.cp(X, 2, loss=loss)
    assert model.update(X).to_dense() == pytest.approx(2 * model.to_dense(), rel=0.02, abs=0.02)
    assert model.update(X, half_life=1).to_dense() == pytest.approx(1.5 * model.to_dense(), rel=0.02, abs=0.02)


@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma"])
@pytest.mark.parametrize("gaps", [False, True])
def test_forgetting_follows_a_change(loss, gaps):
    rng = np.random.default_rng(0)
    before, after = (np.outer(rng.uniform(1, 3, 10), rng.uniform(1, 3, 9)) for _ in range(2))
    X = np.stack([before] * 30 + [after] * 10, axis=2) * rng.uniform(0.97, 1.03, (10, 9, 40))
    X[rng.random(X.shape) < 0.2 * gaps] = np.nan
    errors = []
    for half_life in (None, 2):
        model = teracp.cp(X[:, :, :30], 1, loss=loss)
        for day in range(30, 40):
            model = model.update(X[:, :, day], half_life=half_life)
        errors.append(np.linalg.norm(model.to_dense()[:, :, -1] - after))
    assert errors[1] < errors[0] / 4


def test_ratings_take_new_users_and_items():
    rng = np.random.default_rng(0)
    truth = 3 + rng.normal(0, 0.8, (150, 2)) @ rng.normal(0, 0.8, (2, 80))
    cells = np.argwhere(rng.random(truth.shape) < 0.2)
    table = pd.DataFrame(cells, columns=["user", "item"]).assign(x=truth[*cells.T] + rng.normal(0, 0.3, len(cells)))
    early = (table.user < 120) & (table["item"] < 70) & (rng.random(len(table)) < 0.8)
    old, new, whole = (
        teracp.load(rows, modes=["user", "item"], value="x", absent="missing")
        for rows in (table[early], table[~early], table)
    )
    model, refit = teracp.cp(old, 3).update(new), teracp.cp(whole, 3)
    everywhere = dict(enumerate(np.indices(truth.shape).reshape(2, -1)))
    ours, theirs = (np.linalg.norm(one.predict(everywhere) - truth.ravel()) for one in (model, refit))
    assert model.prior and ours < 1.15 * theirs


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_the_units_do_not_matter(scale):
    X = planted()[0][:, :, 0]
    for new in (X[10], np.where(X[10] > X[10].mean(), np.nan, X[10])):
        plain, scaled = (teracp.cp(X[:10] * unit, 1).update(new * unit).to_dense() / unit for unit in (1, scale))
        assert scaled == pytest.approx(plain, rel=1e-4)


def test_raw_ids_stay_sparse():
    old = teracp.SparseTensor([[5, 0], [10**12, 1], [5, 1], [10**12, 0]], [1.0, 4, 2, 2])
    new = teracp.SparseTensor([[7, 0], [7, 1], [10**13, 1], [10**13, 0]], [3.0, 6, 8, 4])
    model = teracp.cp(old, 1).update(new)
    assert model.labels[0].tolist() == [5, 7, 10**12, 10**13]
    assert model.predict(np.array([[5, 1], [7, 1], [10**13, 0]])) == pytest.approx([2, 6, 4], rel=1e-4)


def test_a_file_of_version_1():
    model = teracp.load_model(Path(__file__).parent.parent / "io/version1/model.npz")
    cells = np.indices(model.axes.kept).reshape(len(model.shape), -1).T
    labels = [model.axes.row_labels(mode) for mode in range(len(model.shape))]
    absent = model.info.absent or "zero"
    same = teracp.SparseTensor(cells, model.to_dense().ravel(), absent=absent, modes=model.modes, labels=labels)
    times = 1 if model.info.known else 2
    assert model.update(same).to_dense() == pytest.approx(times * model.to_dense(), rel=0.01, abs=1e-6)


def test_what_cannot_be_done_is_refused():
    X = planted("poisson")[0]
    dense, sparse = teracp.cp(X, 2, loss="poisson", max_iter=20), teracp.cp(listed(X), 2)
    centred = teracp.cp(X, 1)
    centred.preprocessing = object()
    for call, message in [
        (lambda: dense.update(X), "give `mode`"),
        (lambda: dense.update(X[:5, :5]), "give `mode`"),
        (lambda: dense.update(-X[:5]), "poisson loss needs"),
        (lambda: dense.update(X[:5], half_life=0), "half_life"),
        (lambda: sparse.update(listed(X, absent="missing")), "absent='zero'"),
        (lambda: sparse.update(listed(X), "day"), "already has"),
        (lambda: sparse.update(X[:, :, :3]), "need labels"),
        (lambda: centred.update(X[:5]), "center or scale"),
        (lambda: teracp.cp(X, 1, constraints={0: teracp.Simplex()}).update(X[:5]), "Simplex"),
        (lambda: teracp.cp(X, 2, init=dense, fixed=[0]).update(X[:5]), "is fixed"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
