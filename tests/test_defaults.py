"""What one call with no options must get right."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from reference import K, Lazy, full, random_factors, sparse, true_error

import teracp
from teracp.gallery import planted
from teracp.machine.progress import Progress

KINDS = {"dense": lambda X: X, "fortran": np.asfortranarray, "sparse": sparse, "lazy": Lazy}
kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
pytestmark = pytest.mark.usefixtures("device")


def test_amino_acids(shared):
    assert teracp.cp(teracp.load(shared / "dense/amino.mat"), 3).info.fit >= 0.97495


def test_flights(flights):
    model = teracp.cp(flights, 8)
    assert (flights.nnz, flights.shape) == (14_775, (16, 105, 20, 12))
    assert flights.norm() == pytest.approx(3412.279, abs=1e-3)
    assert model.info.fit >= 0.328
    assert model.info.rel_error == pytest.approx(true_error(flights.to_dense(), model), rel=1e-10)


def test_a_repeated_coordinate_is_summed():
    X = teracp.SparseTensor([[0, 1, 1], [0, 1, 1]], [1, 2], (2, 2, 2))
    assert (X.nnz, X.values.tolist()) == (1, [3])
    assert teracp.cp(X, 1).info.fit == pytest.approx(1, abs=1e-9)


@kinds
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fill", [0, 1])
def test_constant_tensors(kind, dtype, fill):
    model = teracp.cp(kind(np.full((2, 3, 4), fill, dtype)), 2)
    assert model.info.rel_error < 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(model.to_dense(), fill, atol=1e-5)
    np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in model.factors], 1, rtol=1e-6)


@kinds
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [*((s, d) for s in (1e-30, 1e-9, 1, 1e30) for d in ("f4", "f8")), (1e-300, "f8"), (1e300, "f8"), (20, "u1")],
)
def test_scale_moves_only_the_weight(kind, scale, dtype):
    model = teracp.cp(kind((K * scale).astype(dtype)), 1)
    assert float(model.weights[0]) / scale == pytest.approx(18.70829, rel=1e-5)
    assert model.factors[0].dtype == ("f4" if dtype == "f4" else "f8")
    for factor, vector in zip(model.factors, ([1, 2], [1, 2, 3], [1, 2])):
        np.testing.assert_allclose(factor[:, 0], vector / np.linalg.norm(vector), rtol=1e-5)
    assert model.info.rel_error < 1e-6


def test_booleans_and_lists():
    assert teracp.cp(np.ones((2, 3, 2), bool), 1).weights == pytest.approx(12**0.5)
    assert teracp.cp(K.tolist(), 1).weights == pytest.approx(18.70829)


@pytest.mark.parametrize("method", [None, teracp.ALS(), teracp.GaussNewton(), teracp.Streamed()])
@pytest.mark.parametrize("noise", [0, 1e-4])
def test_float32_error_is_the_real_one(method, noise):
    X = planted((30, 40, 50), 4, noise=noise, dtype="f4")[...]
    model = teracp.cp(X, 4, method=method)
    assert 0 < model.info.rel_error < 2e-6 + noise and model.info.stop_reason != "max_iter"
    assert model.info.history[-1] == pytest.approx(model.info.rel_error, rel=0.01, abs=3e-7)
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=0.01, abs=1e-7)


@kinds
def test_repeats_to_the_bit_and_disturbs_nothing(kind):
    X = planted((90, 80, 70), 3, noise=1)[...]
    start = (np.ones(3), random_factors(X.shape, 3))
    copies = X.copy(), [factor.copy() for factor in start[1]]
    np.random.seed(5)  # noqa: NPY002
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    for init in (None, start):
        first, second = (teracp.cp(kind(X), 3, init=init, threads=3) for _ in range(2))
        assert all(
            np.array_equal(a, b) for a, b in zip([first.weights, *first.factors], [second.weights, *second.factors])
        )
    assert np.array_equal(X, copies[0]) and all(map(np.array_equal, start[1], copies[1]))
    assert np.random.random() == np.random.RandomState(5).random()  # noqa: NPY002
    assert [pool["num_threads"] for pool in threadpoolctl.threadpool_info()][: len(pools)] == pools
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: teracp.cp(K, 0), "rank must be at least 1"),
        (lambda: teracp.cp(K, 2.5), "rank must be a whole number"),
        (lambda: teracp.cp(K, 10**9), "rank must be at most"),
        (lambda: teracp.cp(K[0, 0], 1), "from 2 to 64 modes"),
        (lambda: teracp.cp(K[:0], 1), "length of mode 0"),
        (lambda: teracp.cp(K * 1j, 1), "complex"),
        (lambda: teracp.cp(K * np.inf, 1), "infinity"),
        (lambda: teracp.cp(K * np.inf, 1, method=teracp.Streamed()), "infinity"),
        (lambda: teracp.cp(K * np.nan, 1), "every cell is missing"),
        (lambda: teracp.cp("x.tns", 1), "teracp.load"),
        (lambda: teracp.cp(K, 1, init=(None, random_factors((2, 4, 2), 1)), fixed=[1]), "mode 1 is fixed"),
        (lambda: teracp.cp(K, 2, init=(None, random_factors(K.shape, 1))), r"not \(2, 2\)"),
        (lambda: teracp.cp(K, 1, init="svd"), "init must be"),
        (lambda: teracp.cp(K, 1, method="als"), "method must be"),
        (lambda: teracp.cp(K, 1, memory="lots"), "memory must be"),
        (lambda: teracp.cp(K, 1, tol=-1), "tol must be"),
        (lambda: teracp.cp(K, 1, fixed=[0]), "fixed needs init"),
        (lambda: teracp.cp(K, 1, nonneg=0), r"give False, or \[0\]"),
        (lambda: teracp.cp(K, 1, nonneg=np.int64(1)), r"give True, or \[1\]"),
        (lambda: teracp.cp(K, 1, prior="yes"), "prior must be"),
        (lambda: teracp.cp(K, 1, prior=True, ridge=1), "two priors"),
        (lambda: teracp.cp(np.full((9, 9, 9), 1e308), 1), "too large for float64"),
        (lambda: teracp.cp(sparse(np.full((9, 9, 9), 1e308)), 1), "too large for float64"),
        (lambda: teracp.cp(np.full((9, 9, 9), 1e308), 1, method=teracp.Streamed()), "too large for float64"),
        (lambda: teracp.cp(K, 1, method=teracp.Paracomp(), tol=1e-3), "Paracomp cannot honour tol"),
        (lambda: teracp.cp(K, 1, method=teracp.Paracomp(), max_iter=5), "Paracomp cannot honour max_iter"),
        (lambda: teracp.select_rank(K, [1], checkpoint="c"), "cannot honour checkpoint"),
        (lambda: teracp.cp(K, 1, nonneg=[3]), "mode must be at most 2"),
        (lambda: teracp.cp(K, 1, method=teracp.ALS("csf")), "for sparse tensors"),
        (lambda: teracp.cp(sparse(K), 1, method=teracp.Paracomp()), "for dense data"),
        (lambda: teracp.SparseTensor([[0, -1]], [1], (2, 2)), "negative index -1 in mode 1"),
        (lambda: teracp.SparseTensor([[0, 2]], [1], (2, 2)), "index 2 is out of range for mode 1"),
        (lambda: teracp.SparseTensor([[0, 0.5]], [1], (2, 2)), "whole numbers"),
        (lambda: teracp.SparseTensor([[0, 1]], [np.inf], (2, 2)), "infinite"),
        (lambda: teracp.SparseTensor([[0, 1]], [np.nan], (2, 2)), "absent='missing'"),
        (lambda: teracp.SparseTensor([[0, 1]], [1j], (2, 2)), "complex"),
        (lambda: teracp.SparseTensor([[0, 1]], [1, 2], (2, 2)), "1 coordinates"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


@kinds
@pytest.mark.filterwarnings("ignore::teracp.ConvergenceWarning")
def test_diverging_components_are_reported(kind):
    X = np.zeros((2, 2, 2))
    X[0, 0, 1] = X[0, 1, 0] = X[1, 0, 0] = 1
    with pytest.warns(teracp.DegeneracyWarning, match="diverging and cancel"):
        assert "cancel" in repr(teracp.cp(kind(X), 2))


def test_hitting_max_iter_is_said(flights):
    with pytest.warns(teracp.ConvergenceWarning, match="max_iter=2"):
        model = teracp.cp(flights, 8, max_iter=2)
    assert (model.info.stop_reason, model.info.iterations) == ("max_iter", 2)


def test_the_model_is_canonical_and_suits_tensorly():
    tensorly = pytest.importorskip("tensorly")

    truth = planted((9, 8, 7, 6), 3, weights=[1, -5, 3])
    first, second = (teracp.cp(truth[...], 3, init="random", seed=seed, starts=3) for seed in (1, 2))
    assert (np.diff(first.weights) < 0).all()
    for ours, theirs in zip(first.factors, second.factors):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    np.testing.assert_allclose(tensorly.cp_to_tensor(first), truth[...], atol=1e-9)
    np.testing.assert_allclose(first.predict([[8, 0, 3, 5]]), full(first)[8, 0, 3, 5])


@pytest.mark.parametrize("kind", [np.asarray, sparse])
def test_ctrl_c_hands_over_the_model_so_far(kind, monkeypatch):
    X = np.random.default_rng(0).random((20, 20, 20))
    monkeypatch.setattr(Progress, "step", lambda _, number, error: number == 3 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(teracp.Interrupted) as caught:
        teracp.cp(kind(X), 4, tol=0)
    model = caught.value.model
    assert model.info.stop_reason == "interrupted" and model.info.iterations <= 3
    assert model.info.rel_error == pytest.approx(true_error(X, model))


def test_two_threads_at_once(flights):
    alone = teracp.cp(flights, 4).weights
    with ThreadPoolExecutor(2) as pool:
        assert all(np.array_equal(m.weights, alone) for m in pool.map(lambda _: teracp.cp(flights, 4), range(4)))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("teracp")]


@pytest.mark.cpu_only  # CUDA does not survive a fork
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_after_fork():
    X = sparse(planted((60, 60, 60), 2)[...])
    weights = teracp.cp(X, 2).weights
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if np.array_equal(teracp.cp(X, 2).weights, weights) else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.cpu_only
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scaled_model_serves_after_fork():
    X = planted((9, 8, 7), 2)[...]
    model = teracp.cp(X, 2, scale=0)
    scores = model.transform(X, 0)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        os._exit(0 if np.array_equal(model.transform(X, 0), scores) else 1)
    assert os.waitpid(child, 0)[1] == 0
