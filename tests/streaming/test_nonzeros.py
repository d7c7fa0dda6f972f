"""Sparse tensors out of core, against the same fits in memory."""

import os
import signal
import subprocess
import sys
import zipfile

import generated
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from processes import mpiexec, needs_mpi

import teracp
from teracp import ALS, Streamed
from teracp.core.seams import collect
from teracp.engines.resources import Resources
from teracp.engines.runs import scanner as scanners
from teracp.engines.runs.plan import RunPlan
from teracp.engines.runs.problem import RunsProblem
from teracp.engines.runs.reader import Runs
from teracp.machine.memory import NotEnoughMemory
from teracp.machine.monitor import Monitor
from teracp.machine.progress import Progress
from teracp.machine.threads import SERIAL

pytestmark = pytest.mark.filterwarnings("ignore::teracp.ConvergenceWarning", "ignore::teracp.DegeneracyWarning")


def events(count=60_000, shape=(300, 200, 100), seed=0):
    chunks = teracp.gallery.Events(shape, count, skew=1.0, communities=4, seed=seed)
    return teracp.SparseTensor(*map(np.concatenate, zip(*chunks)), chunks.shape)


def ratings():
    coords, values, shape = generated.ratings(count=30_000, shape=(300, 200, 4))
    return generated.split(coords, values, shape)


def start(X, rank):
    return np.ones(rank), [np.random.default_rng(mode).random((length, rank)) for mode, length in enumerate(X.shape)]


def true_error(X, model):
    return reference.true_error(X.to_dense(), model)


