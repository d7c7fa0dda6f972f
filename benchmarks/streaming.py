"""Dense CP out of core: Streamed and Paracomp."""

import argparse
import json
import math
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import threadpoolctl
from common import THREADS, add_parts, header, process, row, run_parts, save_plot, timed

import teracp
from teracp.core.source import Source
from teracp.gallery import Planted, planted

HERE = Path(__file__).parent
MEASURED = {"Streamed": [], "Paracomp": []}


class OwnSource:
    """A planted tensor as a user might write it, with nothing but what the protocol asks for."""

    def __init__(self, truth):
        self.shape, self.dtype, self._factors = truth.shape, truth.dtype, truth.factors

    def __getitem__(self, box):
        a, b, c = (factor[part] for factor, part in zip(self._factors, box))
        return ((a[:, None] * b).reshape(-1, a.shape[1]) @ c.T).reshape(len(a), len(b), len(c))


def production(source, slabs=100):
    """Seconds to only produce every block on all threads, in the fastest of three shapes. Timed on some slabs."""
    length, best = source.shape[1], math.inf
    for rows, columns in ((100, 1000), (250, 1000), (500, 2000)):

        def slab(i):
            for j in range(0, length, rows):
                for k in range(0, length, columns):
                    source[i : i + 1, j : j + rows, k : k + columns]

        count = min(max(slabs, int(3e9) // length**2), length)
        with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
            best = min(best, timed(lambda: list(pool.map(slab, range(count))))[0] * length / count)
    return best


FIT = """
import json, sys, teracp, common, streaming
truth = teracp.gallery.planted((int(sys.argv[1]),) * 3, 5, dtype="float32")
source = streaming.OwnSource(truth) if sys.argv[2] == "own" else truth
seconds, model = common.timed(lambda: teracp.cp(source, 5, method=teracp.Streamed()))
print(json.dumps([seconds, model.info.passes, truth.mse(model)]))
"""


def sizes(arguments):
    """Streamed on exact rank-5 tensors in float32. Every entry is produced and read."""
    header("tensor", "seconds", "10^9 entries/s", "over production alone", "passes", "MSE", "process, MB")
    for length, kind in [*((length, "gallery") for length in arguments.lengths), (3000, "own")]:
        _, peak, output = process([sys.executable, "-c", FIT, length, kind], cwd=HERE)
        seconds, passes, mse = json.loads(output)
        truth = planted((length,) * 3, 5, dtype="float32")
        ratio = seconds / production(OwnSource(truth) if kind == "own" else truth)
        name = f"{length:,}^3" + ", a user's source" * (kind == "own")
        row(name, seconds, length**3 / seconds / 1e9, ratio, f"{passes:.4f}", mse, peak // 10**6)
        MEASURED["Streamed"] += [(length**3, seconds)] * (kind != "own")


def hard(arguments):
    """Streamed on noise, on a small component, and on real data."""
    from tensorly.datasets import load_indian_pines

    header("tensor", "passes", "result", "reference")
    truth = planted((1000,) * 3, 5, noise=0.2, dtype="float32")
    X = truth[...]
    model, optimum = teracp.cp(X, 5, method=teracp.Streamed()), teracp.cp(X, 5, init=truth.model(), tol=1e-9)
    row(
        "1000^3, noise 0.2", model.info.passes, f"MSE {truth.mse(model):.4g}", f"least squares {truth.mse(optimum):.4g}"
    )
    del X
    for factor in truth.factors:
        factor[:700, 4] = factor[710:, 4] = 0
    truth = Planted(truth.weights, truth.factors, dtype="float32")
    model = teracp.cp(truth, 5, method=teracp.Streamed())
    row(
        "1000^3, a component in 1% of each mode",
        model.info.passes,
        f"its match {teracp.match(model, truth.model()).scores.min():.6f}",
        "1",
    )
    X = load_indian_pines().tensor.astype(float)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", X)
        model = teracp.cp(teracp.load(f"{folder}/x.npy"), 20, memory=X.nbytes // 2)
    errors = f"error {model.info.rel_error:.5f}", f"in memory {teracp.cp(X, 20).info.rel_error:.5f}"
    row("Indian Pines, rank 20, half its size", model.info.passes, *errors)


STORE = """
import json, sys, teracp, common
X = teracp.load(sys.argv[1])
before = common.resident()
seconds, model = common.timed(lambda: teracp.cp(X, 5, memory="512MB"))
print(json.dumps([seconds, model.info.passes, common.resident("VmHWM") - before]))
"""


def evict(path):
    os.sync()
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plain_read(path):
    if path.is_file():
        buffer = bytearray(1 << 24)
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
        return
    source = Source(teracp.load(path))
    for box in source.boxes((source.chunks[0], *source.shape[1:])):
        source.data[box]


def read_and_fit(path):
    evict(path)
    reading = timed(lambda: plain_read(path))[0]
    evict(path)
    # A second pass would find the file in the page cache, so it is evicted all along.
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(process, [sys.executable, "-c", STORE, path], cwd=HERE)
        while not wait([fit], timeout=reading / 2).done:
            evict(path)
    return reading, *json.loads(fit.result()[2])


def stores(arguments):
    """8 GB on disk, out of the page cache: 1000^3 in float64, rank 5, noise 0.2, with memory="512MB"."""
    header("store", "plain read, s", "fit, s", "passes", "a pass over the plain read", "added, MB")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        source = planted((1000,) * 3, 5, noise=0.2)
        for path in (Path(folder, "x.npy"), Path(folder, "x.zarr")):
            teracp.save(source, path)
            reading, seconds, passes, added = np.median([read_and_fit(path) for _ in range(3)], axis=0).tolist()
            row(path.suffix, reading, seconds, passes, seconds / passes / reading, int(added) // 10**6)


def paracomp(arguments):
    """Paracomp on exact rank-5 tensors in float32, with replicas of 50^3."""
    header("tensor", "replicas kept", "seconds", "of them compressing", "compressing on one thread", "MSE")
    for shape, replicas in (((300,) * 3, 8), ((1000,) * 3, None), ((2000,) * 3, None), ((10_000, 100, 100), 218)):
        truth, method = planted(shape, 5, dtype="float32"), teracp.Paracomp(replicas=replicas)
        seconds, model = timed(lambda: teracp.cp(truth, 5, method=method))
        info, serial = model.info, ""
        if shape == (1000,) * 3:
            alone = teracp.cp(truth, 5, method=method, threads=1).info.seconds["compress"]
            serial = f"{alone:.3g} ({alone / info.seconds['compress']:.2f}x)"
        kept = f"{info.replicas_kept} of {info.replicas}"
        row(" x ".join(f"{n:,}" for n in shape), kept, seconds, info.seconds["compress"], serial, truth.mse(model))
        MEASURED["Paracomp"] += [(math.prod(shape), seconds)] * (len(set(shape)) == 1)


def draw(panel):
    for name, points in MEASURED.items():
        panel.plot(*np.transpose(points), "o-", label=f"{name}, {THREADS} cores")
    panel.plot([1e12], [6 * 3600], "k*", label="the paper: 24 cores and a V100, at most")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sizes, hard, stores, paracomp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", nargs="+", type=int, default=[1000, 3000, 5000, 10_000])
    parser.add_argument("--folder", help="with 16 GB free, on the disk to measure")
    parser.add_argument("--plot", help="where to save time against size")
    add_parts(parser, parts)
    arguments = parser.parse_args()
    run_parts(parts, arguments)
    if arguments.plot:
        save_plot(arguments.plot, draw, xscale="log", yscale="log", xlabel="entries", ylabel="seconds")
