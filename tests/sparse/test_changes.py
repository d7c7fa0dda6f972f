"""A SparseTensor either refuses a change, or forgets all that was prepared before it."""

import copy
import dataclasses
import os
import pickle

import numpy as np
import pytest
from reference import sparse, true_error

import teracp
from teracp.core import sealed
from teracp.core.axes import Axes


@pytest.fixture
def X():
    """Fitted once, so that it holds a plan."""
    rng = np.random.default_rng(0)
    tensor = sparse(rng.poisson(0.5, (9, 8, 7)) * 10.0)
    assert_honest(tensor)
    return tensor


def assert_honest(X):
    model = teracp.cp(X, 2, tol=0, max_iter=5)
    assert model.shape == X.shape and model.info.rel_error == pytest.approx(true_error(X.to_dense(), model))
    return model


def test_assigned_values_are_copied_and_fitted(X):
    expected, values = np.log1p(X.to_dense()), np.log1p(X.values)
    X.values = values
    values[:] = 7
    assert np.array_equal(X.to_dense(), expected)
    assert_honest(X)


def test_assigned_absent_and_axes_are_fitted(X):
    X.absent = "missing"
    assert assert_honest(X).info.known == X.nnz
    X.axes = dataclasses.replace(X.axes, names=("a", "b", "c"))
    assert assert_honest(X).modes == ("a", "b", "c")
    X.absent, X.axes = "zero", Axes.of((10, 8, 7))
    assert_honest(X)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("values", lambda X: X.values[1:], "coordinates, but values has shape"),
        ("values", lambda X: X.values * np.nan, "is NaN"),
        ("coords", lambda X: X.coords + 1000, "make a new SparseTensor"),
        ("absent", lambda X: "none", "absent must be"),
        ("axes", lambda X: Axes.of((2, 2, 2)), "out of range"),
        ("axes", lambda X: Axes(X.shape, None, (np.arange(2), None, None)), "cannot take labels"),
    ],
)
def test_a_bad_assignment_changes_nothing(X, name, value, cause):
    before = X.to_dense()
    with pytest.raises((ValueError, AttributeError), match=cause):
        setattr(X, name, value(X))
    assert np.array_equal(X.to_dense(), before)


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, lambda X: pickle.loads(pickle.dumps(X))])
def test_copies_are_read_only_and_independent(X, twin):
    other, before = twin(X), X.to_dense()
    for array in (X.coords, X.values, other.coords, other.values):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 10**6
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    other.values = np.sqrt(other.values)
    assert_honest(other)
    assert np.array_equal(X.to_dense(), before) and X.prepared


def test_arrays_that_the_caller_keeps_are_not_shared(X):
    coords, values = X.coords.copy(), X.values.copy()
    other = teracp.SparseTensor.from_sorted(coords[:], values[:], X.axes, "zero")
    coords[:], values[:] = 10**6, 0
    assert np.array_equal(other.to_dense(), X.to_dense())


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("change", ["edited", "cut short", "replaced"])
def test_a_mapped_file_cannot_change_a_tensor(X, tmp_path, monkeypatch, large, change):
    monkeypatch.setattr(sealed, "COPIED_BYTES", 0 if large else 10**6)
    path = tmp_path / "x.tcs"
    teracp.save(X, path)
    os.utime(path, (0, 0))
    mapped = teracp.load(path)
    assert_honest(mapped)
    if change == "replaced":
        teracp.save(sparse(np.ones((2, 2))), path)
    else:
        path.write_bytes(b"\x7f" * (path.stat().st_size if change == "edited" else 0))
    if large and change != "replaced":
        with pytest.raises(ValueError, match=r"x\.tcs has changed .* load it again"):
            teracp.cp(mapped, 2)
    else:
        assert np.array_equal(mapped.to_dense(), X.to_dense())