@pytest.fixture(scope="module")
def X():
    return events()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Large enough to be mapped."""
    path = tmp_path_factory.mktemp("runs") / "large.tcs"
    teracp.save(events(3_500_000, (3000, 2000, 1000)), path)
    return path


def problem_of(X, run, lanes, window):
    resources = Resources(1 << 30, SERIAL, Monitor(Progress(False)))
    return RunsProblem(scanners.RunScanner(Runs(X, X.axes), RunPlan(run, lanes, window, 0), resources, None))


@given(
    st.lists(st.integers(1, 9), min_size=3, max_size=3),
    st.sampled_from([3, 110]),
    st.integers(1, 40),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_products_and_residual_are_the_plain_ones(shape, rank, run, lanes, seed):
    rng = np.random.default_rng(seed)
    X = teracp.SparseTensor(rng.integers(shape, size=(90, 3)), rng.standard_normal(90), shape)
    factors, problem = reference.random_factors(shape, rank, seed), problem_of(X, run, lanes, 9)
    engine = problem.engine(factors)
    for mode in range(3):
        assert np.allclose(collect(engine, mode), reference.mttkrp(X.coords, X.values, factors, mode))
    residual = X.to_dense() - np.einsum("ir,jr,kr->ijk", *factors)
    assert problem.residual(factors) == pytest.approx(np.square(residual).sum())


@given(st.sampled_from([3, 11]), st.integers(1, 40), st.integers(1, 3), st.integers(1, 8), st.integers(0, 99))
def test_each_rows_equations_are_the_plain_ones_in_any_window(rank, run, lanes, window, seed):
    rng, shape = np.random.default_rng(seed), (8, 5, 7)
    X = teracp.SparseTensor(rng.integers(shape, size=(60, 3)), rng.standard_normal(60), shape, absent="missing")
    factors = reference.random_factors(shape, rank, seed)
    engine = problem_of(X, run, lanes, window).engine(factors)
    for mode in range(3):
        z = np.prod([factor[X.coords[:, m]] for m, factor in enumerate(factors) if m != mode], axis=0)
        grams = np.zeros((shape[mode], rank, rank))
        np.add.at(grams, X.coords[:, mode], z[:, :, None] * z[:, None])
        _, rhs, found = zip(*engine.equations(mode, lambda *block: block))
        assert np.allclose(np.concatenate(rhs), reference.mttkrp(X.coords, X.values, factors, mode))
        assert np.allclose(np.concatenate(found), grams)


@pytest.mark.parametrize("options", [{}, {"nonneg": True}, {"ridge": 0.5}])
def test_sweeps_are_those_in_memory(X, options):
    same = {"init": start(X, 4), "tol": 0, "max_iter": 6, **options}
    streamed, held = teracp.cp(X, 4, method=Streamed(), **same), teracp.cp(X, 4, method=ALS(), **same)
    assert streamed.info.history == pytest.approx(held.info.history, rel=1e-9)
    assert streamed.info.rel_error == pytest.approx(true_error(X, streamed), rel=1e-9)
    assert (streamed.info.method, streamed.info.nnz) == ("Streamed", X.nnz)


@pytest.mark.parametrize("loss", ["poisson", "bernoulli"])
def test_multiplicative_updates_are_those_in_memory(X, loss):
    X = teracp.SparseTensor(X.coords, np.sign(X.values), X.shape) if loss == "bernoulli" else X
    same = {"loss": loss, "init": start(X, 4), "tol": 1e-12, "max_iter": 6}
    streamed, held = teracp.cp(X, 4, method=Streamed(), **same), teracp.cp(X, 4, **same)
    assert streamed.info.objectives == pytest.approx(held.info.objectives, rel=1e-9)
    assert streamed.info.passes > 18


@pytest.mark.parametrize("loss", ["squared", "poisson", "huber"])
def test_ratings_predict_as_well_as_in_memory(loss):
    train, cells, values = ratings()
    streamed, held = (teracp.cp(train, 4, loss=loss, method=method) for method in (Streamed(), None))
    assert generated.rmse(streamed, cells, values) < 1.02 * generated.rmse(held, cells, values)
    assert streamed.info.rel_error == pytest.approx(true_error(train, streamed), rel=1e-6)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_extreme_values(X, size):
    plain, scaled = (teracp.cp(teracp.SparseTensor(X.coords, X.values * s), 3, method=Streamed()) for s in (1, size))
    assert scaled.weights / size == pytest.approx(plain.weights, rel=1e-4)


def test_an_exact_tensor_is_found_and_measured():
    factors = [np.random.default_rng(n).random((n, 3)) * (np.arange(n)[:, None] % 3 == range(3)) for n in (30, 33, 36)]
    X = reference.sparse(np.einsum("ir,jr,kr->ijk", *factors))
    model = teracp.cp(X, 3, method=Streamed())
    assert true_error(X, model) < 1e-7 and model.info.rel_error < 1e-7


def test_a_tensor_of_zeros():
    model = teracp.cp(teracp.SparseTensor(np.empty((0, 3), int), [], (4, 5, 6)), 2, method=Streamed())
    assert not model.weights.any()


@pytest.mark.parametrize("spread", [10_000, 10**12])
def test_raw_ids_keep_only_their_rows(X, spread):
    raw = teracp.SparseTensor(X.coords * np.array([spread, 1, 1]), X.values)
    same = {"init": start(X, 3), "tol": 0, "max_iter": 3, "method": Streamed()}
    model = teracp.cp(raw, 3, **same | {"init": "random"})
    assert np.array_equal(model.labels[0], spread * np.arange(X.shape[0]))
    assert model.info.rel_error == teracp.cp(X, 3, **same | {"init": "random"}).info.rel_error


@pytest.mark.parametrize("passes", [4, 5, 9, 20])
def test_passes_are_bounded_and_the_error_is_the_models(X, passes):
    model = teracp.cp(X, 4, method=Streamed(passes), tol=1e-12)
    assert model.info.passes <= passes and model.info.stop_reason == "passes"
    assert model.info.rel_error == pytest.approx(true_error(X, model), rel=1e-9)


def test_too_few_passes_are_refused_with_the_least(X):
    with pytest.raises(ValueError, match=r"passes=2 .* at least 4"):
        teracp.cp(X, 4, method=Streamed(2))


@pytest.mark.parametrize("option", [{"scale": 0}, {"init": "hosvd"}, {"device": "cuda"}])
def test_what_cannot_be_streamed_is_named(X, option):
    with pytest.raises(ValueError, match=f"cannot be streamed with .*{next(iter(option))}"):
        teracp.cp(X, 4, method=Streamed(), **option)


def interrupt_after(monkeypatch, runs):
    """Ctrl-C, as that many runs have been read. Returns a list with an item for each."""
    read, seen = Runs.read, []

    def counting(self, part):
        seen.append(part)
        if len(seen) == runs:
            os.kill(os.getpid(), signal.SIGINT)
        return read(self, part)

    monkeypatch.setattr(Runs, "read", counting)
    monkeypatch.setattr(scanners, "RUNS_A_ROUND", 1)
    return seen


@pytest.mark.parametrize("kind", ["squared", "poisson", "ratings"])
def test_a_checkpoint_resumes_to_the_same_model(X, kind, tmp_path, monkeypatch):
    data = ratings()[0] if kind == "ratings" else X
    options = {"loss": kind.replace("ratings", "squared"), "max_iter": 8, "tol": 0, "threads": 2}
    with monkeypatch.context() as patch:
        seen = interrupt_after(patch, 0)
        whole = teracp.cp(data, 3, method=Streamed(), **options)
    with monkeypatch.context() as patch, pytest.raises(teracp.Interrupted) as stop:
        interrupt_after(patch, 2 * len(seen) // 3)
        teracp.cp(data, 3, checkpoint=tmp_path / "c", **options)
    assert stop.value.model.info.rel_error == pytest.approx(true_error(data, stop.value.model), rel=1e-6)
    again = interrupt_after(monkeypatch, 0)
    resumed = teracp.cp(data, 3, checkpoint=tmp_path / "c", **options)
    assert resumed.weights == pytest.approx(whole.weights, rel=1e-8)
    assert len(again) < 0.5 * len(seen)


def test_a_checkpoint_of_other_data_is_refused(X, tmp_path):
    teracp.cp(X, 3, checkpoint=tmp_path / "c", max_iter=2)
    other = teracp.SparseTensor(X.coords, X.values + (np.arange(X.nnz) == 777), X.shape)
    with pytest.raises(ValueError, match=r"other data or settings \(contents\)"):
        teracp.cp(other, 3, checkpoint=tmp_path / "c", max_iter=2)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_full_journal_holds_the_best_point(X, loss, tmp_path, monkeypatch):
    monkeypatch.setattr(scanners, "JOURNAL_BYTES", 20_000)
    monkeypatch.setattr("teracp.engines.streamed.checkpoint.Journal.due", lambda _: True)
    options = {"loss": loss, "tol": 0, "checkpoint": tmp_path / "c"}
    first = teracp.cp(X, 3, max_iter=6, **options)
    assert len(zipfile.ZipFile(tmp_path / "c").namelist()) == 1 + X.ndim
    assert teracp.cp(X, 3, max_iter=1, **options).info.objective <= first.info.objective


BOUND = """
import sys, teracp
def peak(name): return 1024 * int(next(line for line in open("/proc/self/status") if name in line).split()[1])
path, loss = sys.argv[1:]
X = teracp.load(path)
fit = lambda: teracp.cp(X, 8, loss=loss, memory="28MB", threads=2, max_iter=5)
fit()
open("/proc/self/clear_refs", "w").write("5")
before = peak("VmRSS")
print(fit().info.passes, peak("VmHWM") - before, peak("RssFile"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_file_that_does_not_fit_is_streamed_within_the_bound(large, loss):
    assert large.stat().st_size > 28e6
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", BOUND, large, loss], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    passes, added, _ = map(float, done.stdout.split())
    assert passes > 3 and added < 28e6


def test_the_default_is_as_good_as_in_memory_in_few_passes(large):
    X = teracp.load(large)
    streamed, held = teracp.cp(X, 4, memory="30MB"), teracp.cp(X, 4, method=ALS(), starts=2)
    assert 1 - streamed.info.rel_error > 0.995 * (1 - held.info.rel_error)
    assert streamed.info.passes < 30


def test_too_little_memory_is_refused_with_what_streaming_needs(large):
    X = teracp.load(large)
    with pytest.raises(NotEnoughMemory, match="streaming") as refusal:
        teracp.cp(X, 4, memory="1MB")
    assert teracp.cp(X, 4, memory=int(refusal.value.needed), max_iter=1).info.method == "Streamed"


ON_RANKS = """
import sys, numpy as np, teracp
from mpi4py import MPI
X, world = teracp.load(sys.argv[1]), MPI.COMM_WORLD
known = teracp.SparseTensor(X.coords, X.values, X.shape, absent="missing")
mine = slice(*[(0, 0), (0, 900), (900, None)][world.rank])
share = teracp.SparseTensor(X.coords[mine], X.values[mine], X.shape, absent="missing")
streamed = {"method": teracp.Streamed(), "max_iter": 4}
for own, whole, options in [
    (X, X, streamed | {"checkpoint": sys.argv[2]}),
    (X, X, streamed | {"loss": "poisson", "tol": 0}),
    (share, known, streamed),
    (X, X, {"method": teracp.ALS(), "max_iter": 4}),
]:
    model = teracp.cp(own, 3, comm=world, **options)
    if not world.rank:
        alone = teracp.cp(whole, 3, **options | {"checkpoint": None})
        assert np.allclose(model.weights, alone.weights, rtol=1e-6), options
try:
    teracp.cp(known, 3, comm=world, **streamed)
except ValueError as error:
    print(error)
"""


@needs_mpi
def test_processes_give_the_serial_model(X, tmp_path):
    teracp.save(X, tmp_path / "x.tcs")
    done = mpiexec(3, "-W", "ignore", "-c", ON_RANKS, tmp_path / "x.tcs", tmp_path / "c")
    assert not done.returncode, done.stderr
    assert "separate parts" in done.stdout
