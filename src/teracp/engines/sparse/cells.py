"""The arrays that the sparse engines work from, and their statistics."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core.axes import Axes
from ...core.sealed import seal
from ...core.seams import Layout
from ...core.sorting import STEP, index_dtype, run_heads
from ...core.tensor import SparseTensor
from ...machine.threads import SERIAL, Threads, shares, spans

RAW_IDS = 1 << 20  # a longer mode, with at most a quarter of its rows in use, keeps only those
ESTIMATE_MARGIN = 1.1  # five times the usual error of a count by hashes
SATURATED = 0.9  # share of distinct tuples above which merging the rest is not worth a sort


class RowFormat(NamedTuple):
    """How a factor row lies in memory: padded with zeros to ``tiles`` SIMD values of ``width`` lanes."""

    width: int
    tiles: int
    dtype: np.dtype

    @classmethod
    def of(cls, rank: int, dtype: np.dtype) -> RowFormat:
        line = 64 // dtype.itemsize
        if rank <= line // 2:
            return cls(line // 2, 1, dtype)
        lines = -(-rank // line)
        tiles = -(-lines // 13)  # a sum and a term of that many lines fit in the registers of AVX-512
        return cls(-(-lines // tiles) * line, tiles, dtype)

    @classmethod
    def of_moments(cls, rank: int, uncertain: bool) -> RowFormat:
        """In whole cache lines of float64, with room for the second moments if the entries are ``uncertain``."""
        return cls.of(max(2 * rank if uncertain else rank, 8), np.dtype(np.float64))

    @property
    def stride(self) -> int:
        return self.width * self.tiles

    @property
    def size(self) -> int:
        """Bytes."""
        return self.stride * self.dtype.itemsize

    def ahead(self, gathers: int) -> int:
        """How many entries ahead to prefetch, so that about 160 cache lines are on their way."""
        return int(np.clip(160 * 64 // (self.width * self.dtype.itemsize * gathers), 8, 48))


@dataclass(eq=False)
class Cells:
    """Sorted, distinct coordinates and their values. ``built`` keeps the last plan's structures."""

    coords: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]
    built: dict[Any, Any] = field(default_factory=dict)
    counts: dict[frozenset[int], int] = field(default_factory=dict)
    popularity: dict[tuple[int, int], float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def copy_dtype(self) -> np.dtype:
        """float32 if that holds every value exactly, as it does counts. Copies are then read faster."""
        with np.errstate(over="ignore"):
            parts = (self.values[part] for part in spans(len(self), STEP))
            exact = all((part.astype(np.float32) == part).all() for part in parts)
        return np.dtype(np.float32) if exact else self.values.dtype

    def distinct(self, modes: tuple[int, ...], threads: Threads) -> int:
        """About how many distinct tuples the entries have in ``modes``."""
        cells, key = math.prod(self.shape[mode] for mode in modes), frozenset(modes)
        if len(modes) in (1, len(self.shape)) or cells <= max(len(self) // 16, 1) or not len(self):
            return min(cells, len(self))
        if key not in self.counts:
            full = len(modes) > 2 and self.distinct(modes[:-1], threads) == len(self)
            estimate = len(self) if full else min(self.estimate(modes, threads), cells)
            self.counts[key] = len(self) if estimate > SATURATED * len(self) else estimate
        return self.counts[key]

    def popular(self, mode: int, rows: int) -> float:
        """About the share of the entries in a mode's ``rows`` heaviest rows: one sample picks, and another counts."""
        if (mode, rows) not in self.popularity and len(self) > STEP:
            picking, counting = self.coords[np.random.default_rng(0).integers(len(self), size=(2, 1 << 13)), mode]
            ids, counts = np.unique(picking, return_counts=True)
            self.popularity[mode, rows] = float(
                np.isin(counting, ids[np.argsort(-counts, kind="stable")[:rows]]).mean()
            )
        return self.popularity.get((mode, rows), 0.0)

    def estimate(self, modes: tuple[int, ...], threads: Threads) -> int:
        """The least of n uniform hashes is about 1/n. Over 4096 buckets that is good to 2%."""
        from .packing import lowest_hashes

        def share(part: slice) -> np.ndarray:
            lowest = np.full(4096, 1 << 52, np.uint64)
            lowest_hashes(self.coords[part], np.array(modes), lowest)
            return lowest

        ways = threads.count if len(self) > STEP else 1
        lowest = np.min(threads.map(share, shares(len(self), ways)), axis=0) / (1 << 52)
        return math.ceil(len(lowest) * np.count_nonzero(lowest < 1) / lowest.sum())


def slice_sums(cells: Cells, mode: int, power: int, scale: float = 1.0) -> np.ndarray:
    """The sum over each slice of a power of the listed values over ``scale``. With 0, that counts them."""
    length = cells.shape[mode]
    sums = np.zeros(length)
    for part in spans(len(cells), max(STEP, length)):
        weights = np.divide(cells.values[part], scale, dtype=np.float64) ** power if power else None
        sums += np.bincount(cells.coords[part, mode], weights, length)
    return sums


def rows_in_use(tensor: SparseTensor) -> tuple[Cells, Axes]:
    """The tensor's cells, with modes of raw ids renumbered, and the axes that a model of them has."""
    tensor.check_file()
    if "cells" not in tensor.prepared:
        coords, axes = renumbered(tensor, Layout())
        tensor.prepared["cells"] = Cells(coords, tensor.values, axes.kept), axes
    return tensor.prepared["cells"]


def kept_axes(axes: Axes, in_use: Callable[[int, int], np.ndarray], layout: Layout) -> Axes:
    """A mode that is mostly unused is labelled with the ids that any process uses.

    ``in_use(mode, most)`` gives this process's, or else more than ``most`` of them.
    """
    labels = list(axes.labels)
    for mode, length in enumerate(axes.shape):
        if length > RAW_IDS and labels[mode] is None:
            ids = distinct(np.concatenate(layout.each(in_use(mode, length // 4))))
            if len(ids) <= length // 4:
                labels[mode] = (ids if len(ids) else np.zeros(1)).astype(np.int64) + axes.base
    return dataclasses.replace(axes, labels=tuple(labels))


def renumbered(tensor: SparseTensor, layout: Layout) -> tuple[np.ndarray, Axes]:
    """Number the ids that any process uses from 0, in the modes that are mostly unused."""
    columns = list(tensor.coords.T)
    kept = kept_axes(tensor.axes, lambda mode, most: _in_use(columns[mode], tensor.shape[mode], most), layout)
    if kept.kept == tensor.shape:
        return tensor.coords, kept
    for mode, labels in enumerate(kept.labels):
        if labels is not None and len(labels) < tensor.shape[mode]:
            columns[mode] = np.searchsorted(labels - kept.base, columns[mode])
    coords = np.stack(columns, axis=1, dtype=index_dtype(max(kept.kept)), casting="unsafe")
    return seal(coords), kept


def renumbering_bytes(tensor: SparseTensor) -> int:
    """What ``rows_in_use`` takes at most: each long mode's ids and new numbers, and the new coordinates."""
    long = sum(length > RAW_IDS and labels is None for length, labels in zip(tensor.shape, tensor.labels))
    if not long or "cells" in tensor.prepared:
        return 0
    return tensor.nnz * (16 * long + 4 * tensor.ndim + 24)


def rows_at_most(tensor: SparseTensor) -> tuple[int, ...]:
    """A bound on the shape that ``rows_in_use`` gives, which takes no memory."""
    cells, rows = Cells(tensor.coords, tensor.values, tensor.shape), list(tensor.shape)
    for mode, length in enumerate(tensor.shape):
        if length > RAW_IDS and tensor.labels[mode] is None:
            ids = min(math.ceil(ESTIMATE_MARGIN * cells.estimate((mode,), SERIAL)), tensor.nnz)
            rows[mode] = max(ids, 1) if 4 * ids <= length else length
    return tuple(rows)


def distinct(ids: np.ndarray) -> np.ndarray:
    """As ``numpy.unique``, whose hash table takes several times the memory."""
    ids = np.sort(ids)
    return ids[run_heads([ids])]


def marked_ids(columns: Iterator[np.ndarray], length: int, most: int) -> np.ndarray:
    """The ids that occur. It stops once there are more than ``most``."""
    used, unchecked = np.zeros(length, bool), 0
    for column in columns:
        used[column] = True
        unchecked += len(column)
        if unchecked > most:
            unchecked = 0
            if np.count_nonzero(used) > most:
                break
    return np.flatnonzero(used)


def _in_use(column: np.ndarray, length: int, most: int) -> np.ndarray:
    if length > 8 * len(column):
        return distinct(column)
    return marked_ids((column[part] for part in spans(len(column), STEP)), length, most)
