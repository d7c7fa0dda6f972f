"""What each option of ``cp``, and each form of the data, costs over the plain fit."""

import argparse
import re
import statistics
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from common import add_parts, header, row, run_parts, timed

import teracp
from teracp import L1, Orthogonal, Simplex, Smooth, Unimodal

NAMES = ("sample", "band", "time")
ENOUGH_SECONDS = 1.0  # of one case, after which it gets no further seed


class Case(NamedTuple):
    data: Any
    rank: int
    options: dict


def peaks(rng, length, rank):
    """Smooth columns with one peak each."""
    places = np.linspace(0, 1, length)[:, None]
    return 0.05 + np.exp(-(((places - rng.permutation(np.linspace(0.1, 0.9, rank))) * rank / 1.5) ** 2))


def dense(shape, rank, rng):
    """Mixtures of peaks, with noise of a fifth. The truth is not orthogonal, nor on a simplex in its smooth mode."""
    shares, profiles = rng.dirichlet(np.ones(rank), shape[0]), rng.gamma(1, 1, (shape[2], rank))
    clean = np.einsum("ir,jr,kr->ijk", shares, peaks(rng, shape[1], rank), 10 * profiles, optimize=True)
    return Case(np.ascontiguousarray(clean * rng.gamma(25, 1 / 25, shape)), rank, {})


