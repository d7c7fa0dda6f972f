"""Runs of a tensor's nonzeros, with no copy of them all."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from ...core.axes import Axes
from ...core.entries import Entries
from ...core.mapped import release
from ...core.seams import Layout
from ...core.sorting import STEP, index_dtype
from ...core.tensor import SparseTensor
from ...machine import memory
from ...machine.threads import spans
from ..sparse.cells import distinct, kept_axes, marked_ids

ID_BYTES = 64  # while the ids in use are merged. A fit takes more for each


class Runs:
    """This process's nonzeros. ``axes`` are the model's, so a mode of raw ids has only the rows that are in use."""

    def __init__(self, tensor: SparseTensor, axes: Axes) -> None:
        self.tensor, self.shape = tensor, axes.kept
        self._numbers = {}
        for mode, labels in enumerate(axes.labels):
            if labels is not None and len(labels) < tensor.shape[mode]:
                import pandas as pd

                self._numbers[mode] = pd.Index(labels - axes.base).get_indexer
                self._numbers[mode]([0])  # builds its hash table, before threads share it

    @property
    def renumbers(self) -> bool:
        return bool(self._numbers)

    @contextlib.contextmanager
    def read(self, part: slice) -> Iterator[Entries]:
        """Read-only arrays. If they map a file, its pages are given back afterwards."""
        stored, values = self.tensor.coords[part], self.tensor.values[part]
        try:
            yield self._numbered(stored), values
        finally:
            release(stored)
            release(values)

    def _numbered(self, stored: np.ndarray) -> np.ndarray:
        if not self._numbers:
            return stored
        coords = np.empty(stored.shape, index_dtype(max(self.shape)))
        for mode, column in enumerate(stored.T):
            coords[:, mode] = self._numbers[mode](column) if mode in self._numbers else column
        coords.flags.writeable = False
        return coords


def axes_in_use(tensor: SparseTensor, layout: Layout, budget: int) -> Axes:
    """The axes of a model, found in a memory that grows with the rows in use, and not with the nonzeros."""

    def in_use(mode: int, most: int) -> np.ndarray:
        length = tensor.shape[mode]
        columns = (tensor.run(part.start, part.stop)[0][:, mode] for part in spans(tensor.nnz, STEP))
        return marked_ids(columns, length, most) if 4 * length <= budget else _merged(columns, most, budget)

    return kept_axes(tensor.axes, in_use, layout)


def _merged(columns: Iterator[np.ndarray], most: int, budget: int) -> np.ndarray:
    """As ``marked_ids``, for ids too large to have a mark each."""
    found, waiting = [np.empty(0, np.int64)], 0
    for column in columns:
        found.append(distinct(column))
        waiting += len(found[-1])
        if waiting > len(found[0]):
            found, waiting = [distinct(np.concatenate(found))], 0
            memory.require(ID_BYTES * len(found[0]), budget, f"numbering {len(found[0]):,} ids or more")
            if len(found[0]) > most:
                break
    return distinct(np.concatenate(found))


def are_apart(tensor: SparseTensor, layout: Layout) -> bool:
    """Whether the processes hold separate stretches of the sorted cells, as their shares of one .tcs file do."""
    ends = [tensor.run(place, place + 1)[0][0].tolist() for place in (0, tensor.nnz - 1)] if tensor.nnz else None
    stretches = sorted(filter(None, layout.each(ends)))
    return all(before[1] < after[0] for before, after in itertools.pairwise(stretches))
