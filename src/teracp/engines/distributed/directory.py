"""What is known of a mode's rows, spread over the processes so that none keeps a vector as long as the mode.

Each process is the home of one block of rows. The others tell it which of those they use, and it answers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.seams import Layout
from ...core.sorting import STEP, index_dtype, run_heads, sort_order, take
from ...machine.threads import shares, spans
from ..sparse.cells import distinct

if TYPE_CHECKING:
    from .layout import MPILayout

ENTRIES_PER_ROW = 4  # with this many, a table of all a mode's rows takes less memory than sorting the entries


class Alone(Layout):
    """One process, which is the home of every row."""

    def counts_from(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def exchange(self, rows: np.ndarray, counts: np.ndarray, incoming: np.ndarray) -> np.ndarray:
        return rows


def block_of(length: int, layout: Layout) -> slice:
    """The rows whose home is this process."""
    return shares(length, layout.size)[layout.rank]


class Directory:
    """The way from some ascending rows to their homes, and back."""

    def __init__(self, rows: np.ndarray, firsts: np.ndarray, layout: MPILayout | Alone) -> None:
        """``firsts`` has the first row of each process's block."""
        self._layout = layout
        self._sent = np.diff(np.searchsorted(rows, firsts), append=len(rows))
        self._received = layout.counts_from(self._sent)
        self.asked = self.tell(rows)  #: the rows of this block that each process has, process by process

    @classmethod
    def even(cls, rows: np.ndarray, length: int, layout: MPILayout | Alone) -> Directory:
        """With the blocks of ``block_of``."""
        return cls(rows, np.array([block.start for block in shares(length, layout.size)], rows.dtype), layout)

    def askers(self) -> np.ndarray:
        """The process behind each row of ``asked``."""
        return np.repeat(np.arange(self._layout.size, dtype=np.int32), self._received)

    def tell(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of this process's rows to one for each row of ``asked``."""
        return self._layout.exchange(values, self._sent, self._received)

    def answer(self, values: np.ndarray) -> np.ndarray:
        """The reverse."""
        return self._layout.exchange(values, self._received, self._sent)


def _is_short(length: int, entries: int) -> bool:
    return length <= max(STEP, entries // ENTRIES_PER_ROW)


def block_counts(column: np.ndarray, length: int, layout: MPILayout | Alone) -> np.ndarray:
    """How many entries all the processes have in each row of this one's block."""
    block = block_of(length, layout)
    if layout.size == 1 or _is_short(length, layout.sum(len(column)) // layout.size):
        return layout.sum(np.bincount(column, minlength=length))[block]
    ordered = np.sort(column)
    heads = np.flatnonzero(run_heads([ordered]))
    directory = Directory.even(ordered[heads], length, layout)
    counts = np.zeros(block.stop - block.start, np.int64)
    np.add.at(counts, directory.asked - block.start, directory.tell(np.diff(heads, append=len(column))))
    return counts


def used_rows(column: np.ndarray, length: int) -> np.ndarray:
    """The distinct rows of some entries, ascending."""
    if _is_short(length, len(column)):
        return np.flatnonzero(np.bincount(column, minlength=length)).astype(column.dtype)
    return distinct(column)


def renumber(column: np.ndarray, used: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    """Put into ``out``, which may be ``column``, the number of each entry's row. ``used`` is from ``used_rows``."""
    length = int(used[-1]) + 1 if len(used) else 0
    if _is_short(length, len(column)):
        table = np.empty(length, out.dtype)
        table[used] = numbers
        for part in spans(len(column), STEP):
            out[part] = table[column[part]]
        return
    order = sort_order([column], [length])
    places = np.cumsum(run_heads([take(column, order, column.dtype)]), dtype=index_dtype(len(column) + 1))
    for part in spans(len(column), STEP):
        out[order[part]] = numbers[places[part] - 1]
