"""Other losses together with the rest of ``cp``: what works, and what is refused."""

import itertools
import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from processes import mpiexec, needs_mpi

import teracp
from teracp.api.losses import Huber, Loss, NegativeBinomial
from teracp.cli import main
from teracp.engines.cellwise import ratios
from teracp.objectives import zeros
from teracp.objectives.losses.named import chosen
from teracp.strategies import policy_losses

pytestmark = pytest.mark.filterwarnings("ignore::teracp.ConvergenceWarning")


def rates(shape=(20, 15, 12), rank=3, seed=0):
    rng = np.random.default_rng(seed)
    return np.einsum("ir,jr,kr->ijk", *(rng.gamma(1, 1, (length, rank)) for length in shape)), rng


def counts(*shape_and_rank, scale=0.3):
    truth, rng = rates(*shape_and_rank)
    return rng.poisson(scale * truth).astype(float)


def sparse(X):
    return teracp.SparseTensor(np.argwhere(X), X[X != 0], X.shape)


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_leaves_poor_optima_of_flights(flights, seed):
    model = teracp.cp(flights, 8, loss="poisson", seed=seed)
    expected = model.to_dense()
    assert flights.values @ np.log(model.predict(flights.coords)) - expected.sum() > 469_000
    assert expected.min() > 0


@pytest.mark.parametrize("rank", [3, 210])
def test_a_sweep_is_the_textbook_update_however_the_nonzeros_are_divided(monkeypatch, rank):
    monkeypatch.setattr(ratios, "PART", 16)
    monkeypatch.setattr(ratios, "LEAST_SHARED", 1)
    X = counts()
    X[0] = X[:, 7] = X[:, :, -1] = 0
    factors = [np.random.default_rng(1).uniform(0.1, 1, (length, rank)) for length in X.shape]
    model = teracp.cp(sparse(X), rank, loss="poisson", init=(None, factors), max_iter=1, prior=False, threads=3)
    for mode, letter in enumerate("ijk"):
        ratio = X / (np.einsum("ir,jr,kr->ijk", *factors) + 1e-300)
        shares, totals = (np.einsum(f"ijk,ir,jr,kr->{letter}r", T, *factors) for T in (ratio, np.ones_like(X)))
        factors[mode] = factors[mode] * shares / (totals + 1e-300)
    assert distance(model.to_dense(), np.einsum("ir,jr,kr->ijk", *factors)) < 1e-5


def test_dense_sparse_and_sampled_searches_reach_one_optimum(monkeypatch):
    X = counts((30, 25, 20), scale=0.05)
    objective = teracp.cp(X, 3, loss="poisson").info.objective
    assert teracp.cp(sparse(X), 3, loss="poisson").info.objective == pytest.approx(objective, rel=2e-4)
    monkeypatch.setattr(policy_losses, "LISTED_FROM", 0)
    monkeypatch.setattr(policy_losses, "sample_size", lambda *_: 1000)
    info = teracp.cp(np.asfortranarray(X), 3, loss="poisson").info
    assert info.method == "multiplicative updates" and info.objective == pytest.approx(objective, rel=2e-4)


def test_the_drawn_squares_of_chances_are_close(monkeypatch):
    factors, loss = (
        [np.random.default_rng(0).gamma(0.5, 1, (length, 3)) for length in (30, 20, 10)],
        chosen("bernoulli"),
    )
    exact = zeros.expected_squares(loss, factors, careful=True)
    monkeypatch.setitem(zeros.EVERY_CELL, True, 0)
    assert zeros.expected_squares(loss, factors, careful=True) == pytest.approx(exact, rel=3e-3)


def test_settings_are_estimated_unless_given():
    truth, rng = rates((30, 25, 20))
    X = rng.poisson(rng.gamma(2, truth / 2))
    assert teracp.cp(X, 3, loss="negative_binomial", init="random").info.loss_settings["dispersion"] == pytest.approx(
        0.5, 0.1
    )
    assert teracp.cp(X, 3, loss=NegativeBinomial(2), max_iter=2).info.loss_settings == {"dispersion": 2}
    X = truth + rng.standard_normal(truth.shape) * np.where(rng.random(truth.shape) < 0.03, 100, 0.1)
    model = teracp.cp(X, 3, loss="huber")
    assert distance(model.to_dense(), truth) < 0.02
    assert model.info.loss_settings["threshold"] == pytest.approx(0.1345, rel=0.15)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber", "squared"])
