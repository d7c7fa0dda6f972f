"""What passes over pieces of any kind share: their count and its limit, the journal, progress and Ctrl-C."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..resources import Resources
from .checkpoint import Journal, Sums


class Stopped(Exception):
    """A pass was cut short or not begun. The argument is the stop reason."""


@dataclass
class Pass:
    name: str
    blocks: int
    entries: int
    sums: Sums
    save: Callable[[int], None] | None = field(default=None, init=False)  #: takes the number of blocks that are done


Kind = TypeVar("Kind", bound=Pass)


class Scanning(Generic[Kind]):
    """Runs passes over ``size`` entries, and counts what they read against ``limit``, a number of passes."""

    def __init__(self, size: int, resources: Resources, limit: float) -> None:
        self.size, self.resources, self.limit = size, resources, limit
        self._entries = self._number = 0
        self._journal: Journal | None = None
        self._recalled = False  # whether any sums have come from the journal

    @property
    def passes(self) -> float:
        return self._entries / self.size

    @property
    def passes_left(self) -> float:
        return self.limit - self.passes

    def _gather(self, this: Kind, done: int) -> None:
        """Add the blocks after the first ``done`` to the sums. Now and then, report, and save or stop."""
        raise NotImplementedError

    def _is_checkable(self, this: Kind, journal: Journal) -> bool:
        """Whether it would be noticed if the journal had this pass's sums from other data."""
        return True

    def _totals(self, this: Kind) -> Sums:
        """The sums so far, over all the processes."""
        return {key: self.resources.layout.sum(total) for key, total in this.sums.items()}

    def _afford(self, entries: int) -> None:
        if self._entries + entries > self.limit * self.size:
            raise Stopped("passes")

    def _scanned(self, this: Kind, question: str | None) -> Sums:
        """``question`` determines the sums. Without one, they are not journalled."""
        if self._journal and question:
            self._journalled(this, self._journal, question)
        else:
            self._gather(this, 0)
        self._entries += this.entries
        return self._totals(this)

    def _journalled(self, this: Kind, journal: Journal, question: str) -> None:
        """Take what the journal has of a pass, and gather and record the rest."""
        number = self._number
        self._number += 1

        def save(blocks: int) -> None:
            journal.record(number, question, self._totals(this), blocks)

        if journal.on_trial(number, question, this.blocks):
            self._gather(this, 0)
            if not journal.prove(self._totals(this)):
                save(this.blocks)
            return
        done = journal.recall(number, question, this.sums) if self._is_checkable(this, journal) else 0
        self._recalled = self._recalled or done > 0
        if done < this.blocks:
            this.save = save
            self._gather(this, done)
            save(this.blocks)

    def _label(self, this: Kind) -> str:
        return f"pass {math.floor(self.passes) + 1} ({this.name})"

    def _report(self, this: Kind, done: int, blocks_a_second: float) -> None:
        size = this.entries / this.blocks
        self.resources.monitor.progress.reading(self._label(this), done * size, this.entries, blocks_a_second * size)

    def _save_or_stop(self, this: Kind, done: int) -> None:
        interrupted = self.resources.interrupted()
        if self._journal and this.save and (interrupted or self.resources.layout.max(float(self._journal.due()))):
            this.save(done)
        if interrupted:
            raise Stopped("interrupted")


def require_planned_memory(path: str, needed: int, budget: int) -> None:
    """A resumed fit follows the first run's plan."""
    if needed > budget:
        raise ValueError(f"the checkpoint {path} was planned for more memory: give memory={needed}")
