"""Missing data: what the default predicts, and what gaps cost."""

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np
from common import add_parts, header, median_time, row, run_parts, timed

import teracp

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
import generated

RANKS = (5, 10, 20, 50)


def movielens(folder, by_month):
    """The first split of MovieLens-100k: a tensor, and the test cells and ratings."""
    tables = [np.loadtxt(Path(folder) / f"u1.{name}", np.int64) for name in ("base", "test")]
    months = [table[:, 3].astype("M8[s]").astype("M8[M]").astype(np.int64) for table in tables]
    cells = [np.column_stack([table[:, :2] - 1, month - months[0].min()]) for table, month in zip(tables, months)]
    order = 3 if by_month else 2
    X = teracp.SparseTensor(cells[0][:, :order], tables[0][:, 2], (943, 1682, 8)[:order], absent="missing")
    return X, cells[1][:, :order], tables[1][:, 2]


def ratings(arguments):
    """Held-out RMSE with default settings: the worst of some seeds, and the median seconds."""
    cases = {"planted ratings": generated.split(*generated.ratings())}
    if arguments.movielens:
        cases["MovieLens-100k"] = movielens(arguments.movielens, by_month=False)
        cases["the same, by month"] = movielens(arguments.movielens, by_month=True)
    header("data", "the mean", *(f"rank {rank}" for rank in RANKS))
    for name, (X, cells, values) in cases.items():
        results = []
        for rank in RANKS:
            runs = [timed(lambda: teracp.cp(X, rank, seed=seed)) for seed in range(arguments.seeds)]
            worst = max(generated.rmse(model, cells, values) for _, model in runs)
            results.append(f"{worst:.4f} ({statistics.median(seconds for seconds, _ in runs):.1f} s)")
        row(name, f"{np.sqrt(np.mean((values - X.values.mean()) ** 2)):.3f}", *results)


def hidden(X, where):
    X = X.copy("K")
    X[where] = np.nan
    return X


def pines(arguments):
    """Indian Pines at rank 20. Its path is chaotic, so these are medians over seeds, each with its own gaps."""
    from tensorly.datasets import load_indian_pines

    X = np.asarray(load_indian_pines().tensor, np.float64)
    spoilers = {
        "none": lambda rng: X,
        "one NaN": lambda rng: hidden(X, tuple(rng.integers(X.shape))),
        "20% NaN": lambda rng: hidden(X, rng.random(X.shape) < 0.2),
    }
    teracp.cp(hidden(X, (0, 0, 0)), 20, max_iter=2)
    header("gaps", "seconds", "over complete", "error", "`Streamed`: passes", "error")
    complete = None
    for name, spoil in spoilers.items():
        tensors = [spoil(np.random.default_rng(seed)) for seed in range(arguments.seeds)]
        runs = [timed(lambda: teracp.cp(tensor, 20, seed=seed)) for seed, tensor in enumerate(tensors)]
        seconds = statistics.median(seconds for seconds, _ in runs)
        complete = complete or seconds
        error = statistics.median(model.info.rel_error for _, model in runs)
        streamed = teracp.cp(tensors[0], 20, method=teracp.Streamed()).info
        row(name, seconds, seconds / complete, f"{error:.5f}", streamed.passes, f"{streamed.rel_error:.5f}")
    seconds, model = timed(lambda: teracp.cp(X, 20, nonneg=True))
    streamed = teracp.cp(X, 20, nonneg=True, method=teracp.Streamed()).info
    row("none, `nonneg`", seconds, "", f"{model.info.rel_error:.5f}", streamed.passes, f"{streamed.rel_error:.5f}")


def land(arguments):
    """400^3 at rank 8, with noise of 1, and 30% of the fibers missing."""
    X, rng = teracp.gallery.planted((400, 400, 400), 8, noise=1)[...], np.random.default_rng(0)
    x = np.linspace(0, 1, 400)
    heights = np.sin(5 * x)[:, None] * np.cos(4 * x) + x
    masks = {"at random": rng.random((400, 400)) < 0.3, "as continents": heights > np.quantile(heights, 0.7)}
    complete, _ = median_time(lambda: teracp.cp(X, 8), 5)
    header("fibers missing", "seconds", "over complete", "`Streamed`: passes", "its error over that in memory")
    for name, mask in masks.items():
        gapped = hidden(X, (slice(None), mask))
        seconds, model = median_time(lambda: teracp.cp(gapped, 8), 5)
        streamed = teracp.cp(gapped, 8, method=teracp.Streamed()).info
        row(name, seconds, seconds / complete, streamed.passes, f"{streamed.rel_error / model.info.rel_error:.5f}")


def sweeps(arguments):
    """A sweep of a sparse tensor whose unlisted cells are missing, over one where they are zero."""

    def sweep(X, rank, **options):
        return float(np.median(np.diff(teracp.cp(X, rank, tol=0, max_iter=11, **options).info.times)))

    header("rank", "zeros", "missing", "ratio", "with `prior=False`", "ratio")
    zeros, missing = (teracp.load(arguments.tensor, absent=absent) for absent in ("zero", "missing"))
    for rank in (10, 32):
        plain, learned, bare = sweep(zeros, rank), sweep(missing, rank), sweep(missing, rank, prior=False)
        row(rank, plain, learned, learned / plain, bare, bare / plain)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ratings, pines, land, sweeps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movielens", help="a folder that holds u1.base and u1.test")
    parser.add_argument("--tensor", help="a sparse tensor's file, for `sweeps`")
    parser.add_argument("--seeds", type=int, default=3)
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