def test_thin_ratings_are_predicted_better_than_by_their_mean(loss):
    rng = np.random.default_rng(0)
    coords = rng.permutation(np.unique(rng.integers((150, 120, 4), size=(4000, 3)), axis=0))
    stars = 3.5 + rng.normal(0, 0.5, 150)[coords[:, 0]] + rng.normal(0, 0.5, 120)[coords[:, 1]]
    stars = np.clip(np.round(stars + rng.normal(0, 0.8, len(coords))), 1, 5)
    X = teracp.SparseTensor(coords[800:], stars[800:], (150, 120, 4), absent="missing")
    model = teracp.cp(X, 5, loss=loss, cell_weights=np.ones(X.nnz) if loss == "squared" else None, max_iter=40)
    errors = model.predict(coords[:800], unseen="typical") - stars[:800]
    assert np.sqrt(np.mean(errors**2)) < 0.93 * stars[:800].std()


@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber"])
@pytest.mark.parametrize("seed", range(2))
def test_a_prior_does_not_spoil_a_small_exact_tensor_with_gaps(loss, seed):
    truth, rng = rates((10, 8, 6), 2, seed)
    model = teracp.cp(np.where(rng.random(truth.shape) < 0.2, np.nan, truth), 2, loss=loss, init="random")
    assert distance(model.to_dense(), truth) < 0.01


@pytest.mark.parametrize("seed", [0, 4])
def test_a_strong_prior_does_not_leave_the_components_alike(seed):
    truth, rng = rates((20, 15, 10), 3, seed)
    X = rng.poisson(truth).astype(float)
    X[rng.random(X.shape) < 0.7] = np.nan
    assert distance(teracp.cp(X, 3, loss="poisson").to_dense(), truth) < 0.25


def test_a_new_slice_of_zeros_has_small_positive_rates():
    model, empty = teracp.cp(counts(), 2, loss="poisson", init="random"), np.zeros((2, 15, 12))
    for data in (empty, sparse(empty)):
        rows = model.transform(data)
        assert rows.min() > 0 and rows.max() < 1e-3


def test_the_best_constant_of_a_vast_tensor():
    X = teracp.SparseTensor(np.random.default_rng(0).integers(5000, size=(100, 6)), np.ones(100), (5000,) * 6)
    info = teracp.cp(X, 1, loss="bernoulli", max_iter=2).info
    assert info.null_deviance == pytest.approx(200 * (1 - np.log(100 / 5000.0**6)))


def test_no_rate_rounds_to_zero_in_float32():
    X = teracp.SparseTensor(np.repeat(np.arange(2)[:, None], 6, axis=1), np.float32([1e6, 2e6]), (3,) * 6)
    assert teracp.cp(X, 2, loss="poisson", init="random").to_dense().min() > 0


@pytest.mark.parametrize("form", [np.asarray, sparse])
def test_starts_fixed_and_max_iter(form):
    X = form(counts())
    objectives = [teracp.cp(X, 4, loss="poisson", starts=starts, max_iter=3).info.objective for starts in (1, 2, 5, 20)]
    assert objectives == sorted(objectives, reverse=True) and objectives[-1] < objectives[0]
    first = teracp.cp(X, 3, loss="poisson", tol=0, max_iter=60)
    assert first.info.iterations == 60
    again = teracp.cp(X, 3, loss="poisson", init=first, fixed=[0, 2], starts=2)
    assert (again.factors[0] == first.factors[0]).all() and distance(again.to_dense(), first.to_dense()) < 1e-2


