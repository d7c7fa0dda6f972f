"""Every feature, from Python and from the shell, at a usual size and at ten times that."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import add_parts, header, process, row, run_parts, timed

import teracp

TABLE = {"modes": ["user", "item", "when:week"], "value": "amount"}


def write_inputs(folder, times):
    """A table of 300,000 events and an array of 2.3 million cells, or ``times`` as many."""
    rng, count = np.random.default_rng(times), 300_000 * times
    group = rng.integers(12, size=count)
    users, items = ((rng.random(count) ** 3 * n * times).astype(int) * 12 + group for n in (900, 300))
    when = np.datetime64("2025-01-01") + rng.integers(365 * 86_400, size=count).astype("m8[s]")
    frame = pd.DataFrame({"user": users, "item": np.strings.add("item ", items.astype(str)), "when": when})
    frame["amount"] = rng.gamma(2, 10, count).round(2)
    frame.to_csv(folder / "events.csv", index=False)
    frame.assign(when="2025-01-06").to_csv(folder / "cells.csv", index=False)
    frame.to_parquet(folder / "events.parquet")
    truth = teracp.gallery.planted((47 * times, 310, 157), 7, noise=0.5, collinearity=0.5, seed=times)
    teracp.save(truth, folder / "cube.npy")
    return frame


def python_calls(folder, frame):
    X, cube = teracp.load(frame, **TABLE), np.load(folder / "cube.npy")
    ratings = teracp.load(frame, **TABLE, absent="missing", aggregate="mean")
    holes = np.where(np.random.default_rng(0).random(cube.shape) < 0.2, np.nan, cube)
    model, dense = teracp.cp(X, 12, max_iter=20), teracp.cp(cube, 7)
    cells = pd.DataFrame({name: labels[rows] for name, labels, rows in zip(X.modes, X.labels, X.coords.T)})
    return {
        "`load`, CSV with dates": lambda: teracp.load(folder / "events.csv", **TABLE),
        "`load`, Parquet": lambda: teracp.load(folder / "events.parquet", **TABLE),
        **{f"`save`, {end}": lambda end=end: teracp.save(X, folder / f"x{end}") for end in (".tns", ".tns.gz", ".tcs")},
        **{f"`load`, {end}": lambda end=end: teracp.load(folder / f"x{end}") for end in (".tns", ".tns.gz", ".tcs")},
        "`cp`, sparse, rank 12": lambda: teracp.cp(X, 12),
        "the same, `nonneg`": lambda: teracp.cp(X, 12, nonneg=True),
        'the same, `absent="missing"`, 20 sweeps': lambda: teracp.cp(ratings, 12, max_iter=20, starts=1),
        'the same, `init="hosvd"`, 1 sweep': lambda: teracp.cp(X, 12, init="hosvd", max_iter=1),
        "`cp`, dense, rank 7": lambda: teracp.cp(cube, 7),
        "the same, a fifth missing": lambda: teracp.cp(holes, 7),
        "the same, `Streamed`": lambda: teracp.cp(teracp.load(folder / "cube.npy"), 7, method=teracp.Streamed()),
        "`select_rank`, sparse, 3 ranks": lambda: teracp.select_rank(X, [4, 8, 12]),
        "`select_rank`, dense, 3 ranks": lambda: teracp.select_rank(cube, [6, 7, 8]),
        "`mttkrp` and `ttv`, sparse": lambda: (teracp.mttkrp(X, model.factors, 1), teracp.ttv(X, np.ones(53), 2)),
        "`transform`, sparse": lambda: model.transform(X),
        "`transform`, dense": lambda: dense.transform(cube),
        "`residuals`, sparse": lambda: model.residuals(X),
        "`residuals`, dense": lambda: dense.residuals(cube),
        "`predict`, every listed cell by label": lambda: model.predict(cells),
        "`recommend`, 100 users": lambda: [model.recommend({"user": u}, "item", known=X) for u in X.labels[0][:100]],
        "`top`, `to_frames` and `match`": lambda: (model.top(), model.to_frames(), teracp.match(model, model)),
        "`to_csv`": lambda: model.to_csv(folder / "loadings.csv"),
        "`save` and `load_model`": lambda: (model.save(folder / "m.npz"), teracp.load_model(folder / "m.npz")),
        "`report`": lambda: model.report(folder / "m.html"),
        "`partition`, 16 parts": lambda: teracp.partition(X, 16),
    }


def python(arguments):
    """Seconds for a warm call."""
    header("call", "usual", "ten times")
    found = {}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            for label, call in python_calls(Path(name), write_inputs(Path(name), times)).items():
                runs = [timed(call)[0] for _ in range(2 if times == 1 else 1)]
                found.setdefault(label, []).append(runs[-1])
    for label, seconds in found.items():
        row(label, *seconds)


COMMANDS = [
    "convert events.csv x.tcs --modes user,item,when:week --value amount",
    "info x.tcs",
    "fit x.tcs -r 12 -o m.npz",
    "fit cube.npy -r 7",
    "rank cube.npy --ranks 6-8",
    "show m.npz",
    "predict m.npz cells.csv",
    "report m.npz",
    "partition x.tcs --parts 16",
]


def shell(arguments):
    """Seconds for a whole process. Bytecode is cached, and cold is with no compiled kernels on disk."""
    header("teracp ...", "usual, cold", "usual", "ten times")
    found = {}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            write_inputs(Path(name), times)
            warm = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{name}/bytecode"}
            for number, line in enumerate(COMMANDS):
                command = [sys.executable, "-m", "teracp", *line.split()]
                process(command, cwd=name, env=warm)
                if times == 1:
                    cold = warm | {"NUMBA_CACHE_DIR": f"{name}/cache{number}"}
                    found[line] = [process(command, cwd=name, env=cold)[0]]
                runs = [process(command, cwd=name, env=warm)[0] for _ in range(3 if times == 1 else 1)]
                found[line].append(statistics.median(runs))
    for line, seconds in found.items():
        row(f"`{line}`", *seconds)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (python, shell)}
    parser = argparse.ArgumentParser(description=__doc__)
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
