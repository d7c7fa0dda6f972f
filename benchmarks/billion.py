"""A billion nonzeros, from unsorted events to a model. Linux only.

python benchmarks/billion.py big.tcs --parts convert fit exact   # needs 25 GB of disk
python benchmarks/billion.py big.tcs --entries 105000000         # a tenth of it, and every part
"""

import argparse
import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

from common import add_parts, against, header, our_sweep, process, resident, row, run_parts, timed

import teracp

RANK = 16


class Timed:
    """Chunks that count the seconds which making them takes."""

    def __init__(self, events):
        self.shape, self.entries, self._events = events.shape, events.entries, events
        self.seconds = 0.0

    def __iter__(self):
        began = time.perf_counter()
        for chunk in self._events:
            self.seconds += time.perf_counter() - began
            yield chunk
            began = time.perf_counter()


def disk_held(folder):
    """The bytes of the files that this process has open in a folder, with names or without."""
    total = 0
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += 512 * link.stat().st_blocks if link.readlink().parent == folder else 0
    return total


@contextlib.contextmanager
def disk_samples(folder):
    samples, done = [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            samples.append(disk_held(folder))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def forget(path):
    """So that it is read from the disk, not from the page cache."""
    with open(path) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def convert(arguments):
    """Unsorted events to a .tcs, and opening it. Seconds and GB; the peak of memory is the whole process's."""
    chunks = Timed(teracp.gallery.workload("billion3", entries=arguments.entries))
    with disk_samples(arguments.file.resolve().parent) as samples:
        seconds, _ = timed(lambda: teracp.save(chunks, arguments.file, memory=arguments.memory))
    forget(arguments.file)
    opening, X = timed(lambda: teracp.load(arguments.file))
    header("events", "nonzeros", "converted in", "of which generating", "opened in", "memory", "peak disk", "file")
    sizes = resident("VmHWM"), max(samples), arguments.file.stat().st_size
    row(f"{chunks.entries:,}", f"{X.nnz:,}", seconds, chunks.seconds, opening, *(size / 1e9 for size in sizes))


def command(arguments, *options):
    """Seconds, peak GB and the model of ``teracp fit``, from a file that is not in the page cache."""
    forget(arguments.file)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "model.npz"
        words = ["fit", arguments.file, "--rank", RANK, "--memory", arguments.memory, "-o", output, *options]
        seconds, peak, _ = process([sys.executable, "-m", "teracp", *words])
        return seconds, peak / 1e9, teracp.load_model(output)


def show(name, seconds, peak, model):
    row(name, seconds, peak, model.info.passes, model.info.iterations, f"{1 - model.info.rel_error:.6g}")


def fit(arguments):
    """The default fit as a whole process, from the disk to a saved model."""
    header("fit", "seconds", "GB", "passes", "sweeps", "fit")
    show("default", *command(arguments))


def exact(arguments):
    """The same for 30 exact sweeps from a random start."""
    header("fit", "seconds", "GB", "passes", "sweeps", "fit")
    show("exact", *command(arguments, "--method", "streamed", "--tol", 0, "--max-iter", 30))


def further(arguments):
    """The default fit, and 30 exact sweeps from its model."""
    X, streamed = teracp.load(arguments.file), {"method": teracp.Streamed(), "memory": arguments.memory}
    first = teracp.cp(X, RANK, **streamed)
    last = teracp.cp(X, RANK, init=first, tol=0, max_iter=30, **streamed)
    header("default", "30 sweeps later")
    row(*(f"{1 - model.info.rel_error:.6g}" for model in (first, last)))


def sweep(arguments):
    """Seconds for an exact sweep in memory, if it fits, and streamed from the page cache."""
    X = teracp.load(arguments.file)
    streamed = our_sweep(X, RANK, 6, method=teracp.Streamed(), memory=arguments.memory)[0]
    held = our_sweep(X, RANK, 6, method=teracp.ALS())[0]
    header("nonzeros", "in memory", "streamed")
    row(f"{X.nnz:,}", held, against(held, streamed))


PARTS = {part.__name__: part for part in (convert, fit, exact, further, sweep)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="the .tcs to write")
    parser.add_argument("--entries", type=int, help="events to draw; by default enough for 10^9 nonzeros")
    parser.add_argument("--memory", default="4GB")
    add_parts(parser, PARTS)
    run_parts(PARTS, parser.parse_args())
