"""The GPU's targets, and then the test suites on it. It needs CuPy, PyTorch and pytest, and downloads nothing."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "src"))  # so that it runs from a bare checkout

import cupy  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
from common import THREADS, add_parts, header, median_time, our_sweep, row, timed  # noqa: E402

import teracp  # noqa: E402
from teracp.gallery import planted  # noqa: E402


def seconds_on_card(call):
    def finished():
        call()
        cupy.cuda.get_current_stream().synchronize()

    finished()
    return median_time(finished, 5)[0]


def torch_als(mttkrp, start, sweeps):
    """Seconds per sweep of textbook ALS, and the model."""
    factors = [torch.from_dlpack(cupy.asarray(factor.copy())) for factor in start]

    def sweep():
        for mode in range(3):
            a, b = (factor for other, factor in enumerate(factors) if other != mode)
            factors[mode] = torch.linalg.solve((a.T @ a) * (b.T @ b), mttkrp(factors, mode).T).T.contiguous()
        return float(factors[2][0, 0])

    sweep()
    seconds = median_time(sweep, sweeps - 1)[0]
    found = np.ones(start[0].shape[1]), [factor.cpu().numpy() for factor in factors]
    factors.clear()
    torch.cuda.empty_cache()
    return seconds, found


def check_agreement(ours, theirs):
    if teracp.match(ours, theirs).score < 0.99:
        raise SystemExit("PyTorch and teracp disagree after the same sweeps from the same start")


def trillion(scale):
    length = round(10_000 * scale)
    teracp.cp(planted((300,) * 3, 5, dtype="f4", device="cuda"), 5, method=teracp.Streamed())  # compiles
    truth = planted((length,) * 3, 5, dtype="f4", device="cuda")
    seconds, model = timed(lambda: teracp.cp(truth, 5, method=teracp.Streamed()))
    result = f"{seconds:.3g} s, MSE {truth.mse(model):.2g}, {model.info.passes:.3f} passes"
    row(f"{length:,}^3, rank 5, float32, made on the card", result, "20 s, MSE 1e-10")


def paracomp(scale):
    length, block = round(4000 * scale), max(round(500 * scale), 60)
    truth = planted((length,) * 3, 5, dtype="f4", device="cuda")
    seconds, model = timed(lambda: teracp.cp(truth, 5, method=teracp.Paracomp(block=block)))
    few = planted((block, block, block * THREADS), 5, dtype="f4")
    on_cpu = teracp.cp(few, 5, method=teracp.Paracomp(replicas=model.info.replicas, block=block)).info.seconds
    extrapolated = on_cpu["compress"] * length**3 / np.prod(few.shape)
    result = f"{seconds:.3g} s, MSE {truth.mse(model):.2g}; {extrapolated / seconds:.1f}x the CPUs"
    row(f"`Paracomp`, {length:,}^3", f"{result} (extrapolated from compressing {THREADS} blocks)", "MSE 1e-7, 7x")


def dense(scale):
    length = round(2000 * scale)
    a, b = (cupy.zeros(length**3 // 8, np.float32) for _ in range(2))
    bandwidth = 2 * a.nbytes / seconds_on_card(lambda a=a, b=b: a.__setitem__(..., b))
    del a, b
    X, source = cupy.empty((length,) * 3, np.float32), planted((length,) * 3, 16, noise=8, dtype="f4", device="cuda")
    for first in range(0, length, 16):
        X[first : first + 16] = source[first : first + 16]
    start = [np.random.default_rng(mode).standard_normal((length, 16), np.float32) for mode in range(3)]
    start = [noise + factor for noise, factor in zip(start, source.factors)]
    ours, model = our_sweep(X, 16, init=(None, start))
    tensor = torch.from_dlpack(X)

    def mttkrp(factors, mode):
        a, b, c = factors
        if mode == 1:
            return ((tensor.view(-1, length) @ c).view(length, length, -1) * a[:, None]).sum(0)
        unfolding = tensor.view(length, -1) if mode == 0 else tensor.view(-1, length).T
        return unfolding @ (b[:, None] * c if mode == 0 else a[:, None] * b).view(-1, 16)

    theirs, found = torch_als(mttkrp, start, model.info.iterations)
    check_agreement(model, found)
    reads = 1.5 if "multi-sweep" in model.info.engine else 2
    result = f"{ours:.3g} s, {reads * X.nbytes / ours / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s"
    row(f"dense sweep, {length:,}^3, float32, rank 16", f"{result}; {theirs / ours:.1f}x PyTorch", "70%, 2x")


def host(scale):
    X = planted((round(1800 * scale),) * 3, 5, dtype="f4")[...]
    size = X.nbytes // 16
    pinned, target = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size), cupy.empty(size, np.uint8)
    copying = size / seconds_on_card(lambda: target.set(pinned, cupy.cuda.get_current_stream()))
    seconds, model = median_time(lambda: teracp.cp(X, 5, method=teracp.Streamed(), device="cuda"))
    rate = model.info.passes * X.nbytes / seconds
    result = f"{rate / 1e9:.3g} GB/s, {rate / copying:.0%} of the copy rate"
    row(f"a whole fit, streaming {X.nbytes / 1e9:.3g} GB from the host", result, "80%")


def sparse(scale):
    count, shape, rng = round(1e8 * scale**3), np.array([120_000, 90_000, 290_000]), np.random.default_rng(0)
    X = teracp.SparseTensor((rng.random((count, 3), np.float32) ** 3 * shape).astype(np.int32), rng.random(count))
    start = [rng.random((length, 16)) for length in X.shape]
    on_cpu = our_sweep(X, 16, 4, init=(None, start))[0]
    ours, model = our_sweep(X, 16, 4, init=(None, start), device="cuda")
    *coords, values = (torch.from_dlpack(cupy.asarray(column.copy())) for column in (*X.coords.T, X.values))

    def mttkrp(factors, mode):
        a, b = (factor[coords[other]] for other, factor in enumerate(factors) if other != mode)
        return torch.zeros_like(factors[mode]).index_add_(0, coords[mode], a.mul_(b).mul_(values[:, None]))

    theirs, found = torch_als(mttkrp, start, model.info.iterations)
    check_agreement(model, found)
    result = f"{ours:.3g} s; {theirs / ours:.1f}x PyTorch, {on_cpu / ours:.1f}x the CPUs"
    row(f"sparse sweep, {X.nnz:,} nonzeros, rank 16", result, "5x, 5x")


def tests(_):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda or gpu"]
    raise SystemExit(subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": sys.path[0]}).returncode)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (trillion, paracomp, dense, host, sparse, tests)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of each mode's length, for a card of under 80 GB")
    add_parts(parser, parts)
    arguments = parser.parse_args()
    print(f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, {THREADS} CPU threads\n")
    header("work", "result", "target on an H100")
    for name in arguments.parts or parts:
        parts[name](arguments.scale)
        cupy.get_default_memory_pool().free_all_blocks()
