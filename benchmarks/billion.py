"""A billion nonzeros, from unsorted events to a .tcs. Linux only.

python benchmarks/billion.py big.tcs                       # needs 25 GB of disk
python benchmarks/billion.py big.tcs --entries 105000000   # a tenth of it
"""

import argparse
import contextlib
import os
import threading
import time
from pathlib import Path

from common import add_parts, header, resident, row, run_parts, timed

import teracp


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


def convert(arguments):
    """Unsorted events to a .tcs, and opening it. Seconds and GB; the peak of memory is the whole process's."""
    chunks = Timed(teracp.gallery.workload("billion3", entries=arguments.entries))
    with disk_samples(arguments.file.resolve().parent) as samples:
        seconds, _ = timed(lambda: teracp.save(chunks, arguments.file, memory=arguments.memory))
    with open(arguments.file) as file:  # so that it is opened from the disk, not from the page cache
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    opening, X = timed(lambda: teracp.load(arguments.file))
    header("events", "nonzeros", "converted in", "of which generating", "opened in", "memory", "peak disk", "file")
    sizes = resident("VmHWM"), max(samples), arguments.file.stat().st_size
    row(f"{chunks.entries:,}", f"{X.nnz:,}", seconds, chunks.seconds, opening, *(size / 1e9 for size in sizes))


PARTS = {"convert": convert}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="the .tcs to write")
    parser.add_argument("--entries", type=int, help="events to draw; by default enough for 10^9 nonzeros")
    parser.add_argument("--memory", default="4GB")
    add_parts(parser, PARTS)
    run_parts(PARTS, parser.parse_args())
