"""One pass over the runs. Each thread adds its own runs into its own sums, so the order of every sum is fixed."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.algebra import Factors
from ...machine.memory import aligned_zeros
from ...machine.threads import shares, spans
from ..resources import Resources
from ..streamed.checkpoint import Checkpoint, Journal, Sums
from ..streamed.identity import digest
from ..streamed.scanning import Pass, Scanning, require_planned_memory
from .plan import RunPlan
from .reader import Runs

FLOAT64 = np.dtype(np.float64)
RUNS_A_ROUND = 8  # for each thread. Between rounds they wait for each other, and the pass can be saved or stopped
ADDED_ROWS = 1 << 14  # at a time, where threads' sums are joined
#: A journal is rewritten at each save, and gains a factor's size with each pass. Past this, it holds a point instead.
JOURNAL_BYTES = 1 << 28
POINT = "point"
#: A sum of this name is as large as a factor. Its memory serves the next such sum too, since fresh pages are slow.
ROWS = "rows"


class Run(NamedTuple):
    number: int
    coords: np.ndarray
    values: np.ndarray


#: Adds one run to some sums, which no other thread has.
Work = Callable[[Run, Sums], None]


@dataclass
class _Pass(Pass):
    work: Work
    numbers: Sequence[int]  #: of its runs
    lanes: list[Sums]  #: the sums of the threads after the first


class RunScanner(Scanning[_Pass]):
    """Under MPI, each process cuts its own nonzeros into the same number of runs."""

    def __init__(
        self, runs: Runs, plan: RunPlan, resources: Resources, checkpoint: Checkpoint | None, limit: float = math.inf
    ) -> None:
        counts = resources.layout.each(runs.tensor.nnz)
        super().__init__(max(sum(counts), 1), resources, limit)
        self.runs, self.plan, self.entries = runs, plan, sum(counts)
        self._journalled_bytes = 0.0
        self._stores: list[np.ndarray] = []  # each thread's memory for ROWS
        self.reuses = 0  #: of that memory
        if checkpoint:
            self._resume(checkpoint)
        self._parts = shares(runs.tensor.nnz, max(-(-max(counts) // self.plan.run), 1))

    @property
    def name(self) -> str:
        size = self.resources.layout.size
        return str(self.plan) + (f", on {size} processes" if size > 1 else "")

    def _resume(self, checkpoint: Checkpoint) -> None:
        """A tensor's checksum is of every nonzero, so passes need not check what they read."""
        tensor, layout = self.runs.tensor, self.resources.layout
        data = {
            "shape": tensor.shape,
            "absent": tensor.absent,
            "number of processes": layout.size,
            "contents": layout.each(tensor.checksum),
        }
        self._journal = Journal(checkpoint.path, data | checkpoint.settings, self.plan, layout)
        self.plan = RunPlan(*self._journal.plan)
        require_planned_memory(checkpoint.path, self.plan.memory, self.resources.memory)

    def scan(
        self,
        name: str,
        work: Work,
        shapes: Mapping[str, tuple[int, int]],
        inputs: Sequence[np.ndarray] | None = None,
        first_rows: slice | None = None,
    ) -> Sums:
        """Sum ``work`` over the runs, or over those that may meet some rows of the first mode.

        ``inputs`` are the arrays that the sums depend on. Without them, the pass is never taken from a journal.
        """
        numbers = range(len(self._parts)) if first_rows is None else self._meeting(first_rows)
        entries = self.resources.layout.sum(sum(self._parts[n].stop - self._parts[n].start for n in numbers))
        self._afford(entries)
        first, *others = self._zeros(shapes)
        question = None
        if self._journal and inputs is not None:
            self._journalled_bytes += sum(total.nbytes for total in first.values())
            question = f"{name} {digest(inputs)}" if self._journalled_bytes <= JOURNAL_BYTES else None
        totals = self._scanned(_Pass(name, len(numbers), entries, first, work, numbers, others), question)
        self.runs.tensor.check_file()
        return totals

    def _zeros(self, shapes: Mapping[str, tuple[int, int]]) -> list[Sums]:
        """For each thread."""
        small = {key: shape for key, shape in shapes.items() if key != ROWS}
        lanes = [{key: np.zeros(shape) for key, shape in small.items()} for _ in range(self.plan.lanes)]
        if ROWS in shapes:
            length, width = shapes[ROWS]
            if not self._stores or self._stores[0].shape[1] != width:
                self._stores = []
                self._stores = [aligned_zeros(self.plan.window, width, FLOAT64) for _ in lanes]
            for sums, store in zip(lanes, self._stores):
                sums[ROWS] = store[:length]
            self.resources.threads.map(lambda sums: sums[ROWS].fill(0), lanes)
            self.reuses += 1
        return lanes

    def _meeting(self, rows: slice) -> range:
        if self.resources.layout.size > 1:
            return range(len(self._parts))
        low, high = np.searchsorted(self._heads, [rows.start, rows.stop]).tolist()
        return range(max(low - 1, 0), max(high, 1))

    @functools.cached_property
    def _heads(self) -> list[int]:
        """Each run's first row in the first mode."""
        heads = []
        for part in self._parts:
            with self.runs.read(slice(part.start, part.start + 1)) as (coords, _):
                heads.append(int(coords[0, 0]))
        return heads

    def _gather(self, this: _Pass, done: int) -> None:
        lanes, began, before = [this.sums, *this.lanes], time.monotonic(), done
        while done < this.blocks:
            numbers = this.numbers[done : done + RUNS_A_ROUND * len(lanes)]
            tasks = [(numbers[part], sums) for part, sums in zip(shares(len(numbers), len(lanes)), lanes)]
            self.resources.threads.map(lambda task: self._add(this.work, *task), tasks)
            done += len(numbers)
            self._report(this, done, (done - before) / max(time.monotonic() - began, 1e-9))
            self._save_or_stop(this, done)
        self._join(this.sums, this.lanes)
        this.lanes = []

    def _add(self, work: Work, numbers: Sequence[int], sums: Sums) -> None:
        for number in numbers:
            with self.runs.read(self._parts[number]) as (coords, values):
                work(Run(number, coords, values), sums)

    def _join(self, sums: Sums, lanes: list[Sums]) -> None:
        def add(place: tuple[str, slice]) -> None:
            key, rows = place
            for lane in lanes:
                sums[key][rows] += lane[key][rows]

        self.resources.threads.map(add, [(key, rows) for key in sums for rows in spans(len(sums[key]), ADDED_ROWS)])

    def _totals(self, this: _Pass) -> Sums:
        sums = this.sums
        if this.lanes and this.save:  # the pass is not over
            sums = {key: total.copy() for key, total in sums.items()}
            self._join(sums, this.lanes)
        return {key: self.resources.layout.sum(total) for key, total in sums.items()}

    def keep(self, factors: Factors) -> None:
        """Offer the best point so far. It is saved if the journal is full, and a save is due."""
        journal = self._journal
        if journal and self._journalled_bytes > JOURNAL_BYTES and self.resources.layout.max(float(journal.due())):
            journal.forget()
            journal.record(0, POINT, {str(mode): factor for mode, factor in enumerate(factors)}, 1)

    def kept(self, rank: int) -> Factors | None:
        """The point that an earlier run of this fit has saved in place of its passes."""
        if not (self._journal and self._journal.begins_with(POINT)):
            return None
        point = {str(mode): np.zeros((length, rank)) for mode, length in enumerate(self.runs.shape)}
        if not self._journal.recall(0, POINT, point):
            return None
        self._journalled_bytes = math.inf
        return [self.resources.layout.sum(factor) for factor in point.values()]