def test_weights_broadcast_and_zero_means_missing():
    X = counts()
    W = np.ones((15, 1))
    W[3] = 0
    spoilt, gaps = X.copy(), X.copy()
    spoilt[:, 3], gaps[:, 3] = -7, np.nan
    weighted = teracp.cp(spoilt, 2, loss="poisson", cell_weights=W, max_iter=10)
    assert weighted.info.weighted and weighted.info.unknown == [[], [3], []]
    np.testing.assert_allclose(weighted.to_dense(), teracp.cp(gaps, 2, loss="poisson", max_iter=10).to_dense(), 1e-6)


def test_labelled_weights_broadcast_by_name():
    xarray = pytest.importorskip("xarray")
    X = xarray.DataArray(counts((6, 6, 6)), dims=("a", "b", "c"), coords={"a": list("uvwxyz")})
    W = xarray.DataArray(np.arange(1.0, 7), coords={"a": list("uvwxyz")})
    named, placed = (teracp.cp(X, 2, cell_weights=given, max_iter=5) for given in (W, W.values[:, None, None]))
    assert named.info.objective == placed.info.objective
    with pytest.raises(ValueError, match="different labels in a"):
        teracp.cp(X, 2, cell_weights=W[::-1])


@pytest.mark.parametrize("shape", [(9, 7), (1, 8, 5), (3, 4, 2, 5, 3)])
@pytest.mark.parametrize("loss", ["poisson", "huber"])
def test_any_order_and_layout(shape, loss):
    X = np.asfortranarray(np.random.default_rng(0).poisson(2, shape), np.float32)
    model = teracp.cp(X, 2, loss=loss, ridge=0.1, nonneg=[1], max_iter=40)
    assert model.weights.dtype == np.float32 and (model.factors[1] >= 0).all()
    assert model.info.rel_error == pytest.approx(distance(model.to_dense(), X), rel=1e-5)
    assert model.info.deviance == pytest.approx(np.square(model.residuals(X)).sum(), rel=1e-4)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize(
    ("loss", "form"), [("poisson", sparse), ("poisson", np.asarray), ("gamma", np.asarray), ("huber", np.asarray)]
)
def test_exact_data_is_recovered_in_any_units(loss, form, scale):
    truth = scale * rates((12, 10, 8), 2)[0]
    assert distance(teracp.cp(form(truth), 2, loss=loss, init="random").to_dense(), truth) < 1e-3


@pytest.mark.parametrize("loss", ["poisson", "bernoulli", "negative_binomial", "huber"])
@pytest.mark.parametrize("value", [0, 1])
def test_constant_data(loss, value):
    X = np.full((4, 3, 2), float(value))
    for data in (X, sparse(X)):
        model = teracp.cp(data, 2, loss=loss, max_iter=40)
        assert model.to_dense() == pytest.approx(X, abs=0.02) and loss in repr(model)


class Counted:
    """A lazy source that can fail."""

    def __init__(self, array, fails_at=None):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.reads, self.fails_at = itertools.count(), fails_at

    def __getitem__(self, box):
        if next(self.reads) == self.fails_at:
            raise OSError("the disk is gone")
        return self.array[box]


@pytest.mark.parametrize("loss", ["poisson", "huber"])
def test_a_checkpoint_resumes_to_the_same_model(tmp_path, loss):
    X, options = counts(), {"loss": loss, "max_iter": 12, "checkpoint": tmp_path / "fit"}
    whole, resumed = Counted(X), Counted(X)
    expected = teracp.cp(whole, 2, **options | {"checkpoint": tmp_path / "other"})
    reads = next(whole.reads)
    with pytest.raises(OSError, match="the disk is gone"):
        teracp.cp(Counted(X, fails_at=reads - 3), 2, **options)
    assert (teracp.cp(resumed, 2, **options).to_dense() == expected.to_dense()).all()
    assert next(resumed.reads) < reads - 8
    for change in ({"loss": "squared"}, {"loss": "negative_binomial"}, {"cell_weights": 2}):
        with pytest.raises(ValueError, match="other data or settings"):
            teracp.cp(X, 2, **options | change)


