"""What the benchmarks share: timing, tables, and the Python peers behind one signature."""

import atexit
import contextlib
import importlib.util
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import threadpoolctl

warnings.simplefilter("ignore")
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
os.environ.setdefault("OMP_NUM_THREADS", str(THREADS))


def run_parts(parts, arguments):
    """Run the named parts of a benchmark, or all of them."""
    kernels = {pool.get("architecture") for pool in threadpoolctl.threadpool_info()} - {None}
    print(f"{platform.machine()}, {THREADS} threads, BLAS kernels {', '.join(kernels)}")
    for name in arguments.parts or parts:
        print(f"\n{parts[name].__doc__}\n")
        parts[name](arguments)


def add_parts(parser, parts):
    parser.add_argument("--parts", nargs="+", choices=parts, help="by default, all")


def sparse_file(name):
    """An argument that is a file, or the name of one of the gallery's workloads, which becomes a temporary .tns."""
    import teracp

    if name not in teracp.gallery.WORKLOADS:
        return Path(name).resolve()
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    path = Path(folder.name, f"{name}.tns")
    teracp.save(teracp.gallery.workload(name), path)
    return path


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def against(ours, theirs):
    return "" if theirs is None else f"{theirs:.3g} ({theirs / ours:.1f}x)"


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_time(call, repeats=3):
    """The median seconds, and the last result."""
    runs = [timed(call) for _ in range(repeats)]
    return statistics.median(seconds for seconds, _ in runs), runs[-1][1]


def process(command, **options):
    """Seconds, peak resident bytes and output of a whole process."""
    # A child's peak starts from its parent's, so a small process goes in between.
    between = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
        "print(); print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output([sys.executable, "-S", "-c", between, *map(str, command)], text=True, **options)
    output, _, last = output.rstrip().rpartition("\n")
    return float(last.split()[0]), 1024 * int(last.split()[1]), output


def resident(field="VmRSS"):
    """Bytes that this process has resident now, or with "VmHWM" at its peak. Linux only."""
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith(field))


def installed(*names):
    return [name for name in names if importlib.util.find_spec(name.split("+")[0])]


@contextlib.contextmanager
def silenced():
    """Drop what a compiled library prints."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            sys.stdout.flush()
            os.dup2(kept, 1)
            os.close(kept)


def peer_fit(name, X, start):
    """``sweeps -> (weights, factors)`` of a peer's ALS from ``start``. Converting X is not timed."""
    rank = start[0].shape[1]
    if name.startswith("tensorly"):
        from tensorly.decomposition import parafac

        def fit(sweeps):
            init = (np.ones(rank, X.dtype), [factor.astype(X.dtype) for factor in start])
            return parafac(
                X, rank, n_iter_max=sweeps, init=init, tol=1e-300 if "+" in name else 0, linesearch="+" in name
            )

        return fit
    import pyttb

    if isinstance(X, np.ndarray):
        tensor = pyttb.tensor(np.asfortranarray(X, np.float64))
    else:
        tensor = pyttb.sptensor(X.coords.astype(np.int64), X.values[:, None], X.shape)
    if name == "pyttb":

        def fit(sweeps):
            model = pyttb.cp_als(tensor, rank, stoptol=0, maxiters=sweeps, init=pyttb.ktensor(start), printitn=0)[0]
            return model.weights, model.factor_matrices

        return fit
    import pygenten

    tensor = (pygenten.make_gt_tensor if isinstance(X, np.ndarray) else pygenten.make_gt_sptensor)(tensor)

    def fit(sweeps):
        with silenced():
            init = pygenten.make_gt_ktensor(pyttb.ktensor(start))
            found = pygenten.cp_als(tensor, rank=rank, init=init, maxiters=sweeps, tol=1e-300, printitn=0)[0]
            model = pygenten.make_ttb_ktensor(found)
        return model.weights, model.factor_matrices

    return fit


def peer_sweep(fit, sweeps, repeats=3):
    """Seconds per sweep, without the set-up, and the model after ``sweeps`` + 1."""
    fit(1)
    (short, _), (long, model) = median_time(lambda: fit(1), repeats), median_time(lambda: fit(sweeps + 1), repeats)
    return (long - short) / sweeps, model


def our_sweep(X, rank, sweeps=12, **options):
    """Seconds per sweep of textbook ALS: the median over pairs, since a multi-sweep tree alternates."""
    import teracp

    options.setdefault("method", teracp.ALS(accelerate=False))
    model = teracp.cp(X, rank, tol=0, max_iter=sweeps + 1, **options)
    return float(np.median(np.diff(model.info.times[::2])) / 2), model


def check_same_model(name, X, start, sweeps, theirs):
    import teracp

    ours = teracp.cp(
        X, start[0].shape[1], method=teracp.ALS(accelerate=False), init=(None, start), tol=0, max_iter=sweeps
    )
    cells = (
        X.coords[:: max(X.nnz // 1000, 1)]
        if hasattr(X, "nnz")
        else np.random.default_rng(0).integers(X.shape, size=(1000, X.ndim))
    )
    difference = np.linalg.norm(ours.predict(cells) - teracp.CPModel.of(theirs[0], list(theirs[1])).predict(cells))
    if not difference <= (2e-2 if X.dtype == np.float32 else 1e-5) * np.linalg.norm(ours.predict(cells)):
        raise SystemExit(f"{name} and teracp disagree after {sweeps} sweeps from the same start")


def save_plot(path, draw, **labels):
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.8), layout="constrained")
    panel = figure.subplots()
    draw(panel)
    panel.set(**labels)
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)
