"""Sorting and summing more entries than memory holds.

Entries gather in a buffer. Each time that it is full it is sorted, summed, and set aside as a run of blocks.
To merge runs, their blocks are taken in the order of their first cells and sorted a batch at a time: whatever
comes before the next block's first cell is then final. No step depends on how the cells are distributed.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core import checks
from ..core.entries import Absent, Entries, check_absent, in_order, known, listed, one_each, summed
from ..core.mapped import detached
from ..core.sorting import COMPILED_ENTRIES, index_dtype
from ..machine import disk
from ..machine.arrays import plain
from ..machine.memory import NotEnoughMemory, describe
from ..machine.threads import spans
from .spool import Spool, narrowed

COMPILER_BYTES = 250_000_000  # what Numba holds once it has compiled the sort
LEAST_ENTRIES = 64  # a buffer with fewer is all overhead
MOST_RUNS = 256  # merged at once
OPEN_SHARE = 4  # times the runs merged at once that must be allowed as open files: those of other sizes wait meanwhile
SPARE_RUNS = 2  # with room on the disk for fewer more, the runs are merged to be rid of their repeats
GOOD_BLOCK = 1 << 10  # entries from which a block takes longer to sort than to fetch
MOST_BATCH = 1 << 22  # entries. A larger batch sorts no faster
SLICE_INDICES = 1 << 19  # of a chunk, checked and copied while they are in cache


class Sizes(NamedTuple):
    """In entries, but for ``runs``."""

    buffer: int
    batch: int
    block: int
    runs: int

    @classmethod
    def within(cls, budget: int, order: int, index: type) -> Sizes:
        entry = order * np.dtype(index).itemsize + 8
        each = 3 * entry + 32  # the buffer, its sorted copy, a shorter copy of that, and the sort's keys
        uncompiled = min(budget // 2 // each, COMPILED_ENTRIES - 1)
        buffer = max(int(0.8 * (budget - COMPILER_BYTES)) // each, uncompiled)  # the rest is for the chunks' source
        if buffer < LEAST_ENTRIES:
            least = describe(2 * LEAST_ENTRIES * each)
            raise NotEnoughMemory(f"sorting needs {least} of memory, and the budget is {describe(budget)}")
        batch = min(buffer // 2, MOST_BATCH)
        runs = max(min(batch // (2 * GOOD_BLOCK), disk.most_open_files() // OPEN_SHARE, MOST_RUNS), 4)
        return cls(buffer, batch, batch // (2 * runs), runs)  # a block of each run may be left over from a batch


class Run(NamedTuple):
    spool: Spool
    entries: int
    merges: int  #: how many its entries have been through


class Sorter:
    """Takes entries in any order, and gives them back once, in canonical pieces. Close it afterwards.

    Args:
        folder: where the runs go. The result is expected to go there too.
        expected: about how many entries will come, if that is known.
    """

    def __init__(
        self, shape: Sequence[int] | None, absent: Absent, budget: int, folder: Path, expected: int | None = None
    ) -> None:
        check_absent(absent)
        self._shape, self._absent = shape, absent
        self._budget, self._folder, self._expected = budget, folder, expected
        self.needed: list[int] = []  #: by mode, the length that the indices need
        self.taken = 0
        self._dtype: np.dtype | None = None
        self._coords: np.ndarray = np.empty((0, 0), np.int32)
        self._values = np.empty(0)
        self._filled = 0
        self._whole = 0  # the entries of a result that needed no runs
        self._runs: list[Run] = []
        self._spools: list[Spool] = []
        if shape is not None:
            self._begin(len(shape))

    def _begin(self, order: int) -> None:
        checks.tensor_shape([1] * order)
        widest = np.int64 if self._shape is None else index_dtype(max(self._shape))
        self._sizes = Sizes.within(self._budget, order, widest)
        self.needed = [0] * order
        self._coords = np.empty((0, order), np.int32)

    @property
    def dtype(self) -> np.dtype:
        """float32 if all the values were."""
        return np.dtype(np.float64) if self._dtype is None else self._dtype

    @property
    def spilled(self) -> bool:
        return bool(self._runs)

    @property
    def held(self) -> int:
        """The entries in hand, of which some may yet be summed."""
        return self._filled + self._whole + sum(run.entries for run in self._runs)

    def add(self, coords: Any, values: Any) -> None:
        for cells, numbers in self._checked(coords, values):
            while len(numbers):
                room = self._sizes.buffer - self._filled
                if not room:
                    self._spill()
                    continue
                self._append(cells[:room], numbers[:room])
                cells, numbers = cells[room:], numbers[room:]

    def _checked(self, coords: Any, values: Any) -> Iterator[Entries]:
        """A chunk of any size, in slices that take little memory."""
        coords, values = plain(coords), plain(values)
        if not coords.size and not values.size:
            return
        if coords.ndim != 2 or len(self.needed) not in (0, coords.shape[1]):
            raise ValueError(f"coords must have shape (entries, {len(self.needed) or 'modes'}), not {coords.shape}")
        if not self.needed:
            self._begin(coords.shape[1])
        dtype = checks.working_dtype(one_each(values, coords).dtype)
        self._dtype = dtype if self._dtype is None else np.promote_types(self._dtype, dtype)
        for part in spans(len(values), min(SLICE_INDICES // coords.shape[1], self._sizes.batch)):
            cells, needed = checks.coordinates(detached(coords[part]), self._shape, self.taken)
            self.needed = list(checks.tensor_shape(map(max, self.needed, needed)))
            self.taken += len(cells)
            yield known(cells, detached(values[part]), self._absent)

    def _append(self, coords: np.ndarray, values: np.ndarray) -> None:
        start, stop = self._filled, self._filled + len(values)
        if stop > len(self._values) or self._index != self._coords.dtype:
            length = min(4 * stop, self._sizes.buffer)  # pages that are not yet written take no memory
            self._coords = _grown(self._coords[:start], length, self._index)
            self._values = _grown(self._values[:start], length, np.float64)
        self._coords[start:stop], self._values[start:stop] = coords, values
        self._filled = stop

    @property
    def _index(self) -> type:
        return index_dtype(max(self.needed))

    def _summed(self, coords: np.ndarray, values: np.ndarray) -> Entries:
        """Sums stay in float64 until they are whole."""
        return summed(coords, values.astype(np.float64, copy=False), self.needed, self._index, self._absent)

    def _emptied(self) -> Entries:
        count, self._filled = self._filled, 0
        return self._summed(self._coords[:count], self._values[:count])

    def _drop_buffer(self) -> None:
        self._coords, self._values = self._coords[:0].copy(), self._values[:0].copy()

    def _spill(self) -> None:
        count = self._filled
        coords, values = self._emptied()
        if self._expected and not self._runs:  # the first run shows what share of the entries are repeats
            disk.require(self._file_bytes(self._expected * len(values) // count), self._folder)
        disk.require(self._file_bytes(len(values)), self._folder)
        spool = self._new_spool()
        for part in reversed(spans(len(values), self._sizes.block)):
            spool.push(coords[part], narrowed(values[part]))
        self._runs.append(Run(spool, len(values), 0))
        del coords, values
        most = self._sizes.runs
        while len(self._runs) >= most and self._runs[-most].merges == self._runs[-1].merges:
            self._merge_last(most)
        self.require_room()

    def _file_bytes(self, entries: int) -> int:
        index = index_dtype(max(self._shape or self.needed))
        return entries * (len(self.needed) * np.dtype(index).itemsize + self.dtype.itemsize)

    def require_room(self) -> None:
        """Stop as soon as the result cannot fit. Runs may repeat each other's cells, so only one run is proof."""

        def spooled() -> int:
            return sum(run.spool.bytes for run in self._runs)

        growth = max(self._file_bytes(self.held) - spooled(), 0)
        if growth + SPARE_RUNS * self._file_bytes(self._sizes.buffer) > disk.free(self._folder):
            self._merge_down_to(1)
            disk.require(self._file_bytes(self.held), self._folder, spooled())

    def _new_spool(self) -> Spool:
        self._spools = [spool for spool in self._spools if not spool.closed] + [Spool(self._folder)]
        return self._spools[-1]

    def _merge_down_to(self, count: int) -> None:
        while len(self._runs) > count:
            self._merge_last(min(len(self._runs) - count + 1, self._sizes.runs))

    def _merge_last(self, count: int) -> None:
        self._drop_buffer()
        self._runs, runs = self._runs[:-count], self._runs[-count:]
        ascending, entries = self._new_spool(), 0
        for coords, values in self._merged(_blocks(runs)):
            for part in spans(len(values), self._sizes.block):
                ascending.push(coords[part], narrowed(values[part]))
            entries += len(values)
        spool = self._new_spool()
        for block in ascending.drain():
            spool.push(*block)
        self._runs.append(Run(spool, entries, runs[0].merges + 1))

    def _merged(self, blocks: Iterable[Sequence[np.ndarray]]) -> Iterator[Entries]:
        """``blocks`` are each sorted, and come in the order of their first cells."""
        batch: list[Sequence[np.ndarray]] = [(self._coords[:0], self._values[:0])]
        fresh = 0
        for block in blocks:
            if fresh >= self._sizes.batch:
                coords, values = self._summed(*_joined(batch, self._index))
                final = bisect.bisect_left(coords, _first_cell(block), key=np.ndarray.tolist)
                batch, fresh = [(coords[final:].copy(), values[final:].copy())], 0
                yield coords[:final], values[:final]
            batch.append(block)
            fresh += len(block[1])
        yield self._summed(*_joined(batch, self._index))

    def pieces(self, order: int) -> Iterator[Entries]:
        """All that was added, as cells of ``order`` indices. It is one piece unless it has ``spilled``."""
        if not self.needed:
            self._begin(order)
        if not self._runs:
            whole = self._emptied()
            self._whole = len(whole[1])
            self._drop_buffer()
            return self._rounded([whole])
        if self._filled:
            self._spill()
        self._drop_buffer()
        self._merge_down_to(self._sizes.runs)
        return self._rounded(self._merged(_blocks(self._runs)))

    def passing(self, chunks: Iterable[tuple[Any, Any]]) -> Iterator[Entries]:
        """The canonical pieces of chunks that are in order already, which need no runs."""
        for coords, values in self._rounded(self._merged(self._ascending(chunks))):
            disk.require(self._file_bytes(len(values)), self._folder)
            yield coords, values

    def _ascending(self, chunks: Iterable[tuple[Any, Any]]) -> Iterator[Entries]:
        last: list[int] = []
        for chunk in chunks:
            for coords, values in self._checked(*chunk):
                if not len(values):
                    continue
                if coords[0].tolist() < last or not in_order(coords, repeats=True):
                    raise ValueError(
                        f"the chunks were said to be sorted, and their first {self.taken:,} entries are not"
                    )
                last = coords[-1].tolist()
                yield coords.astype(self._index), values.copy()  # their source may use its arrays again

    def _rounded(self, pieces: Iterable[Entries]) -> Iterator[Entries]:
        for coords, sums in pieces:
            with np.errstate(over="ignore"):
                values = sums.astype(self.dtype, copy=False)
            yield (coords, values) if values is sums else listed(coords, values, self._absent)

    def close(self) -> None:
        for spool in self._spools:
            spool.close()


def _grown(array: np.ndarray, length: int, dtype: type) -> np.ndarray:
    longer: np.ndarray = np.empty((length, *array.shape[1:]), dtype)
    longer[: len(array)] = array
    return longer


def _first_cell(block: Sequence[np.ndarray]) -> list[int]:
    return block[0][0].tolist()


def _blocks(runs: list[Run]) -> Iterable[Sequence[np.ndarray]]:
    return heapq.merge(*(run.spool.drain() for run in runs), key=_first_cell)


def _joined(batch: list[Sequence[np.ndarray]], index: type) -> Entries:
    """The blocks as one. It empties ``batch``, so that they are freed."""
    coords: np.ndarray = np.concatenate([block[0] for block in batch], dtype=index)
    values = np.concatenate([block[1] for block in batch], dtype=np.float64)
    batch.clear()
    return coords, values