def test_passes_and_memory_hold():
    X = counts((100, 100, 60))
    info = teracp.cp(X, 3, loss="poisson", method=teracp.Streamed(passes=6)).info
    assert info.passes <= 6 and info.stop_reason == "passes"
    model = teracp.cp(X[:9], 3, loss="huber", method=teracp.Streamed(passes=9))
    assert model.info.stop_reason == "passes"
    assert model.info.rel_error == pytest.approx(distance(model.to_dense(), X[:9]), rel=1e-5)
    tracemalloc.start()
    info = teracp.cp(Counted(X), 3, loss="poisson", memory="16MB", max_iter=1).info
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert info.passes and peak < 16e6
    with pytest.raises(MemoryError, match="needs"):
        teracp.cp(sparse(X), 3, loss="poisson", memory="1MB")


@needs_mpi
def test_several_processes_find_what_one_does():
    pytest.importorskip("mpi4py")
    done = mpiexec(2, Path(__file__).with_name("on_processes.py"), timeout=120)
    assert done.returncode == 0 and done.stdout.split() == ["same"] * 4, done.stdout + done.stderr


class Incomplete(Loss):
    def value(self, x, m):
        return abs(m - x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poison"}, "one of 'bernoulli'"),
        ({"loss": Huber}, "an instance"),
        ({"loss": Incomplete()}, "must define slope"),
        ({"loss": "bernoulli"}, r"\(\d+, \d+, \d+\) holds \d+, but the bernoulli loss needs 0 or 1"),
        ({"loss": "gamma"}, "gamma loss needs above zero"),
        ({"loss": "poisson", "prior": True}, "prior=True"),
        ({"loss": "poisson", "constraints": {0: teracp.Unimodal()}}, "Unimodal"),
        ({"loss": "poisson", "init": "hosvd"}, "hosvd"),
        ({"loss": "poisson", "method": teracp.GaussNewton()}, "GaussNewton"),
        ({"loss": "huber", "method": teracp.Paracomp()}, "Paracomp"),
        ({"cell_weights": np.ones(7)}, r"cell_weights.*\(7,\)"),
        ({"cell_weights": "heavy"}, "real numbers"),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse])
def test_refusals_name_their_cause(form, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        teracp.cp(form(counts()), 2, **options)


def test_a_bad_cell_or_weight_is_named():
    X = counts()
    X[4, 2, 1] = -1
    for data in (np.asfortranarray(X), sparse(X)):
        with pytest.raises(ValueError, match=r"\(4, 2, 1\) holds -1, but the poisson loss needs zero or more"):
            teracp.cp(data, 2, loss="poisson")
    with pytest.raises(ValueError, match=r"\[4, 2, 1\] is -1"):
        teracp.cp(X, 2, cell_weights=X)


def test_cuda_is_refused_by_name(cupy):
    with pytest.raises(ValueError, match="device='cuda'"):
        teracp.cp(counts(), 2, loss="poisson", device="cuda")


def test_the_shell_has_each_option(tmp_path, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as end:
            sys.exit(main([*map(str, words), "--json"]))
        printed = capsys.readouterr()
        return printed.err if end.value.code else json.loads(printed.out)

    np.save(tmp_path / "x.npy", counts())
    np.save(tmp_path / "w.npy", np.arange(1, 13))
    fit = ("fit", tmp_path / "x.npy", "-r", 2, "--max-iter", 5)
    found = run(*fit, "--loss", "huber", "--threshold", 2, "--cell-weights", tmp_path / "w.npy")
    assert found["loss_settings"] == {"threshold": 2} and found["weighted"] and found["deviance_explained"] > 0
    assert "--dispersion is for --loss negative_binomial" in run(*fit, "--dispersion", 1)
    assert "L-BFGS" in run("info", tmp_path / "x.npy", "--loss", "poisson")["plan"]
    (tmp_path / "t.csv").write_text("a,b,x,w\np,u,1,1\np,v,2,3\nq,u,2,1\nq,v,9,0\n")
    table = ("fit", tmp_path / "t.csv", "-r", 1, "--modes", "a,b", "--value", "x", "--no-prior")
    assert run(*table, "--weight", "w")["rel_error"] < 1e-3 < run(*table)["rel_error"]
