"""Large sparse fits that start from a sample."""

import numpy as np
import pytest
from generated import separate_blocks
from hypothesis import given
from hypothesis import strategies as st
from processes import mpiexec, needs_mpi

import teracp
from teracp.core.seams import Layout
from teracp.engines.sparse.cells import Cells
from teracp.engines.sparse.sample import Reservoir, slice_squares
from teracp.machine.threads import Threads, spans
from teracp.strategies import policy

SMALL = {"LEAST_SAMPLE": 4096, "SAMPLE_PER_COMPONENT": 1, "THINNING": 8}


@pytest.fixture
def small_samples(monkeypatch):
    for name, value in SMALL.items():
        monkeypatch.setattr(policy, name, value)


def events(seed=0):
    chunks = teracp.gallery.Events((400, 300, 200), 200_000, skew=1.2, communities=5, seed=seed)
    return teracp.SparseTensor(*map(np.concatenate, zip(*chunks)), chunks.shape)


def drawn(X, size, seed, step):
    with Threads(2) as threads:
        reservoir = Reservoir(slice_squares(Cells(X.coords, X.values, X.shape), threads), 1.0, size, seed, Layout())
    for part in spans(X.nnz, step):
        reservoir.offer(X.coords[part], X.values[part])
    coords, values, chances = reservoir.drawn()
    order = np.lexsort(coords.T)
    return coords[order], values[order], chances[order]


def noise(seed):
    rng = np.random.default_rng(seed)
    return teracp.SparseTensor(rng.integers(12, size=(500, 3)), rng.exponential(size=500), (12, 12, 12))


@given(st.integers(1, 300), st.integers(1, 200), st.integers(0, 99))
def test_the_sample_does_not_depend_on_the_pieces(size, step, seed):
    X = noise(seed)
    whole, in_pieces = drawn(X, size, seed, X.nnz), drawn(X, size, seed, step)
    assert len(whole[1]) == size
    assert all(map(np.array_equal, whole, in_pieces))
    assert np.array_equal(X.to_dense()[*whole[0].T], whole[1])


def test_values_over_their_chances_are_unbiased():
    X = noise(0)
    totals = [(values / chances).sum() for _, values, chances in (drawn(X, 100, seed, 200) for seed in range(300))]
    assert np.mean(totals) == pytest.approx(X.values.sum(), rel=0.02)


@pytest.mark.parametrize("options", [{}, {"nonneg": True}, {"starts": 2}])
@pytest.mark.parametrize("seed", range(3))
def test_it_fits_as_well_in_few_sweeps(seed, options, request):
    X = events(seed)
    whole = teracp.cp(X, 5, seed=seed, **options)
    request.getfixturevalue("small_samples")
    model = teracp.cp(X, 5, seed=seed, **options)
    assert "sample" in model.info.seconds and model.info.iterations <= 4
    assert 1 - model.info.rel_error > 0.995 * (1 - whole.info.rel_error)
    residual = X.to_dense() - model.to_dense()
    assert model.info.rel_error == pytest.approx(np.linalg.norm(residual) / X.norm(), rel=1e-9)


def test_values_that_are_all_alike_are_fitted_whole(request, monkeypatch):
    X = teracp.SparseTensor(events().coords, np.ones(events().nnz))
    whole = teracp.cp(X, 5)
    request.getfixturevalue("small_samples")
    model = teracp.cp(X, 5)
    assert "sample" in model.info.seconds and np.array_equal(model.weights, whole.weights)


@pytest.mark.parametrize("nonneg", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_components_too_weak_for_the_sample_are_found(small_samples, seed, nonneg):
    model = teracp.cp(separate_blocks(6, 22, seed), 6, seed=seed, nonneg=nonneg)
    assert "sample" in model.info.seconds and model.info.rel_error < 1e-7


def test_a_sample_that_does_not_serve_leaves_the_fit_as_without_one(request, monkeypatch):
    X = events()
    whole = teracp.cp(X, 5)
    request.getfixturevalue("small_samples")
    assert not np.array_equal(teracp.cp(X, 5).weights, whole.weights)
    monkeypatch.setattr(policy, "SERVED", policy.SERVED._replace(first=policy.SERVED.last + 1))
    model = teracp.cp(X, 5)
    assert "sample" in model.info.seconds and np.array_equal(model.weights, whole.weights)


ON_RANKS = f"""
import sys, numpy as np, teracp
from mpi4py import MPI
from teracp.strategies import policy
vars(policy).update({SMALL})
X = teracp.load(sys.argv[1])
if model := teracp.cp(X, 5, comm=MPI.COMM_WORLD):
    assert "sample" in model.info.seconds
    assert np.allclose(model.weights, teracp.cp(X, 5).weights, rtol=1e-6)
"""


@needs_mpi
def test_processes_draw_the_serial_sample(tmp_path):
    teracp.save(events(), tmp_path / "x.tcs")
    done = mpiexec(3, "-c", ON_RANKS, tmp_path / "x.tcs")
    assert not done.returncode, done.stderr
