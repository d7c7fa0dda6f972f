"""Sparse CP-ALS on .tns files, beside SPLATT, ALTO and pygenten."""

import argparse
import copy
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import (
    THREADS,
    add_parts,
    against,
    check_same_model,
    header,
    installed,
    our_sweep,
    peer_fit,
    peer_sweep,
    process,
    row,
    run_parts,
    sparse_file,
    timed,
)

import teracp

SPLATT_SETTINGS = [["--csf", "all"], ["--csf", "two"], ["--csf", "two", "--tile"]]
ALTO_ORDERS = 5
LONG_FIT = 30  # sweeps, for which a fit is set up as for any greater number


def splatt_command(arguments, file, rank, sweeps, settings):
    return [arguments.splatt, "cpd", file, "-r", rank, "-i", sweeps, "--tol", 0, "-t", THREADS, "--seed", 1, *settings]


def alto_command(arguments, file, rank, sweeps):
    """Any tolerance that is a number lets it stop early, once the fit repeats."""
    return [arguments.alto, "-l", "als", "-r", rank, "-m", sweeps, "-e", "nan", "-x", 1, "-i", file]


def splatt(arguments, file, rank, sweeps, choices=SPLATT_SETTINGS):
    """Seconds per sweep, peak memory, fit and settings, at the fastest settings."""
    found = []
    for settings in choices:
        _, peak, output = process([*splatt_command(arguments, file, rank, sweeps, settings), "--nowrite"])
        each = [float(seconds) for seconds in re.findall(r"its = +\d+ \(([\d.]+)s\)", output)]
        total = float(re.search(r"CPD +([\d.]+)s", output)[1])  # a sweep's own time has too few digits if short
        seconds = statistics.median(each[1:]) if min(each) > 0.02 else total / len(each)
        found.append((seconds, peak, float(re.search(r"Final fit: (\S+)", output)[1]), settings))
    return min(found)


def alto(arguments, file, rank, sweeps):
    output = process(alto_command(arguments, file, rank, sweeps))[2]
    fits, each = np.array(re.findall(r"it: \d+\s+fit: (\S+).*?\): ([\d.]+) s", output), float).T
    total = float(re.search(r"Total time.*?([\d.]+) s", output)[1])
    return statistics.median(each[1:]) if each.min() > 0.005 else total / len(each), fits[-1]


def sweeps(arguments):
    """Seconds per sweep, with the peers' ratio to ours. Fits are from each program's own random start."""
    header("tensor", "rank", "teracp", "ALTO", "SPLATT", "pygenten", "fit: ours, ALTO, SPLATT", "plan")
    ratios = {}
    for file in arguments.files:
        X = teracp.load(file)
        count = 5 if X.nnz > 500_000 else 100
        for rank in arguments.ranks:
            ours, model = our_sweep(X, rank, max(2 * count, LONG_FIT))
            times, fits = {}, [1 - model.info.history[count - 1]]
            if arguments.alto and X.ndim <= ALTO_ORDERS:
                times["ALTO"], fit = alto(arguments, file, rank, count)
                fits.append(fit)
            if arguments.splatt:
                times["SPLATT"], _, fit, _ = splatt(
                    arguments, file, rank, count, SPLATT_SETTINGS[: 3 if rank == 16 else 2]
                )
                fits.append(fit)
            if rank == 16 and X.nnz > 500_000 and installed("pygenten"):
                start = [np.random.default_rng(mode).random((length, rank)) for mode, length in enumerate(X.shape)]
                times["pygenten"], theirs = peer_sweep(peer_fit("pygenten", X, start), 3, repeats=1)
                check_same_model("pygenten", X, start, 4, theirs)
            peers = (against(ours, times.get(name)) for name in ("ALTO", "SPLATT", "pygenten"))
            row(file.stem, rank, ours, *peers, ", ".join(f"{fit:.3g}" for fit in fits), model.info.engine)
            for name, seconds in times.items():
                ratios.setdefault((rank, name), []).append(seconds / ours)
    for (rank, name), values in sorted(ratios.items()):
        print(f"rank {rank}, {name}: geometric mean {statistics.geometric_mean(values):.2f}x, least {min(values):.2f}x")


def engines(arguments):
    """Seconds per sweep of each engine at rank 16, and what threads and non-negativity change."""
    header("tensor", "auto", "tree", "csf", "coo", "auto over the best", "one thread", "non-negative")
    for file in arguments.files:
        X = teracp.load(file)
        count = LONG_FIT if X.nnz > 500_000 else 100
        times = [our_sweep(X, 16, count, method=teracp.ALS(name, False))[0] for name in ("coo", "csf", "tree", "auto")][
            ::-1
        ]
        others = (
            against(times[0], our_sweep(X, 16, count, **option)[0]) for option in ({"threads": 1}, {"nonneg": True})
        )
        row(file.stem, *times, times[0] / min(times), *others)


