"""An array that is mostly gaps, fitted as the list of its known cells at a size made small."""

import numpy as np
import pytest

import teracp
from teracp.core.algebra import reconstruct
from teracp.strategies import policy


@pytest.mark.parametrize(("dtype", "order", "size"), [("f8", "C", 1e200), ("f4", "F", 1)])
def test_the_list_gives_the_model_that_the_array_does(monkeypatch, dtype, order, size):
    rng = np.random.default_rng(0)
    clean = reconstruct([rng.random((length, 2)) ** 2 for length in (30, 26, 22)])
    X = size * (clean + 0.01 * rng.standard_normal(clean.shape))
    X[rng.random(X.shape) < 0.85] = X[:, 3] = np.nan
    X = X.astype(dtype, order=order)
    whole = teracp.cp(X, 2, init="random")
    monkeypatch.setattr(policy, "LISTED_WORK", 0)
    listed = teracp.cp(X, 2, init="random")
    assert "dense" in whole.info.engine and "dense" not in listed.info.engine
    assert listed.info.rel_error == pytest.approx(whole.info.rel_error, rel=1e-3)
    assert (listed.info.known, listed.info.unknown, listed.info.nnz) == (whole.info.known, [[], [3], []], None)
    assert listed.weights.dtype == dtype and teracp.match(listed, whole).score > 0.999
