"""MPI on one host: speed, memory and large messages, and the traffic of partitions."""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import add_parts, header, process, row, run_parts, sparse_file, timed

import teracp

HERE = Path(__file__).parent
LATENCY, BANDWIDTH, PER_NONZERO = 2e-6, 10e9, 2e-9  # seconds a message, bytes a second, seconds a nonzero and mode

START = """
import json, pathlib, sys, teracp, common
from mpi4py import MPI
from teracp.api.fit import together
from teracp.cli.launcher import read
world = MPI.COMM_WORLD
comm = world if world.size > 1 else None
PLAIN = {"method": teracp.ALS(accelerate=False), "tol": 0, "comm": comm, "threads": 1}
def share():
    with together(comm) as layout:
        return read(pathlib.Path(sys.argv[1]), {}, layout)
"""

SPEED = """
if sys.argv[1] == "streamed":
    X = teracp.gallery.planted((3000,) * 3, 5, dtype="f4")
    model = teracp.cp(X, 5, method=teracp.Streamed(), comm=comm, threads=1)
else:
    model = teracp.cp(share(), 16, max_iter=21, **PLAIN)
if model is not None:
    print(json.dumps([model.info.times, model.info.fit]))
"""

MEMORY = """
from teracp.engines.distributed import scatter
def measured(*arguments, whole=scatter.scatter):
    found = whole(*arguments)
    peaks[0] = common.resident("VmHWM")
    return found
scatter.scatter, peaks = measured, [0, 0]
teracp.cp(teracp.SparseTensor([[0, 0, 0]], [1]), 8, comm=comm)  # loads the libraries
before = common.resident()
teracp.cp(share(), 8, max_iter=2, **PLAIN)
peaks[1] = common.resident("VmHWM")
added = world.gather([(peak - before) // 10**6 for peak in peaks])
if added:
    print(json.dumps(added))
"""

MESSAGES = """
import numpy as np
from teracp.engines.distributed import messages
COUNT, STRIDE = 2_300_000_000, 10**7 + 1  # bytes, and between those that are marked
def marked():
    data = np.zeros(COUNT, np.uint8)
    data[::STRIDE] = np.arange(len(data[::STRIDE])) % 100 + 1
    return data
def check(data, times=1):
    assert len(data) == COUNT and np.count_nonzero(data) == len(data[::STRIDE])
    assert np.array_equal(data[::STRIDE], times * marked()[::STRIDE])
with together(comm) as layout:
    mine = marked() if comm.rank else np.zeros(0, np.uint8)
    if sys.argv[1] == "rows":
        seconds, found = common.timed(lambda: layout.on_first(mine))
        comm.rank or check(found)
    elif sys.argv[1] == "sum":
        found = marked()
        seconds, _ = common.timed(lambda: messages.reduce(comm, found, MPI.SUM))
        check(found, 2)
    elif sys.argv[1] == "broadcast":
        seconds, found = common.timed(lambda: layout.agree(None if comm.rank else marked()))
        check(found)
    else:
        seconds, found = common.timed(lambda: layout.each(mine))
        check(found[1])
if not comm.rank:
    print(json.dumps([COUNT, seconds]))
"""


def on_ranks(count, script, argument):
    """What the first process prints."""
    command = ["mpiexec", "-n", count, sys.executable, "-m", "mpi4py", "-c", START + script, argument]
    return json.loads(process(command, cwd=HERE)[2])


def ranks(arguments):
    """Seconds per sweep at rank 16, or for a streamed fit of 3000^3, with one thread a process."""
    header("work", "1 process", "2 processes", "speed-up")
    for work in [*arguments.files, "streamed"]:
        times, fits = zip(*(on_ranks(count, SPEED, work) for count in (1, 2)))
        if abs(fits[0] - fits[1]) > 1e-7:
            raise SystemExit(f"the fits differ: {fits}")
        one, two = (statistics.median([b - a for a, b in itertools.pairwise(own)] or own) for own in times)
        row(Path(work).stem, one, two, one / two)


def long_modes(folder):
    """Two million nonzeros in modes of 4 and 2 million rows, and the same with raw ids for those rows."""
    shape = np.array([4_000_000, 2_000_000, 1000])
    coords = np.random.default_rng(0).integers(shape, size=(2_000_000, 3))
    for name, spacing in ("long modes", [1, 1, 1]), ("raw ids", [500, 500, 1]):
        path = Path(folder, f"{name}.tcs")
        teracp.save(teracp.SparseTensor(coords * spacing, np.ones(len(coords)), (shape * spacing).tolist()), path)
        yield path


def memory(arguments):
    """The most MB that a process adds: by the end of the set-up / in a fit at rank 8 / the same for the first."""
    counts = (2, 4, 8)
    header("tensor", "1 process", *(f"{count} processes" for count in counts))
    with tempfile.TemporaryDirectory() as folder:
        for path in [*arguments.files, *long_modes(folder)]:
            cells = [on_ranks(1, MEMORY, path)[0][1]]
            for count in counts:
                set_up, fit = zip(*on_ranks(count, MEMORY, path))
                cells.append(f"{max(set_up)} / {max(fit[1:])} / {fit[0]}")
            row(path.stem, *cells)


def messages(_):
    """One message of more bytes than 32 bits can count, between two processes. What arrives is checked."""
    header("kind", "GB", "seconds")
    for kind in ("rows", "sum", "broadcast", "gather"):
        size, seconds = on_ranks(2, MESSAGES, kind)
        row(kind, size / 1e9, seconds)


def partitions(arguments):
    """Rows and messages in one sweep's folds. The last column is a model, at rank 16 in float64, and no measurement."""
    X = teracp.load(arguments.partition)
    teracp.partition(teracp.SparseTensor(X.coords[:1000], X.values[:1000]), 2, "hypergraph")  # loads the kernels
    header("parts", "method", "seconds", "volume", "busiest", "its messages", "imbalance", "of rows", "modelled ms")
    for parts in arguments.counts:
        for method in arguments.methods:
            seconds, found = timed(lambda: teracp.partition(X, parts, method))
            report = found.report
            computing = X.ndim * report["imbalance"] * X.nnz / parts * PER_NONZERO
            messages = 2 * report["max_messages"] + X.ndim * (parts - 1).bit_length()
            talking = messages * LATENCY + 2 * report["max_volume"] * 16 * 8 / BANDWIDTH
            traffic = (f"{report[key]:,}" for key in ("volume", "max_volume", "max_messages"))
            balance = f"{report['imbalance']:.3f}", f"{max(report['row_imbalance']):.2f}"
            row(parts, method, seconds, *traffic, *balance, 1000 * (computing + talking))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ranks, memory, messages, partitions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=sparse_file)
    parser.add_argument("--partition", type=sparse_file, help="the tensor to partition")
    parser.add_argument("--counts", nargs="+", type=int, default=[16, 128, 1024])
    parser.add_argument("--methods", nargs="+", default=["random", "grid", "hypergraph"])
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
