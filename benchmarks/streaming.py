"""Dense CP out of core: Streamed and Paracomp."""

import argparse
import json
import math
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numba
import numpy as np
import threadpoolctl
from common import THREADS, add_parts, header, process, row, run_parts, save_plot, timed

import teracp
from teracp.core.source import Source
from teracp.gallery import Planted, planted

HERE = Path(__file__).parent
MEASURED = {"Streamed": [], "Paracomp": []}
NOISE_BITS = 17  # the table stays in a core's cache


class OwnSource:
    """A planted tensor as a user might write it, with nothing but what the protocol asks for."""

    def __init__(self, truth):
        self.shape, self.dtype, self._factors = truth.shape, truth.dtype, truth.factors

    def __getitem__(self, box):
        a, b, c = (factor[part] for factor, part in zip(self._factors, box))
        return ((a[:, None] * b).reshape(-1, a.shape[1]) @ c.T).reshape(len(a), len(b), len(c))


@numba.njit(nogil=True)
def add_stretches(block, table, corner, length):
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            bits = np.uint64((corner[0] + i) * length + corner[1] + j) * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            stretch, fiber = table[np.int64(bits >> np.uint64(64 - NOISE_BITS)) + corner[2] :], block[i, j]
            for k in range(len(fiber)):
                fiber[k] += stretch[k]


class CheapNoise:
    """A planted tensor plus Gaussian noise: each fiber takes a stretch of one table, from a hashed place."""

    def __init__(self, truth, noise):
        self.shape, self.dtype, self._truth = truth.shape, truth.dtype, truth
        table = np.random.default_rng(0).standard_normal(2**NOISE_BITS)
        table = noise * (table - table.mean()) / table.std()
        self._table = np.resize(table, len(table) + self.shape[2]).astype(self.dtype)

    def __getitem__(self, box):
        block = self._truth[box]
        add_stretches(block, self._table, tuple(part.start for part in box), self.shape[1])
        return block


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


def noisy(arguments):
    """Streamed on rank 5 plus noise of 0.2, in float32. Least squares has the MSE noise^2 * unknowns / entries."""
    header("tensor", "seconds", "passes", "producing it, s", "a pass over that", "MSE", "over least squares'")
    for length in arguments.lengths:
        truth = planted((length,) * 3, 5, dtype="float32")
        source = CheapNoise(truth, 0.2)
        source[0:1, 0:1, 0:1]  # compiles it
        seconds, model = timed(lambda: teracp.cp(source, 5, method=teracp.Streamed()))
        passes, mse, producing = model.info.passes, truth.mse(model), production(source)
        least = 0.2**2 * 5 * (3 * length - 2) / length**3
        row(
            f"{length:,}^3",
            seconds,
            f"{passes:.4f}",
            producing,
            seconds / passes / producing,
            mse,
            f"{mse / least:.3f}",
        )


def positive(arguments):
    """Streamed on factors that are uniform in [0, 1], so that noise outweighs what tells the components apart."""
    header("tensor", "rank", "noise", "passes", "MSE over least squares'")
    for shape, rank, noise in (((400,) * 3, 8, 0.1), ((600, 200, 300), 5, 0.2), ((60, 70, 80, 50), 6, 0.05)):
        rng = np.random.default_rng(0)
        truth = Planted(np.ones(rank), [rng.random((n, rank)) for n in shape], noise)
        X = truth[...]
        model, optimum = teracp.cp(X, rank, method=teracp.Streamed()), teracp.cp(X, rank, init=truth.model(), tol=1e-10)
        ratio = truth.mse(model) / truth.mse(optimum)
        row(" x ".join(map(str, shape)), rank, noise, model.info.passes, f"{ratio:.3f}")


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
    parts = {part.__name__: part for part in (sizes, noisy, positive, hard, stores, paracomp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", nargs="+", type=int, default=[1000, 3000, 5000, 10_000])
    parser.add_argument("--folder", help="with 16 GB free, on the disk to measure")
    parser.add_argument("--plot", help="where to save time against size")
    add_parts(parser, parts)
    arguments = parser.parse_args()
    run_parts(parts, arguments)
    if arguments.plot:
        save_plot(arguments.plot, draw, xscale="log", yscale="log", xlabel="entries", ylabel="seconds")
