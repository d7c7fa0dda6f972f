"""A sparse tensor from chunks of entries: in any order, with repeats, and more of them than memory holds."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.entries import Absent, Entries
from ..core.tensor import SparseTensor
from ..machine.memory import budget
from ..machine.progress import Progress
from . import binary
from .atomic import replacing, writing_of
from .sorter import Sorter

Chunks = Iterable[tuple[Any, Any]]
#: The axes; or a function of the lengths that the indices need, called after the last chunk. It gives the axes,
#: and the index that stands for their first row.
LateAxes = Axes | Callable[[list[int]], tuple[Axes, int]]


def write_chunks(
    chunks: Chunks,
    path: str | os.PathLike[str],
    axes: LateAxes,
    absent: Absent,
    *,
    memory: str | float | None = None,
    progress: bool | None = None,
    presorted: bool = False,
    expected: int | None = None,
) -> None:
    """Write the .tcs of ``SparseTensor`` of all the chunks together, each a pair (coords, values).

    Args:
        presorted: whether the entries come in order, which saves setting them aside. It is checked.
        expected: about how many entries will come. With it, too small a disk is noticed at the start.
    """
    path = Path(path)
    with replacing(path) as file, _Job(axes, absent, path.resolve().parent, memory, progress, expected) as job:
        pieces = job.pieces(chunks, presorted)
        if not job.sorter.spilled:
            job.sorter.require_room()
        binary.write_pieces(file, pieces, job.axes, absent, job.folder)


def tensor_of_chunks(
    chunks: Chunks,
    axes: LateAxes,
    absent: Absent,
    *,
    memory: str | float | None = None,
    progress: bool | None = None,
    expected: int | None = None,
) -> SparseTensor:
    """The same tensor: in memory if it can be sorted there, and else mapped from a temporary file.

    That file is deleted at once, so its room comes back with the last use of the tensor, however the process ends.
    """
    folder = Path(tempfile.gettempdir())
    with writing_of(folder), _Job(axes, absent, folder, memory, progress, expected) as job:
        pieces = job.pieces(chunks, presorted=False)
        if not job.sorter.spilled:
            ((coords, values),) = pieces
            return SparseTensor.from_summed(coords, values, job.axes, absent)
        with tempfile.NamedTemporaryFile(prefix="teracp-", suffix=".tcs") as file:
            binary.write_pieces(file, pieces, job.axes, absent, folder)
            file.flush()
            return binary.read(Path(file.name))


class _Job(contextlib.AbstractContextManager["_Job"]):
    axes: Axes  #: known once ``pieces`` has returned

    def __init__(
        self,
        axes: LateAxes,
        absent: Absent,
        folder: Path,
        memory: str | float | None,
        progress: bool | None,
        expected: int | None,
    ) -> None:
        self._given, self._expected, self.folder = axes, expected, folder
        self.sorter = Sorter(axes.shape if isinstance(axes, Axes) else None, absent, budget(memory), folder, expected)
        self._progress = Progress(progress)

    def pieces(self, chunks: Chunks, presorted: bool) -> Iterator[Entries]:
        """The canonical pieces. Unless they are ``presorted``, all the chunks are read first."""
        pairs = shown(map(_pair, chunks), self._progress, "reading", self._expected)
        if presorted and isinstance(self._given, Axes):
            self.axes = self._given
            return self.sorter.passing(pairs)
        for coords, values in pairs:
            self.sorter.add(coords, values)
        self.axes, base = (self._given, 0) if isinstance(self._given, Axes) else self._given(self.sorter.needed)
        checks.coordinates([[max(length - 1 - base, 0) for length in self.sorter.needed]], self.axes.shape)
        pieces = self.sorter.pieces(len(self.axes.shape))
        return shown(_shifted(pieces, base), self._progress, "writing", self.sorter.held)

    def __exit__(self, *_: object) -> None:
        self.sorter.close()
        self._progress.close()


def shown(chunks: Chunks, progress: Progress, what: str, total: int | None) -> Iterator[tuple[Any, Any]]:
    """The same chunks, counted towards about ``total`` entries as they are used."""
    progress.phase("converting")
    began, done = time.perf_counter(), 0
    for chunk in chunks:
        yield chunk
        done += len(chunk[1])
        rate = done / (time.perf_counter() - began)
        if total and 0 < done <= total:
            progress.reading(what, done, total, rate)
        else:
            progress.counting(what, done, rate)


def _pair(chunk: Any) -> tuple[Any, Any]:
    if not isinstance(chunk, tuple | list) or len(chunk) != 2:
        raise TypeError(f"each chunk must be a pair (coords, values), not {type(chunk).__name__}")
    return chunk[0], chunk[1]


def _shifted(pieces: Iterable[Entries], base: int) -> Iterator[Entries]:
    for coords, values in pieces:
        yield (np.subtract(coords, base, out=coords) if base else coords), values
