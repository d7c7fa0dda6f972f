"""Plain checks of constrained models, and data for them."""

import numpy as np

import teracp
from teracp import L1, Orthogonal, Simplex, Smooth, Unimodal

#: Options of ``cp``.
CASES = {
    "smooth": {"constraints": {1: Smooth()}},
    "unimodal": {"constraints": {1: Unimodal()}},
    "l1": {"constraints": {1: L1(0.3), 2: L1(0.1)}},
    "orthogonal": {"constraints": {1: Orthogonal()}},
    "disjoint": {"constraints": {1: Orthogonal()}, "nonneg": True},
    "simplex": {"constraints": {1: Simplex()}},
    "smooth simplex": {"constraints": {1: [Simplex(), Smooth(0.5)]}},
    "all": {
        "constraints": {0: Simplex(), 1: [Smooth(2), Unimodal(), L1(0.05)], 2: Smooth(0.1)},
        "nonneg": True,
        "ridge": 0.01,
    },
}


def peaks(seed=0, shape=(16, 24, 12), rank=3, noise=0.05):
    """Data, and its factors: mixtures in the first mode, and single peaks in the others."""
    rng = np.random.default_rng(seed)
    factors = [rng.dirichlet(np.full(rank, 0.5), shape[0])]
    for length in shape[1:]:
        centres = rng.permutation(np.linspace(0.2, 0.8, rank))
        factors.append(np.exp(-0.5 * ((np.linspace(0, 1, length)[:, None] - centres) / 0.13) ** 2))
    X = np.einsum("ir,jr,kr->ijk", *factors)
    return X + noise * np.sqrt(np.mean(X**2)) * rng.standard_normal(shape), factors


def with_gaps(X, empty_rows=False):
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X).astype(X.dtype)
    if empty_rows:
        X[3] = X[:, 0] = X[:, 11:13] = np.nan
    return X


def objective(X, model):
    """As the manual defines it, for rows that are evenly spaced."""
    weights, factors = model.weights.astype(float), [factor.astype(float) for factor in model.factors]
    total = np.nansum((X - np.einsum("r,ir,jr,kr->ijk", weights, *factors)) ** 2)
    norms, entries = np.array([np.linalg.norm(factor, axis=0) for factor in factors]), model.info.constraints or []
    for entry in entries:
        sized = factors[entry["mode"]] * weights * np.delete(norms, entry["mode"], axis=0).prod(axis=0)
        if entry["name"] == "L1":
            total += entry["strength"] * np.abs(sized).sum()
        if entry["name"] == "Smooth":
            total += entry["strength"] * np.square(np.diff(sized, 2, axis=0)).sum()
    rigid = [entry["mode"] for entry in entries if entry["name"] == "Simplex"]
    sharing = 3 - len(rigid) - len(model.info.fixed)
    if model.info.ridge:
        total += model.info.ridge * (sharing * (weights ** (2 / sharing)).sum() + np.square(norms[rigid]).sum())
    return total


def check(X, model):
    """The hard constraints hold to rounding, and the error and the objective are the model's."""
    close = 30 * np.finfo(X.dtype).eps
    assert all(np.isfinite(factor).all() and factor.dtype == X.dtype for factor in model.factors)
    assert all(model.factors[mode].min() >= 0 for mode in model.info.nonneg)
    for entry in model.info.constraints or ():
        factor = model.factors[entry["mode"]].astype(float)
        if entry["name"] == "Unimodal":
            before = np.arange(len(factor) - 1)[:, None] < factor.argmax(axis=0)
            assert (np.diff(factor, axis=0) * np.where(before, 1, -1) >= 0).all()
        if entry["name"] == "Orthogonal":
            assert np.abs(factor.T @ factor - np.eye(model.rank)).max() < close
        if entry["name"] == "Simplex":
            assert factor.min() >= 0 and np.abs(factor.sum(axis=1) - 1).max() < close
    norm2 = np.nansum(X.astype(float) ** 2) or 1.0
    error2 = np.nansum((X - teracp.CPModel.of(*model).to_dense().astype(float)) ** 2)
    assert abs(model.info.rel_error**2 * norm2 - error2) <= 1e3 * close * norm2
    assert abs(model.info.objective - objective(X, model)) <= 1e3 * close * norm2
