"""The length of a run, the threads that have sums of their own, and the rows of a pass, from the memory budget."""

from __future__ import annotations

from typing import NamedTuple

from ...core.mapped import FAULT_AROUND
from ...machine import memory
from ..sparse.cells import RowFormat
from .reader import Runs

RUN, LEAST_RUN = 1 << 20, 1 << 12  # nonzeros. Each run of a file costs two calls to give its pages back
LEAST_RUNS = 8  # for each thread in a pass, so that they finish together
RUNS_SHARE = 0.1  # of the budget, at most, since a sample makes better use of the rest
LANES = 8  # of float64, in a cache line
SLACK = 2_000_000  # BLAS's buffers, thread stacks and the like
MOST_WINDOWS = 64  # into which a mode's rows are cut. Each takes a pass


class RunPlan(NamedTuple):
    run: int  #: nonzeros
    lanes: int  #: threads, each with sums of its own
    window: int  #: the most rows whose sums a pass gathers
    memory: int  #: bytes

    def __str__(self) -> str:
        return f"streamed, in runs of {self.run:,} nonzeros"


class Needs(NamedTuple):
    """In bytes."""

    held: int  #: throughout
    row: int  #: a row's sums
    entry: int  #: a thread's temporaries for each nonzero of its run
    thread: int  #: and its others
    copies: int = 0  #: of a pass's sums, beside each thread's own
    windows: bool = False  #: whether a pass may gather only some of a mode's rows


def moments_length(rank: int, row: RowFormat) -> int:
    """Of a row's sums, where cells are missing."""
    return 2 * row.stride + rank * -(-rank // LANES) * LANES


def plan(runs: Runs, entries: int, needs: Needs, budget: int, threads: int) -> RunPlan:
    """For ``entries`` nonzeros in a process. Shorter runs are tried first, then fewer threads, and then more passes."""
    tensor, longest = runs.tensor, max(runs.shape)
    stored = tensor.ndim * tensor.coords.itemsize + tensor.dtype.itemsize
    entry = needs.entry + stored * (tensor.file is not None) + (4 * tensor.ndim + 32) * runs.renumbers
    thread = needs.thread + 4 * FAULT_AROUND * (tensor.file is not None)

    def sized(run: int, lanes: int, windows: int) -> RunPlan:
        window = -(-longest // windows)
        sums = (lanes + needs.copies) * window * needs.row
        return RunPlan(run, lanes, window, SLACK + needs.held + sums + lanes * (thread + run * entry))

    longest_run = min(entries // LEAST_RUNS, int(RUNS_SHARE * budget) // entry) // threads
    first = min(max(longest_run, LEAST_RUN), RUN)
    plans = [
        sized(run, lanes, windows)
        for windows in range(1, MOST_WINDOWS + 1 if needs.windows else 2)
        for lanes in range(threads, 0, -1)
        for run in (first, max(first // 4, LEAST_RUN), max(first // 32, LEAST_RUN), LEAST_RUN)
    ]
    memory.require(min(plan.memory for plan in plans), budget, f"streaming, with {sum(runs.shape):,} factor rows,")
    return next(plan for plan in plans if plan.memory <= budget)
