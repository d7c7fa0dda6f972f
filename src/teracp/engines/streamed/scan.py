"""One pass over dense data: blocks in parallel, sums in a fixed order, and a checksum of each block."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.seams import Result
from ...core.source import Box, Grid, ReadError, Source, extent
from ...machine.arrays import host, namespace
from ...machine.checksum import Checksum
from ...machine.threads import spans
from ..resources import Resources
from .checkpoint import Checkpoint, Journal, Sums
from .identity import Ledger, OtherData, digest, fingerprint, probes, require_one_source
from .plan import StreamPlan
from .scanning import Pass, Scanning, require_planned_memory
from .scanning import Stopped as Stopped

#: What one block adds: (name of a sum, which of its rows, the amount).
Term = tuple[str, slice | None, Any]
Work = Callable[[np.ndarray, Box], Iterable[Term]]

TASK_ENTRIES = 1 << 24  # a thread adds up this many entries' terms before it hands them in
CARD_TASK_ENTRIES = 1 << 32
LEAST_TASKS = 64  # in a pass that has that many blocks, so that threads finish together
TASKS_BETWEEN_VOTES = 16  # under MPI, on stopping and saving


@dataclass
class _Pass(Pass):
    work: Work | None  #: None for a pass that only takes checksums
    grid: Grid
    scale: float
    readers: int
    ledger: Ledger | None  #: against which the blocks are checked


class _Gathered(NamedTuple):
    """What one task hands in."""

    terms: list[Term]
    checksums: dict[int, int]  #: by stretch


class Scanner(Scanning[_Pass]):
    def __init__(
        self,
        source: Source,
        plan: StreamPlan,
        resources: Resources,
        checkpoint: Checkpoint | None,
        limit: float = math.inf,
    ) -> None:
        super().__init__(source.size, resources, limit)
        self.source, self.plan = source, plan
        self._reading = False  # stays set after a failed read or pass
        if checkpoint or resources.layout.size > 1:
            probed = probes(source)
            require_one_source(source, probed, resources.layout)
        if checkpoint:
            self._entries = probed.size if limit == math.inf else 0
            self._resume(checkpoint, fingerprint(source, probed))

    def _resume(self, checkpoint: Checkpoint, data: dict[str, Any]) -> None:
        self._journal = Journal(checkpoint.path, data | checkpoint.settings, self.plan, self.resources.layout)
        block, readers, compiled, core, needed = self._journal.plan
        require_planned_memory(checkpoint.path, needed, self.resources.memory)
        self.plan = StreamPlan(tuple(block), readers, compiled, tuple(core), needed)
        ledger = self._journal.ledger
        ledger.stretch = ledger.stretch or self._blocks_in(TASK_ENTRIES, self._grid())

    def confirmed(self, fit: Callable[[], Result]) -> Result:
        """Run ``fit``, a whole strategy, and return its result only if the journal's sums hold for this data.

        Each pass that is run checks its blocks. Those that none has read are read now, and not counted again.
        A checkpoint of other data is refused and left as it was. Ctrl-C before the check is complete gives no result.
        """
        if self._journal is None:
            return fit()
        try:
            try:
                result = fit()
            except (ValueError, Stopped) as error:
                if isinstance(error, Stopped) or not self._reading:  # a verdict on the data, which may be false too
                    self._read_unseen(self._journal.ledger)
                raise
            self._read_unseen(self._journal.ledger)
            return result
        except OtherData:
            self._journal.restore()
            raise self._journal.refusal("contents") from None
        finally:
            self._journal.close()

    def _read_unseen(self, ledger: Ledger) -> None:
        if not (self._recalled and ledger.unseen):
            return
        if self.resources.interrupted():
            raise KeyboardInterrupt
        grid = self._grid()
        stretches = spans(grid.count, ledger.stretch)
        tasks = [stretches[number] for number in sorted(ledger.unseen)]
        this = _Pass(
            "checking the checkpoint", grid.count, grid.entries, {}, None, grid, 1.0, self.plan.readers, ledger
        )
        try:
            self._run_tasks(this, tasks)
        except Stopped:
            raise KeyboardInterrupt from None

    def place(self, matrices: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Arrays that a pass's work needs, where its blocks will be."""
        return list(map(self.resources.card.put, matrices) if self.resources.card else matrices)

    def read(self, box: Box) -> np.ndarray:
        """One small box, outside any pass."""
        self._entries += math.prod(extent(box))
        self._reading = True
        block = self.source.read(box)
        self._reading = False
        return block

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
        grid = self._grid(region)
        self._afford(grid.entries)
        sums = {key: np.zeros(shape) for key, shape in shapes.items()}
        ledger = self._journal.ledger if self._journal and not region else None
        readers = min(readers or self.plan.readers, self.plan.readers)
        this = _Pass(name, grid.count, grid.entries, sums, work, grid, scale, readers, ledger)
        self._reading = True
        totals = self._scanned(this, f"{name} {scale} {digest(inputs)}" if self._journal else None)
        self._reading = False
        return totals

    def _is_checkable(self, this: _Pass, journal: Journal) -> bool:
        """A region has no checksums of its own. Until every block has one, nothing would show that it has changed."""
        return this.ledger is not None or journal.ledger.blocks >= self._grid().count

    def _grid(self, region: Box | None = None) -> Grid:
        block = self.source.block(math.prod(self.plan.block) // 2, region) if region else self.plan.block
        return Grid(region or self.source.everything, block, self.source.modes)

    def _blocks_in(self, entries: int, grid: Grid) -> int:
        return max(min(entries // math.prod(self.plan.block), grid.count // LEAST_TASKS), 1)

    def _gather(self, this: _Pass, done: int) -> None:
        """In tasks of whole stretches."""
        size = self._blocks_in(CARD_TASK_ENTRIES if self.resources.card else TASK_ENTRIES, this.grid)
        if this.ledger:
            size = max(size // this.ledger.stretch, 1) * this.ledger.stretch
        self._run_tasks(this, [slice(done + part.start, done + part.stop) for part in spans(this.blocks - done, size)])

    def _run_tasks(self, this: _Pass, tasks: list[slice]) -> None:
        """Run the tasks, which the processes take in turn. Between rounds of them, report, save or stop."""
        layout, threads = self.resources.layout, self.resources.threads
        if self.resources.card:
            self.resources.card.settle()
        began, blocks_read, done = time.monotonic(), 0, tasks[0].start
        stream = threads.stream(functools.partial(self._run, this), tasks[layout.rank :: layout.size], this.readers)
        with contextlib.closing(stream) as results:
            for part in spans(len(tasks), 1 if layout.size == 1 else TASKS_BETWEEN_VOTES * layout.size):
                try:
                    self._add(this, (next(results) for _ in tasks[part][layout.rank :: layout.size]))
                except ReadError:
                    if this.save and layout.size == 1:
                        this.save(done)
                    raise
                done = tasks[part][-1].stop
                blocks_read += sum(task.stop - task.start for task in tasks[part])
                self._report(this, done, blocks_read / max(time.monotonic() - began, 1e-9))
                self._save_or_stop(this, done)

    def _run(self, this: _Pass, task: slice) -> _Gathered:
        """On a worker thread: read some blocks, and add up their terms."""
        card, source = self.resources.card, self.source
        terms: dict[Any, Term] = {}
        checksums: dict[int, Checksum] = {}
        with card.lane() if card else contextlib.nullcontext() as lane:
            for number in range(task.start, task.stop):
                box = this.grid.box(number)
                block = source.fetch(box) if lane else source.read(box)
                if this.ledger:
                    own = checksums.setdefault(number // this.ledger.stretch, Checksum())
                    own.add(block.astype(source.dtype, copy=False).transpose(source.modes))
                if this.work:
                    block = lane.carry(block, source) if lane else block
                    with np.errstate(all="ignore"):  # the sums tell of NaN and overflow
                        _merge(terms, this.work(block if this.scale == 1 else block / this.scale, box))
                del block
            totals = [(key, rows, host(total)) for key, rows, total in terms.values()]
        return _Gathered(totals, {stretch: own.value for stretch, own in checksums.items()})

    def _add(self, this: _Pass, results: Iterable[_Gathered]) -> None:
        """One round's terms go into the sums, and every process's checksums into the ledger."""
        checksums: dict[int, int] = {}
        for result in results:
            checksums |= result.checksums
            with np.errstate(invalid="ignore"):
                for key, rows, amount in result.terms:
                    this.sums[key][rows or ...] += amount
        if this.ledger:
            for theirs in self.resources.layout.each(checksums):
                checksums |= theirs
            this.ledger.check(checksums)

    def _label(self, this: _Pass) -> str:
        return super()._label(this) if this.work else this.name


def _merge(terms: dict[Any, Term], more: Iterable[Term]) -> None:
    for key, rows, amount in more:
        if (place := (key, rows and rows.start)) in terms:
            np.add(terms[place][2], amount, out=terms[place][2])
        else:
            terms[place] = key, rows, namespace(amount).array(amount, np.float64)
