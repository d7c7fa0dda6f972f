"""MPI on one host, and the traffic of partitions."""

import argparse
import itertools
import json
import statistics
import sys
from pathlib import Path

from common import add_parts, header, process, row, run_parts, timed

import teracp

HERE = Path(__file__).parent
LATENCY, BANDWIDTH, PER_NONZERO = 2e-6, 10e9, 2e-9  # seconds a message, bytes a second, seconds a nonzero and mode

CHILD = """
import json, pathlib, sys, teracp, common
from mpi4py import MPI
from teracp.api import together
from teracp.cli.launcher import read
comm = MPI.COMM_WORLD if MPI.COMM_WORLD.size > 1 else None
teracp.cp(teracp.SparseTensor([[0, 0, 0]], [1]), 16, comm=comm)  # loads the libraries
before = common.resident()
if sys.argv[1] == "streamed":
    X = teracp.gallery.planted((3000,) * 3, 5, dtype="f4")
    model = teracp.cp(X, 5, method=teracp.Streamed(), comm=comm, threads=1)
else:
    with together(comm) as layout:
        X = read(pathlib.Path(sys.argv[1]), {}, layout)
    model = teracp.cp(X, 16, method=teracp.ALS(accelerate=False), tol=0, max_iter=21, comm=comm, threads=1)
added = MPI.COMM_WORLD.allreduce(common.resident("VmHWM") - before, MPI.MAX)
if model is not None:
    print(json.dumps([model.info.times, model.info.fit, added]))
"""


def on_ranks(ranks, work):
    """Seconds per sweep or for the pass, the fit, and the most that a rank added to its memory."""
    times, fit, added = json.loads(process(["mpiexec", "-n", ranks, sys.executable, "-c", CHILD, work], cwd=HERE)[2])
    return statistics.median([b - a for a, b in itertools.pairwise(times)] or times), fit, added


def ranks(arguments):
    """Seconds per sweep at rank 16, or for a streamed fit of 3000^3, with one thread a process."""
    header("work", "1 process", "2 processes", "speed-up", "peak MB, 1 process", "peak MB, largest of 4")
    for work in [*arguments.files, "streamed"]:
        (one, fit, alone), (two, other, _) = on_ranks(1, work), on_ranks(2, work)
        if abs(fit - other) > 1e-7:
            raise SystemExit(f"the fits differ: {fit} and {other}")
        most = "" if work == "streamed" else f"{(added := on_ranks(4, work)[2]) // 10**6} ({added / alone:.0%})"
        row(Path(work).stem, one, two, one / two, alone // 10**6, most)


def partitions(arguments):
    """Rows and messages in one sweep's folds. The last column is a model, at rank 16 in float64, and no measurement."""
    X = teracp.load(arguments.partition)
    header("parts", "method", "seconds", "volume", "busiest", "its messages", "imbalance", "of rows", "modelled ms")
    for parts in arguments.counts:
        for method in ("random", "grid", "hypergraph"):
            seconds, found = timed(lambda: teracp.partition(X, parts, method))
            report = found.report
            computing = X.ndim * report["imbalance"] * X.nnz / parts * PER_NONZERO
            messages = 2 * report["max_messages"] + X.ndim * (parts - 1).bit_length()
            talking = messages * LATENCY + 2 * report["max_volume"] * 16 * 8 / BANDWIDTH
            traffic = (f"{report[key]:,}" for key in ("volume", "max_volume", "max_messages"))
            balance = f"{report['imbalance']:.3f}", f"{max(report['row_imbalance']):.2f}"
            row(parts, method, seconds, *traffic, *balance, 1000 * (computing + talking))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ranks, partitions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=lambda name: Path(name).resolve())
    parser.add_argument("--partition", help="the tensor to partition")
    parser.add_argument("--counts", nargs="+", type=int, default=[16, 128, 1024])
    add_parts(parser, parts)
    run_parts(parts, parser.parse_args())
