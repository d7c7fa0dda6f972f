"""One pass over the data: blocks in parallel, sums in a fixed order, progress and checkpoints."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...core.seams import Result
from ...core.source import Box, Grid, ReadError, Source, extent
from ...machine.arrays import host, namespace
from ...machine.threads import spans
from ..resources import Resources
from .checkpoint import Checkpoint, Journal, Sums, digest, fingerprint
from .plan import StreamPlan

#: What one block adds: (name of a sum, which of its rows, the amount).
Term = tuple[str, slice | None, Any]
Work = Callable[[np.ndarray, Box], Iterable[Term]]

TASK_ENTRIES = 1 << 24  # a thread adds up this many entries' terms before it hands them in
CARD_TASK_ENTRIES = 1 << 32
TASKS_BETWEEN_VOTES = 16  # under MPI, on stopping and saving


class Stopped(Exception):
    """A pass was cut short or not begun. The argument is the stop reason."""


class Scanner:
    """Runs passes, and counts what they read against ``limit``, a number of passes."""

    def __init__(
        self,
        source: Source,
        plan: StreamPlan,
        resources: Resources,
        checkpoint: Checkpoint | None,
        limit: float = math.inf,
    ) -> None:
        self.source, self.plan, self.resources, self.limit = source, plan, resources, limit
        self._entries, self._number, self._journal = 0, 0, None
        if checkpoint:
            identity, probed = fingerprint(source)
            self._entries = probed if limit == math.inf else 0
            self._journal = Journal(checkpoint.path, identity | checkpoint.settings, plan, resources.layout.rank == 0)
            resources.layout.max(0)  # every process has read the file before the first one replaces it
            block, readers, compiled, core, needed = self._journal.plan
            if needed > resources.memory:
                raise ValueError(f"the checkpoint {checkpoint.path} was planned for more memory: give memory={needed}")
            self.plan = StreamPlan(tuple(block), readers, compiled, tuple(core), needed)

    @property
    def passes(self) -> float:
        return self._entries / self.source.size

    @property
    def passes_left(self) -> float:
        return self.limit - self.passes

    def confirmed(self, fit: Callable[[], Result]) -> Result:
        """Run ``fit``, a whole strategy, and return its result."""
        return fit()

    def place(self, matrices: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Arrays that a pass's work needs, where its blocks will be."""
        return list(map(self.resources.card.xp.asarray, matrices) if self.resources.card else matrices)

    def read(self, box: Box) -> np.ndarray:
        """One small box, outside any pass."""
        self._entries += math.prod(extent(box))
        return self.source.read(box)

    def scan(
        self,
        name: str,
        work: Work,
        shapes: Mapping[str, tuple[int, ...]],
        inputs: Sequence[np.ndarray],
        region: Box | None = None,
        scale: float = 1.0,
        readers: int | None = None,
    ) -> Sums:
        """Sum ``work`` over the blocks of ``region``, each divided by ``scale``.

        ``inputs`` are the arrays that the sums depend on. ``readers`` lowers the number of blocks in flight.
        """
        block = self.source.block(math.prod(self.plan.block) // 2, region) if region else self.plan.block
        grid = Grid(region or self.source.everything, block, self.source.modes)
        if self._entries + grid.entries > self.limit * self.source.size:
            raise Stopped("passes")
        sums = {key: np.zeros(shape) for key, shape in shapes.items()}
        self._number += 1
        question = f"{name} {scale} {digest(inputs)}" if self._journal else ""
        done = self._journal.recall(self._number - 1, question, sums) if self._journal else 0
        self.resources.layout.max(0)

        def save(blocks: int) -> None:
            if self._journal:
                self._journal.record(self._number - 1, question, self._totals(sums), blocks)

        if done < grid.count:
            self._gather(
                name, work, grid, scale, sums, done, save, min(readers or self.plan.readers, self.plan.readers)
            )
            save(grid.count)
        self._entries += grid.entries
        return self._totals(sums)

    def _totals(self, sums: Sums) -> Sums:
        return {key: self.resources.layout.sum(total) for key, total in sums.items()}

    def _gather(
        self,
        name: str,
        work: Work,
        grid: Grid,
        scale: float,
        sums: Sums,
        done: int,
        save: Callable[[int], None],
        readers: int,
    ) -> None:
        layout, card = self.resources.layout, self.resources.card
        per_task = (CARD_TASK_ENTRIES if card else TASK_ENTRIES) // math.prod(self.plan.block)
        tasks = [
            range(done + part.start, done + part.stop)
            for part in spans(grid.count - done, min(per_task, grid.count // 64))
        ]
        if card:
            card.settle()

        def run(blocks: range) -> list[Term]:
            terms: dict[Any, Term] = {}
            with card.lane() if card else contextlib.nullcontext() as lane:
                for box in map(grid.box, blocks):
                    block = lane.read(self.source, box) if lane else self.source.read(box)
                    with np.errstate(all="ignore"):  # the sums tell of NaN and overflow
                        for key, rows, amount in work(block if scale == 1 else block / scale, box):
                            if (place := (key, rows and rows.start)) in terms:
                                np.add(terms[place][2], amount, out=terms[place][2])
                            else:
                                terms[place] = key, rows, namespace(amount).array(amount, np.float64)
                    del block
                return [(key, rows, host(total)) for key, rows, total in terms.values()]

        began, first, label = time.monotonic(), done, f"pass {math.floor(self.passes) + 1} ({name})"
        rounds = spans(len(tasks), 1 if layout.size == 1 else TASKS_BETWEEN_VOTES * layout.size)
        with contextlib.closing(
            self.resources.threads.stream(run, tasks[layout.rank :: layout.size], readers)
        ) as results:
            for part in rounds:
                try:
                    for _ in tasks[part][layout.rank :: layout.size]:
                        for key, rows, amount in next(results):
                            with np.errstate(invalid="ignore"):
                                sums[key][rows or ...] += amount
                except ReadError:
                    if layout.size == 1:
                        save(done)
                    raise
                done, size = tasks[part][-1].stop, grid.entries / grid.count
                rate = (done - first) * size / max(time.monotonic() - began, 1e-9)
                self.resources.monitor.progress.reading(label, done * size, grid.entries, rate)
                interrupted = self.resources.interrupted()
                if self._journal and (interrupted or layout.max(float(self._journal.due()))):
                    save(done)
                if interrupted:
                    raise Stopped("interrupted")
