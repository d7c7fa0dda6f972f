"""A process's pieces of a partition that was computed beforehand. A file is read through, and only those are kept."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.seams import Layout
from ...io import archive
from ...machine.checksum import Checksum
from ...machine.threads import spans
from .agreement import require_same
from .partition import KIND, VERSION, Partition

STEP = 1 << 20  # entries read at a time


class Saved:
    """Of a Partition, or of its file."""

    def __init__(self, partition: Any, layout: Layout) -> None:
        if isinstance(partition, str) and partition == "hypergraph":
            raise ValueError("a hypergraph partition is computed once, by `teracp partition`: pass its file")
        self._partition, self._layout = partition, layout
        if isinstance(partition, Partition):
            parts, self.tensor = partition.parts, partition.tensor
        else:
            with archive.opened(os.fspath(partition), KIND, VERSION) as (header, _):
                parts, self.tensor = header["parts"], header["tensor"]
        if parts != layout.size:
            raise ValueError(f"the partition has {parts} parts, but there are {layout.size} processes")
        require_same(layout, {"the partition's tensor": self.tensor})

    def assigned(self, entries: slice) -> np.ndarray:
        """The parts of a run of the nonzeros. All must call it."""
        return self._piece("assigned", entries, self.tensor[0], "parts")

    def owners(self, mode: int, rows: slice, length: int) -> np.ndarray:
        """The owners of a block of a mode's ``length`` rows. All must call it."""
        return self._piece(f"owners_{mode}", rows, length, "owners")

    def _piece(self, name: str, wanted: slice, length: int, what: str) -> np.ndarray:
        dtype = np.min_scalar_type(self._layout.size - 1)
        piece, total, start = np.empty(wanted.stop - wanted.start, dtype), Checksum(), 0
        for run in self._runs(name):
            if run.dtype.kind not in "iu" or run.min() < 0 or run.max() >= self._layout.size:
                raise ValueError(f"the partition's {what} are not all numbers from 0 to {self._layout.size - 1}")
            total.add(run.astype(dtype, copy=False))
            low, high = max(wanted.start, start), min(wanted.stop, start + len(run))
            if low < high:
                piece[low - wanted.start : high - wanted.start] = run[low - start : high - start]
            start += len(run)
        require_same(self._layout, {f"the partition's {what}": f"checksum {total.value:x}"})
        if start != length:
            raise ValueError(f"the partition lists {start:,} {what}, where the tensor needs {length:,}")
        return piece

    def _runs(self, name: str) -> Iterator[np.ndarray]:
        if isinstance(self._partition, Partition):
            whole = self._partition.arrays()[name]
            yield from (whole[part] for part in spans(len(whole), STEP))
            return
        with archive.opened(self._partition, KIND, VERSION) as (_, arrays), arrays.zip.open(f"{name}.npy") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            for part in spans(math.prod(shape), STEP):
                yield np.frombuffer(file.read((part.stop - part.start) * dtype.itemsize), dtype, part.stop - part.start)