def sparse(shape, rank, events, rng):
    """Counts of events, each of which comes from one component."""
    factors = [
        rng.gamma(0.1, 1, (shape[0], rank)),
        peaks(rng, shape[1], rank) - 0.05,
        rng.gamma(0.1, 1, (shape[2], rank)),
    ]
    coords = [
        np.column_stack(
            [rng.choice(len(factor), events // rank, p=factor[:, r] / factor[:, r].sum()) for factor in factors]
        )
        for r in range(rank)
    ]
    coords = np.concatenate(coords)
    return Case(teracp.SparseTensor(coords, np.ones(len(coords)), shape), rank, {})


def plain_cases(seed):
    rng = np.random.default_rng(seed)
    return [dense((33, 90, 41), 4, rng), dense((170, 190, 110), 8, rng), sparse((4000, 120, 1500), 10, 300_000, rng)]


def is_sparse(X):
    return isinstance(X, teracp.SparseTensor)


def with_values(X, change):
    return teracp.SparseTensor(X.coords, change(X.values), X.shape) if is_sparse(X) else change(X)


def options_of(X, rank):
    """By name, the options of each case. Those of a loss come with data that suits it."""
    rng, model = np.random.default_rng(0), teracp.cp(X, rank)
    typical = float(np.median(model.weights))
    yield "`nonneg=True`", {"nonneg": True}
    yield "`ridge`", {"ridge": 1e-3 * typical ** (4 / 3)}
    yield "`fixed=[1]`", {"fixed": [1], "init": model}
    yield '`init="random"`', {"init": "random"}
    yield '`init="hosvd"`', {"init": "hosvd"}
    yield "`init=model`", {"init": model}
    yield "`starts=10`", {"starts": 10}
    yield "`tol=1e-10`", {"tol": 1e-10}
    yield "`threads=1`", {"threads": 1}
    yield "`method=ALS()`", {"method": teracp.ALS()}
    yield "`method=GaussNewton()`", {"method": teracp.GaussNewton()}
    yield "`scale=1`", {"scale": 1}
    if not is_sparse(X):
        yield "`center=0`", {"center": 0}
        yield "`scale=[1, 2]`", {"scale": [1, 2]}
        yield "`method=Streamed()`", {"method": teracp.Streamed()}
        yield "`memory`, 8 MB", {"memory": "8MB"}
        yield "`prior=True`", {"prior": True}
        yield "`cell_weights`, by slice", {"cell_weights": rng.uniform(0.5, 2, (X.shape[0], 1, 1))}
    yield "`cell_weights`, by cell", {"cell_weights": rng.uniform(0.5, 2, X.nnz if is_sparse(X) else X.shape)}
    shapes = {
        "`Smooth(10)`": {1: Smooth(10)},
        "`Smooth()`": {1: Smooth()},
        "`Unimodal()`": {1: Unimodal()},
        "`Smooth(10)` and `Unimodal()`": {1: [Smooth(10), Unimodal()]},
        "`L1`": {2: L1(1e-3 * typical)},
        "`Orthogonal()`": {2: Orthogonal()},
        "`Simplex()`": {0: Simplex()},
        "`Simplex()` and `Smooth(1)`": {1: [Simplex(), Smooth(1)]},
    }
    for name, constraints in shapes.items():
        yield f"`nonneg` with {name}", {"nonneg": True, "constraints": constraints}


def option_cases(X, rank):
    for name, options in options_of(X, rank):
        yield name, Case(X, rank, options)
    rng = np.random.default_rng(0)
    counts = X if is_sparse(X) else rng.poisson(X).astype(float)
    yield '`loss="poisson"`', Case(counts, rank, {"loss": "poisson"})
    yield '`loss="bernoulli"`', Case(with_values(counts, lambda x: 1.0 * (x > 0)), rank, {"loss": "bernoulli"})
    if not is_sparse(X):
        spread = rng.poisson(X * rng.gamma(4, 1 / 4, X.shape)).astype(float)
        yield '`loss="negative_binomial"`', Case(spread, rank, {"loss": "negative_binomial"})
        yield '`loss="gamma"`', Case(X, rank, {"loss": "gamma"})
        yield '`loss="huber"`', Case(X, rank, {"loss": "huber"})


def forms_of(X):
    """By name, the same data or nearly, in another form."""
    rng = np.random.default_rng(0)
    yield "float32", with_values(X, lambda x: x.astype(np.float32))
    yield "integers", with_values(X, lambda x: (10 * x).astype(np.int32))
    yield "values times 1e100", with_values(X, lambda x: x * 1e100)
    yield "values times 1e-100", with_values(X, lambda x: x * 1e-100)
    labels = [np.strings.add(name, np.arange(length).astype(str)) for name, length in zip(NAMES, X.shape)]
    if is_sparse(X):
        yield "labels", teracp.SparseTensor(X.coords, X.values, X.shape, modes=NAMES, labels=labels)
        yield (
            "a further mode of length 1",
            teracp.SparseTensor(np.pad(X.coords, [(0, 0), (0, 1)]), X.values, (*X.shape, 1)),
        )
        yield "ids up to 10^12", teracp.SparseTensor(X.coords * np.array([250_000_000, 1, 1]), X.values)
        tastes = teracp.CPModel.of(np.ones(5), [rng.standard_normal((length, 5)) for length in X.shape])
        ratings = 3 + 0.3 * tastes.predict(X.coords) + 0.5 * rng.standard_normal(X.nnz)
        yield 'ratings, `absent="missing"`', teracp.SparseTensor(X.coords, ratings, X.shape, absent="missing")
        return
    yield "labels", xr.DataArray(X, dict(zip(NAMES, labels)), NAMES)
    yield "a further mode of length 1", X[..., None]
    yield "float16", X.astype(np.float16)
    yield "Fortran order", np.asfortranarray(X)
    yield "a strided view", np.repeat(X, 2, axis=2)[:, :, ::2]
    sample, band, time = np.indices(X.shape, sparse=True)
    yield "a slice of zeros", np.where(sample == 1, 0, X)
    gaps = {
        "one NaN": (sample == 1) & (band == 1) & (time == 1),
        "a slice of NaN": sample == 1,
        "a diagonal band of NaN": abs(band / X.shape[1] - time / X.shape[2]) < 0.1,
        "20% NaN": rng.random(X.shape) < 0.2,
        "90% NaN": rng.random(X.shape) < 0.9,
    }
    for name, missing in gaps.items():
        yield name, np.where(missing, np.nan, X)


def data_cases(X, rank):
    for name, data in forms_of(X):
        yield name, Case(data, rank, {})
    yield "one component too many", Case(X, rank + 1, {})
    yield "twice the true rank", Case(X, 2 * rank, {})


def seconds(case, seeds):
    """The median over seeds, after a short fit that loads the kernels."""
    teracp.cp(case.data, case.rank, **case.options, max_iter=2)
    runs = []
    while len(runs) < seeds and sum(runs) < ENOUGH_SECONDS:
        runs.append(timed(lambda: teracp.cp(case.data, case.rank, **case.options, seed=len(runs)))[0])
    return statistics.median(runs)


def table(cases_of, arguments):
    plains = plain_cases(arguments.seed)
    units = [seconds(plain, 3 * arguments.seeds) for plain in plains]
    ratios = {}
    for column, (plain, unit) in enumerate(zip(plains, units)):
        for name, case in cases_of(plain.data, plain.rank):
            if re.search(arguments.only, name):
                ratios.setdefault(name, [""] * len(plains))[column] = f"{seconds(case, arguments.seeds) / unit:.1f}"
    header("", "small", "large", "sparse")
    row("the plain fit, in seconds", *units)
    for name, cells in ratios.items():
        row(name, *cells)


def options(arguments):
    """Each option: its time over the plain fit's."""
    table(option_cases, arguments)


def data(arguments):
    """Each form of the data: its time over the plain fit's."""
    table(data_cases, arguments)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (options, data)}
    parser = argparse.ArgumentParser(description=__doc__)
    add_parts(parser, parts)
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    parser.add_argument("--seed", type=int, default=0, help="of the data")
    parser.add_argument("--seeds", type=int, default=5, help="the most fits of a case")
    run_parts(parts, parser.parse_args())
