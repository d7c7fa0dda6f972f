"""The compiled least-squares update against plain formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import teracp
from teracp.core.algebra import khatri_rao
from teracp.objectives.fused import mover
from teracp.objectives.update import LeastSquares


def padded(matrix, dtype):
    """As a view of wider rows, which must be neither read nor written."""
    whole = np.full((len(matrix), matrix.shape[1] + 3), np.nan, dtype)
    whole[:, :-3] = matrix
    return whole[:, :-3]


@pytest.mark.parametrize("dtype", [np.dtype("f8"), np.dtype("f4")])
@given(
    rank=st.sampled_from([1, 5, 8, 16, 17, 50, 128]),
    count=st.sampled_from([2, 33, 1100]),
    relax=st.sampled_from([1.0, 1.6]),
    following=st.booleans(),
    dead=st.booleans(),
    seed=st.integers(0, 99),
)
def test_rows_and_sums(dtype, rank, count, relax, following, dead, seed):
    rng = np.random.default_rng(seed)
    others = rng.standard_normal((3 * rank, rank))
    rhs, rows = (padded(rng.standard_normal((count, rank)), dtype) for _ in range(2))
    if dead:
        others[:, seed % rank] = rhs[:, seed % rank] = 0
    gram, old = others.T @ others, rows.astype(np.float64)
    sums = mover(LeastSquares(dtype), gram, relax, following)(rhs, rows)
    expected, new = old + relax * (rhs - old @ gram) @ np.linalg.pinv(gram), rows.astype(np.float64)
    np.testing.assert_allclose(
        new, expected, atol=(1e-10 if dtype.itemsize == 8 else 2e-5) * np.abs([expected, old]).max()
    )
    assert np.isnan(rows.base[:, rank:]).all()
    np.testing.assert_allclose(sums[:-1].reshape(rank, rank), new.T @ new, atol=1e-12 * np.square(new).sum())

    def cost(point):
        return np.vdot(point @ gram - 2 * rhs, point)

    assert sums[-1] == pytest.approx(cost(new) - following * cost(old), rel=1e-9, abs=1e-9)


@given(st.sampled_from([4, 20, 60]), st.sampled_from([1, 3]), st.integers(0, 99))
def test_a_singular_system_is_solved(rank, span, seed):
    rng = np.random.default_rng(seed)
    others = rng.random((span, rank)) * 10.0 ** rng.integers(-3, 4, rank)
    data, rows = rng.standard_normal((1100, span)), padded(np.zeros((1100, rank)), np.float64)
    for _ in range(3):  # each move corrects the last
        mover(LeastSquares(rows.dtype), others.T @ others, 1.0, False)(padded(data @ others, rows.dtype), rows)
    np.testing.assert_allclose(rows @ others.T, data, atol=1e-5)


@pytest.mark.parametrize("size", [1e-120, 1.0, 1e120])
def test_only_what_adds_nothing_to_the_model_vanishes(size):
    """``size`` is that of the other modes' columns."""
    rhs, rows = padded(np.array([[1e-30, -1e-110], [1e-110, -1e-30]]) * size, "f8"), padded(np.zeros((2, 2)), "f8")
    mover(LeastSquares(rows.dtype), np.eye(2) * size**2, 1.0, False)(rhs, rows)
    np.testing.assert_allclose(rows * size, [[1e-30, 0], [0, -1e-30]])


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_fit_takes_the_steps_of_the_plain_update(accelerate):
    rng = np.random.default_rng(0)
    X = rng.random((12, 20, 5000)) * (rng.random((12, 20, 5000)) < 0.3)
    start = [rng.standard_normal((length, 16)) for length in X.shape]
    options = {"method": teracp.ALS(accelerate=accelerate), "init": (None, start), "tol": 0, "max_iter": 8}
    sparse = teracp.cp(teracp.SparseTensor(np.argwhere(X), X[X != 0], X.shape), 16, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("teracp.solvers.point.FUSED_RANK", {8: 0})
        plain = teracp.cp(teracp.SparseTensor(np.argwhere(X), X[X != 0], X.shape), 16, **options)
    np.testing.assert_allclose(sparse.info.history, plain.info.history, rtol=1e-10)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=4), st.sampled_from([1, 8, 9]), st.sampled_from("CF"))
def test_khatri_rao(lengths, rank, order):
    matrices = [np.asarray(np.random.default_rng(n).random((n, rank)), order=order) for n in lengths]
    expected = [np.prod([m[i] for m, i in zip(matrices, cell)], axis=0) for cell in np.ndindex(*lengths)]
    np.testing.assert_allclose(khatri_rao(matrices), expected)
