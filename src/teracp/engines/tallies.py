"""Sums over a tensor's fibers and slices, with its gaps left out. Each takes one pass."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from ..core.mapped import FAULT_AROUND
from ..core.preprocessing import Preprocessing, fiber_shape, part_of, slice_shape
from ..core.seams import Layout
from ..core.sorting import STEP
from ..core.source import Box, Grid, Source
from ..machine import memory
from ..machine.threads import spans
from .resources import Resources

#: Whatever the memory and the threads, so that a resumed fit gets the very same sums and its checkpoint holds.
BLOCK_ENTRIES = 1 << 16
BLOCK_COPIES = 5  # of float64: as stored, as floats, preprocessed, and a block's two tallies
BLOCKS_BETWEEN_VOTES = 64  # for each process, on whether to stop

Tallied = tuple[np.ndarray, np.ndarray]  #: an amount for each fiber or slice, and the number of its known cells


class Tally(Protocol):
    """Of the data as ``preprocessing`` leaves it. The results broadcast against the data."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def sums(self, mode: int, preprocessing: Preprocessing) -> Tallied:
        """Of the fibers along ``mode``."""
        ...

    def norms(self, mode: int, preprocessing: Preprocessing) -> Tallied:
        """Of the slices of ``mode``. No square overflows or vanishes on the way."""
        ...


class OutOfPasses(Exception):
    """One more pass would go over the limit."""


class DenseTally:
    """The processes take the blocks in turn. ``reserved`` is the bytes that the results will take."""

    def __init__(self, source: Source, resources: Resources, reserved: int = 0, limit: float = math.inf) -> None:
        self._source, self._resources, self._limit = source, resources, limit
        self.shape, self.dtype, self.passes = source.shape, source.dtype, 0
        block = resources.layout.agree(source.block(BLOCK_ENTRIES))
        self._grid = Grid(source.everything, block, source.modes)
        reader = 8 * BLOCK_COPIES * math.prod(block) + 2 * FAULT_AROUND * source.mapped
        memory.require(reserved + reader, resources.memory, "finding the means and scales")
        self._readers = min(resources.threads.count, (resources.memory - reserved) // reader)

    def sums(self, mode: int, preprocessing: Preprocessing) -> Tallied:
        def total(block: np.ndarray) -> np.ndarray:
            return block.sum(axis=mode, keepdims=True)

        sums, counts = self._pass("means", fiber_shape(self.shape, mode), preprocessing, total, np.add)
        return self._resources.layout.sum(sums), counts

    def norms(self, mode: int, preprocessing: Preprocessing) -> Tallied:
        others = tuple(other for other in range(len(self.shape)) if other != mode)

        def norm(block: np.ndarray) -> np.ndarray:
            peaks = np.abs(block, out=block).max(axis=others, keepdims=True)
            block /= np.where(peaks > 0, peaks, 1)
            return peaks * np.sqrt(np.square(block, out=block).sum(axis=others, keepdims=True))

        norms, counts = self._pass("scales", slice_shape(self.shape, mode), preprocessing, norm, np.hypot)
        return np.hypot.reduce(self._resources.layout.each(norms)), counts

    def _pass(
        self,
        name: str,
        shape: tuple[int, ...],
        preprocessing: Preprocessing,
        reduce: Callable[[np.ndarray], np.ndarray],
        combine: np.ufunc,
    ) -> Tallied:
        """This process's amounts, and all the processes' counts. ``reduce`` gets blocks with zeros in the gaps."""
        if self.passes >= self._limit:
            raise OutOfPasses
        summed = tuple(mode for mode, length in enumerate(shape) if length == 1)

        def work(number: int) -> tuple[Box, np.ndarray, np.ndarray | int]:
            box = self._grid.box(number)
            with np.errstate(all="ignore"):  # the totals tell of infinities
                block = preprocessing.applied(self._source.read(box), box)
                gaps = np.isnan(block)
                known = math.prod(block.shape[mode] for mode in summed)
                if not gaps.any():
                    return box, reduce(block), known
                np.copyto(block, 0, where=gaps)
                return box, reduce(block), known - gaps.sum(axis=summed, keepdims=True)

        amounts, counts = np.zeros(shape), np.zeros(shape)
        for box, amount, known in self._results(name, work):
            part = part_of(shape, box)
            with np.errstate(all="ignore"):
                combine(amounts[part], amount, out=amounts[part])
            counts[part] += known
        self.passes += 1
        return amounts, self._resources.layout.sum(counts)

    def _results(
        self, name: str, work: Callable[[int], tuple[Box, np.ndarray, np.ndarray | int]]
    ) -> Iterator[tuple[Box, np.ndarray, np.ndarray | int]]:
        """Of this process's blocks, in order."""
        resources, grid, began = self._resources, self._grid, time.monotonic()
        layout = resources.layout
        for part in spans(grid.count, BLOCKS_BETWEEN_VOTES * layout.size):
            own = range(part.start + layout.rank, part.stop, layout.size)
            with contextlib.closing(resources.threads.stream(work, own, self._readers)) as results:
                yield from results
            if resources.interrupted():
                raise KeyboardInterrupt
            done = grid.entries * part.stop / grid.count
            resources.monitor.progress.reading(name, done, grid.entries, done / max(time.monotonic() - began, 1e-9))


class ListedTally:
    """This process's cells, on the whole tensor's rows. With ``zeros``, the unlisted cells are known too."""

    def __init__(
        self, coords: np.ndarray, values: np.ndarray, shape: tuple[int, ...], zeros: bool, layout: Layout
    ) -> None:
        self._coords, self._values, self._zeros, self._layout = coords, values, zeros, layout
        self.shape, self.dtype = shape, values.dtype

    def sums(self, mode: int, preprocessing: Preprocessing) -> Tallied:
        shape = fiber_shape(self.shape, mode)
        sums, counts = np.zeros((2, math.prod(shape)))
        for coords, values in self._pieces(preprocessing, len(sums)):
            fibers = np.ravel_multi_index(tuple(coords.T), shape, mode="clip")  # which takes ``mode`` to its row 0
            sums += np.bincount(fibers, values, len(sums))
            counts += np.bincount(fibers, minlength=len(sums))
        return self._layout.sum(sums).reshape(shape), self._layout.sum(counts).reshape(shape)

    def norms(self, mode: int, preprocessing: Preprocessing) -> Tallied:
        length, shape = self.shape[mode], slice_shape(self.shape, mode)
        norms, counts = np.zeros((2, length))
        for coords, values in self._pieces(preprocessing, length):
            rows, peaks = coords[:, mode], np.zeros(length)
            np.maximum.at(peaks, rows, abs(values))
            values /= np.where(peaks > 0, peaks, 1)[rows]
            norms = np.hypot(norms, peaks * np.sqrt(np.bincount(rows, np.square(values), length)))
            counts += np.bincount(rows, minlength=length)
        counts = self._layout.sum(counts)
        if self._zeros:
            counts[:] = math.prod(map(float, fiber_shape(self.shape, mode)))
        return np.hypot.reduce(self._layout.each(norms)).reshape(shape), counts.reshape(shape)

    def applied(self, preprocessing: Preprocessing) -> np.ndarray:
        """The listed values, in their own type."""
        values = np.empty_like(self._values)
        for part in spans(len(values), STEP):
            values[part] = preprocessing.applied(self._values[part], self._coords[part])
        return values

    def _pieces(self, preprocessing: Preprocessing, least: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """No shorter than the table that each adds to."""
        for part in spans(len(self._values), max(STEP, least)):
            yield self._coords[part], preprocessing.applied(self._values[part], self._coords[part])
