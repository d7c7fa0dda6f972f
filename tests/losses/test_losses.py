"""Every loss, on every kind of data, against its definition."""

import pickle

import numpy as np
import pytest

import teracp
from teracp.analysis import deviance
from teracp.api.losses import Huber, Loss, NegativeBinomial
from teracp.objectives.losses.named import built_in, chosen


class LogCosh(Loss):
    def value(self, x, m):
        return np.logaddexp(m - x, x - m)

    def slope(self, x, m):
        return np.tanh(m - x)


class LogRate(Loss):
    link = "log"

    def value(self, x, m):
        return np.exp(m) - x * m

    def slope(self, x, m):
        return np.exp(m) - x


#: A loss, and how to draw data around a positive tensor.
LOSSES = {
    "squared": ("squared", lambda rng, m: rng.normal(m, 0.1)),
    "poisson": ("poisson", lambda rng, m: rng.poisson(m)),
    "bernoulli": ("bernoulli", lambda rng, m: rng.poisson(m / 3) > 0),
    "negative_binomial": (NegativeBinomial(0.25), lambda rng, m: rng.poisson(rng.gamma(4, m / 4))),
    "gamma": ("gamma", lambda rng, m: rng.gamma(10, m / 10)),
    "huber": (Huber(0.2), lambda rng, m: m + 0.1 * rng.standard_t(2, m.shape)),
    "LogCosh": (LogCosh(), lambda rng, m: rng.laplace(m, 0.3)),
    "LogRate": (LogRate(), lambda rng, m: rng.poisson(np.exp(np.sqrt(m)))),
}
each_loss = pytest.mark.parametrize("name", LOSSES)
QUICK = {"max_iter": 49, "tol": 1e-4}
pytestmark = pytest.mark.filterwarnings("ignore::teracp.ConvergenceWarning")


def drawn(name, shape=(14, 11, 9), rank=2, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.einsum("ir,jr,kr->ijk", *(rng.gamma(2, 0.5, (length, rank)) for length in shape))
    loss, draw = LOSSES[name]
    return chosen(loss), draw(rng, truth).astype(float), truth


def listed(X, absent):
    coords = np.argwhere(~np.isnan(X))
    return teracp.SparseTensor(coords, X[*coords.T], X.shape, absent=absent)


def with_gaps(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def entries(model):
    return np.einsum("r,ir,jr,kr->ijk", model.weights, *model.factors)


def test_every_built_in_loss_is_tested():
    assert set(built_in()) <= set(LOSSES)


@each_loss
def test_a_loss_agrees_with_its_declarations(name):
    loss, x, m = drawn(name)
    step = 1e-6 * m
    assert loss.slope(x, m) == pytest.approx((loss.value(x, m + step) - loss.value(x, m - step)) / (2 * step), abs=1e-5)
    assert (loss.curvature(x, m) >= 0).all() and loss.allows(x).all()
    assert (loss.value(x, m) >= loss.least(x)).all()
    assert loss.deviance(x, loss.best(x)) == pytest.approx(0, abs=1e-5)
    if loss.zero_power:
        assert loss.value(0 * x, m) == pytest.approx(m**loss.zero_power)
    if loss.pull:
        assert np.vectorize(loss.pull)(x, m) == pytest.approx(1 - loss.slope(x, m), rel=1e-9)


@each_loss
@pytest.mark.parametrize("form", ["dense", "gaps", "zeros", "listed", "streamed", "weighted", "weighted zeros"])
def test_a_fit_reports_the_truth_and_is_stationary(name, form):
    loss, X, _ = drawn(name)
    X = with_gaps(X) if form in ("gaps", "listed", "streamed") else X
    known, W, options = ~np.isnan(X), np.ones(X.shape), {}
    if "zeros" in form and name != "gamma":
        X[::2, ::3] = 0
    data = listed(X, "zero") if "zeros" in form else listed(X, "missing") if form == "listed" else X
    if "weighted" in form:
        W = np.random.default_rng(2).uniform(0.2, 3, X.shape)
        W = np.where(X == 0, 1, W) if "zeros" in form else W
        options["cell_weights"] = W[*data.coords.T] if "zeros" in form else W
    elif name == "squared":
        return
    if form == "streamed":
        options["method"] = teracp.Streamed()
    model = teracp.cp(data, 2, loss=loss, prior=False, init="random", tol=1e-9, max_iter=300, **options)
    info, M, x, w = model.info, entries(model), X[known], W[known]
    m = np.maximum(M[known], 1e-150) if loss.positive else M[known]
    assert info.loss == name and info.iterations <= 300
    assert info.rel_error == pytest.approx(np.linalg.norm(x - model.to_dense()[known]) / np.linalg.norm(x), rel=1e-9)
    assert info.objective == pytest.approx(w @ loss.value(x, m), rel=1e-7)
    assert info.objectives[-1] == pytest.approx(info.objective) and info.history[-1] == info.rel_error
    assert (np.diff(info.objectives) <= 1e-9 * abs(info.objective)).all()
    assert info.deviance == pytest.approx(w @ loss.deviance(x, m), rel=1e-7)
    constants = loss.best(np.linspace(x.min(), x.max(), 2001)[1:-1])
    assert info.null_deviance == pytest.approx(min(w @ loss.deviance(x, np.full_like(x, c)) for c in constants), 1e-3)
    if info.stop_reason == "converged":  # no entry can gain by growing or shrinking in proportion
        slopes = np.zeros(X.shape)
        slopes[known] = w * loss.slope(x, m)
        A, B, C = model.factors
        assert abs(np.einsum("ijk,ir,jr,kr->ir", slopes, A * model.weights, B, C)).max() < 1e-4 * info.null_deviance
    assert model.predict(np.argwhere(known)) == pytest.approx(loss.expected(M[known]))


@each_loss
def test_a_model_follows_its_loss_after_saving(name, tmp_path):
    loss, X, _ = drawn(name)
    fitted = teracp.cp(X, 2, loss=loss, init="random", tol=1e-9, max_iter=200)
    for ending in (".npz", ".mat"):
        fitted.save(tmp_path / f"model{ending}")
        model = teracp.load_model(tmp_path / f"model{ending}")
        assert model.info == fitted.info and (model.to_dense() == fitted.to_dense()).all()
    assert repr(deviance.loss_of(model)) == repr(deviance.loss_of(pickle.loads(pickle.dumps(model)))) == repr(loss)
    cells = deviance.unit_deviance(model, X, model.to_dense())
    assert model.residuals(X, 1) == pytest.approx(np.sqrt(cells.sum(axis=(0, 2))), rel=1e-6)
    for data, known in ((X, X == X), (listed(X, "zero"), X == X), (listed(with_gaps(X), "missing"), with_gaps(X) == X)):
        assert deviance.total_deviance(model, data).model == pytest.approx(cells[known].sum(), rel=1e-6)
    if name != "squared":
        assert deviance.total_deviance(model, X).explained == pytest.approx(model.info.deviance_explained)
        assert model.summary()[1][0][0] == "deviance"
    if name != "bernoulli":  # which is nearly flat where its chances are near 1
        assert model.transform(X[:4]) == pytest.approx(model.factors[0][:4], abs=3e-3)
        assert model.transform(listed(X[:4], "zero")) == pytest.approx(model.transform(X[:4]), abs=1e-3)