def setup(arguments):
    """Seconds of a whole call at rank 16 but for its sweeps, and of a sweep, by how many sweeps are asked for."""
    header("tensor", "5 sweeps: the rest", "a sweep", f"{LONG_FIT + 1} sweeps: the rest", "a sweep")
    for file in arguments.files:
        X, cells = teracp.load(file), []
        for count in (4, LONG_FIT):
            runs = []
            for _ in range(4):  # a copy has nothing prepared, and the first run loads the kernels
                seconds, (sweep, _) = timed(lambda X=X, count=count: our_sweep(copy.copy(X), 16, count))
                runs.append((seconds - (count + 1) * sweep, sweep))
            cells += np.median(runs[1:], axis=0).tolist()
        row(file.stem, *cells)


def fit_command(file, *options):
    return [sys.executable, "-m", "teracp", "fit", file, "--rank", 16, "--tol", 0, *options]


def memory(arguments):
    """Seconds per sweep and peak gigabytes of whole processes, at rank 16."""
    header("tensor", "tree", "GB", "csf", "GB", "SPLATT", "GB")
    child = (
        "import sys, teracp, common; X = teracp.load(sys.argv[1]);"
        "print(common.our_sweep(X, 16, 2, method=teracp.ALS(sys.argv[2], False))[0])"
    )
    for file in arguments.files:
        runs = [
            process([sys.executable, "-c", child, file, name], cwd=Path(__file__).parent) for name in ("tree", "csf")
        ]
        cells = [cell for _, peak, output in runs for cell in (float(output), peak / 1e9)]
        seconds, peak, _, _ = (
            splatt(arguments, file, 16, 2, SPLATT_SETTINGS[1:2]) if arguments.splatt else (None, 0, 0, 0)
        )
        row(file.stem, *cells, against(cells[0], seconds), peak / 1e9)


def whole(arguments):
    """Seconds from a .tns file to a saved model, 50 sweeps at rank 16. ALTO writes no model."""
    header("tensor", "teracp", "ALTO", "SPLATT")
    for file in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            commands = [fit_command(file, "--max-iter", 50, "-o", "m.npz")]
            commands.append(arguments.alto and alto_command(arguments, file, 16, 50))
            commands.append(
                arguments.splatt and splatt_command(arguments, file, 16, 50, splatt(arguments, file, 16, 3)[3])
            )
            ours, *peers = (
                command and statistics.median(process(command, cwd=folder)[0] for _ in range(repeats))
                for command, repeats in zip(commands, (3, 3, 1))
            )
        row(file.stem, ours, *(against(ours, seconds) for seconds in peers))


SCALE = """
import sys, numpy as np, teracp, common
common.our_sweep(teracp.SparseTensor(np.random.default_rng(0).integers(999, size=(10**5, 3)), np.ones(10**5)), 16, 2)
count, shape, rng, before = int(sys.argv[1]), (120_000, 90_000, 290_000), np.random.default_rng(0), common.resident()
coords, values = np.empty((count, 3), np.int32), rng.random(count)
for start in range(0, count, 10**6):
    coords[start : start + 10**6] = rng.random((10**6, 3)) ** 3 * shape
X = teracp.SparseTensor(coords, values, shape)
del coords, values
seconds, model = common.our_sweep(X, 16, 4, memory=int(float(sys.argv[2]) * count) or None)
print(seconds / X.nnz * 1e9, (common.resident("VmHWM") - before) / X.nnz, model.info.engine, sep=";")
"""


def scale(arguments):
    """Order 3, rank 16, skewed random indices. Memory is the peak from the caller's arrays on, factors included."""
    header("nonzeros", "`memory=`", "ns per nonzero and sweep", "bytes per nonzero", "plan")
    for count, budget in ((10**7, 0), (10**8, 0), (10**8, 22)):
        output = process([sys.executable, "-c", SCALE, count, budget], cwd=Path(__file__).parent)[2]
        nanoseconds, size, plan = output.strip().split(";")
        row(
            f"{count:,}", f"{budget * count / 1e9:g} GB" if budget else "default", float(nanoseconds), float(size), plan
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sweeps, setup, engines, memory, whole, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=sparse_file)
    parser.add_argument("--splatt", type=lambda name: Path(name).resolve(), help="its binary")
    parser.add_argument("--alto", type=lambda name: Path(name).resolve(), help="its binary, specialised to the ranks")
    parser.add_argument("--ranks", nargs="+", type=int, default=[16])
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
