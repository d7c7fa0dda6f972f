"""Reading blocks from anything that slices like an array."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..machine import memory
from ..machine.arrays import adopt, as_floats, host, inverse, on_card
from . import checks, stores
from .decoded import Decoded, decoded
from .mapped import copy_into, is_mapped
from .transposed import by_slices

Box = tuple[slice, ...]

SLAB_ENTRIES = 1 << 22


class ReadError(OSError, ValueError):
    """A block of the data could not be read."""


def describe(box: Box) -> str:
    return "[" + ", ".join(f"{part.start}:{part.stop}" for part in box) + "]"


def extent(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


class Grid:
    """The blocks that meet a region, numbered in storage order."""

    def __init__(self, region: Box, block: Sequence[int], modes: Sequence[int]) -> None:
        self._region, self._block, self._modes = region, block, modes
        self._ranges = [range(part.start // n, -(-part.stop // n)) for part, n in zip(region, block)]
        self.count, self.entries = math.prod(map(len, self._ranges)), math.prod(extent(region))

    def box(self, number: int) -> Box:
        box = list(self._region)
        for mode in reversed(self._modes):
            number, place = divmod(number, len(self._ranges[mode]))
            start = self._ranges[mode][place] * self._block[mode]
            box[mode] = slice(max(start, box[mode].start), min(start + self._block[mode], box[mode].stop))
        return tuple(box)


class Source:
    """A dense tensor that is only ever asked for boxes of unit step. Reads may come from several threads."""

    def __init__(self, data: Any) -> None:
        data = decoded(data)
        self.data, self.shape = data, tuple(map(int, data.shape))
        self.dtype, self.size = checks.working_dtype(data.dtype), math.prod(self.shape)
        self.everything: Box = tuple(slice(0, length) for length in self.shape)
        #: The modes, from the slowest in storage to the fastest.
        self.modes = stores.modes_of(data)
        #: The least that the source reads or computes at once.
        self.chunks = stores.chunks_of(data)
        self._raw = data.stored.array if isinstance(data, Decoded) else data
        self._reader = by_slices(self._raw)
        self._lock = stores.NETCDF_LOCK if stores.library(self._raw) == "netCDF4" else contextlib.nullcontext()
        self.mapped = is_mapped(self._raw)
        #: Whether a read waits for a disk, so that more threads than cores should be reading.
        self.waits = self.mapped or math.prod(self.chunks) > 1

    def read(self, box: Box) -> np.ndarray:
        """One box as floats on the host, with NaN where cells are masked. The caller must not change it."""
        return np.asarray(host(self.fetch(box)), self.dtype)

    def fetch(self, box: Box) -> np.ndarray:
        """The same, but a block that the source has on a card is returned as it is."""
        try:
            with self._lock:
                block = self._copy_mapped(box) if self.mapped else adopt(self._reader[box])
            if hasattr(block, "compute") and hasattr(block, "dask"):
                block = block.compute(scheduler="synchronous")
            if isinstance(self.data, Decoded):
                block = self.data.decode(block)
            block = block if on_card(block) else np.asarray(as_floats(block, self.dtype), self.dtype)
        except MemoryError:
            raise
        except Exception as error:
            raise ReadError(f"could not read block {describe(box)}: {type(error).__name__}: {error}") from error
        if block.shape != extent(box):
            raise ReadError(f"block {describe(box)} came back with shape {block.shape}, not {extent(box)}")
        return block

    def modified(self) -> int | None:
        """When the file behind the data was last changed, if there is one."""
        name = stores.file_of(self._raw)
        return os.stat(name).st_mtime_ns if name and os.path.isfile(name) else None

    def block(self, entries: int, region: Box | None = None) -> tuple[int, ...]:
        """Whole chunks, as many as make about ``entries`` of a region, along the fastest modes first."""
        block, shape = list(self.chunks), extent(region or self.everything)
        for place, mode in enumerate(reversed(self.modes)):
            chunk, room = block[mode], entries // math.prod(block)
            if place == 0 and not self.waits:
                room = min(room, math.isqrt(entries) * 2 // chunk)  # a squarer block has smaller products
            pieces = -(-shape[mode] // (max(room, 1) * chunk))
            block[mode] = min(-(-shape[mode] // (pieces * chunk)) * chunk, self.shape[mode])
        return tuple(n if n < needed else length for n, needed, length in zip(block, shape, self.shape))

    def boxes(self, block: Sequence[int]) -> Iterator[Box]:
        grid = Grid(self.everything, block, self.modes)
        return map(grid.box, range(grid.count))

    def slabs(self, fortran: bool) -> Iterator[np.ndarray]:
        """All of it, in pieces that follow each other in a flat file."""
        modes, block, room = range(len(self.shape))[:: -1 if fortran else 1], list(self.shape), SLAB_ENTRIES
        for mode in reversed(modes):
            block[mode] = min(max(room, 1), block[mode])
            room //= self.shape[mode]
        if all(block[mode] == self.shape[mode] for mode in modes[1:]):  # or each chunk would be read many times
            block[modes[0]] = max(block[modes[0]], self.chunks[modes[0]])
        grid = Grid(self.everything, block, modes)
        return (self.read(grid.box(number)) for number in range(grid.count))

    def whole(self) -> np.ndarray:
        """A copy of all of it, read in blocks so that the library's temporaries stay small."""
        memory.require(self.size * self.dtype.itemsize, memory.total(), "reading the whole tensor")
        array = np.empty([self.shape[mode] for mode in self.modes], self.dtype).transpose(inverse(self.modes))
        for box in self.boxes(self.block(min(SLAB_ENTRIES, max(self.size // 32, 1 << 16)))):
            array[box] = self.read(box)
        return array

    def _copy_mapped(self, box: Box) -> np.ndarray:
        view = self._raw[box].transpose(self.modes)
        return copy_into(np.empty(view.shape, self.dtype), view).transpose(inverse(self.modes))
