"""A sample of the nonzeros that holds most of what least squares will fit.

A nonzero's weight is its magnitude times the norms of its slices. Its priority is that over a uniform number, and
the sample is the nonzeros of highest priority (Duffield, Lund and Thorup). The uniform number is a hash of the cell
and the seed, so the sample is the same however the nonzeros are divided among runs, threads or processes.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64 as unsigned

from ...core.seams import Layout
from ...machine.simd import kernel
from ...machine.threads import Threads, shares
from .cells import Cells

HASH_BITS = 40
SPARE = 1.5  # times the sample's size that candidates may come to, before the lowest are dropped


@functools.cache
def _slice_adder(order: int, power: int) -> Callable[..., None]:
    @kernel
    def add(coords: np.ndarray, values: np.ndarray, unit: float, bases: tuple[int, ...], out: np.ndarray) -> None:
        for entry in range(len(values)):
            amount = (values[entry] * unit) ** power
            for mode in range(order):
                out[unsigned(bases[mode] + coords[entry, mode])] += amount

    return add


def _bases(lengths: Sequence[int]) -> tuple[int, ...]:
    return tuple(np.cumsum([0, *lengths[:-1]]).tolist())


def add_slice_sums(
    coords: np.ndarray, values: np.ndarray, shape: Sequence[int], scale: float, power: int, out: np.ndarray
) -> None:
    """Add a power of each value over ``scale`` to its slices' sums, which lie in ``out`` mode after mode."""
    _slice_adder(len(shape), power)(coords, values, 1 / scale, _bases(shape), out)


@functools.cache
def _chooser(order: int) -> Callable[..., int]:
    bits = HASH_BITS

    @kernel
    def choose(
        coords: np.ndarray,
        names: np.ndarray,
        values: np.ndarray,
        unit: float,
        bases: tuple[int, ...],
        norms: np.ndarray,
        seed: int,
        threshold: float,
        places: np.ndarray,
        found: np.ndarray,
    ) -> int:
        """Note the place, weight and priority of each entry whose priority is over the threshold."""
        count = 0
        for entry in range(len(values)):
            weight, mixed = abs(values[entry] * unit), unsigned(seed)
            for mode in range(order):
                weight *= norms[unsigned(bases[mode] + coords[entry, mode])]
                mixed = (mixed + unsigned(names[entry, mode])) * unsigned(0x9E3779B97F4A7C15)
                mixed ^= mixed >> unsigned(32)
            uniform = (np.int64(mixed * unsigned(0xD6E8FEB86659FD93) >> unsigned(64 - bits)) + 1) * 2.0**-bits
            if weight > threshold * uniform:
                places[count], found[count, 0], found[count, 1] = entry, weight, weight / uniform
                count += 1
        return count

    return choose


class Candidates(NamedTuple):
    coords: np.ndarray
    values: np.ndarray  #: over the scale
    weights: np.ndarray
    priorities: np.ndarray


class Reservoir:
    """``squares`` are each mode's slices' squared norms, for the rows that this process's nonzeros name."""

    def __init__(self, squares: Sequence[np.ndarray], scale: float, size: int, seed: int, everyone: Layout) -> None:
        # In float32, the order in which the squares were summed seldom shows.
        self._norms = np.concatenate(
            [np.sqrt(own / (everyone.max(float(own.max(initial=0))) or 1)).astype(np.float32) for own in squares]
        )
        self._bases, self._unit, self._size = _bases(list(map(len, squares))), 1 / scale, size
        self._seed, self._everyone = seed, everyone
        self._lock, self._threshold = threading.Lock(), 0.0
        self._held = [Candidates(np.empty((0, len(squares)), np.int32), *np.empty((3, 0)))]

    def offer(self, coords: np.ndarray, values: np.ndarray, names: np.ndarray | None = None) -> None:
        """From any thread. ``names`` are the cells in the whole tensor, if ``coords`` are a process's own numbers."""
        names = coords if names is None else names
        places, found = np.empty(len(values), np.int64), np.empty((len(values), 2))
        settings = self._unit, self._bases, self._norms, self._seed, self._threshold
        count = _chooser(coords.shape[1])(coords, names, values, *settings, places, found)
        chosen = np.multiply(values.take(places[:count]), self._unit, dtype=np.float64)
        new = Candidates(names.take(places[:count], axis=0), chosen, *found[:count].T.copy())
        with self._lock:
            self._held.append(new)
            if sum(len(some.values) for some in self._held) > SPARE * self._size:
                self._drop_lowest()

    def _drop_lowest(self) -> None:
        held = Candidates(*map(np.concatenate, zip(*self._held)))
        if (surplus := len(held.values) - self._size) > 0:
            self._threshold = max(self._threshold, float(np.partition(held.priorities, surplus - 1)[surplus - 1]))
        kept = np.flatnonzero(held.priorities > self._threshold)
        self._held = [Candidates(*(array.take(kept, axis=0) for array in held))]

    def drawn(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cells over all the processes, in no order, with their values and the chance that each had."""
        self._drop_lowest()
        if self._everyone.size > 1:
            self._drop_below_all()
            self._held = self._everyone.each(self._held[0])
            self._drop_lowest()
        coords, values, weights, _ = self._held.pop()
        return coords, values, weights / np.maximum(weights, self._threshold)

    def _drop_below_all(self) -> None:
        """Raise the threshold, by powers of two, as far as leaves a whole sample, so that few candidates are sent."""
        marks = 2.0 ** np.arange(-1074, 1024)
        priorities = np.sort(self._held[0].priorities)
        above = self._everyone.sum(len(priorities) - np.searchsorted(priorities, marks, "right"))
        self._threshold = max(self._everyone.max(self._threshold), marks[above > self._size].max(initial=0))
        self._drop_lowest()


def slice_squares(cells: Cells, threads: Threads) -> list[np.ndarray]:
    """Of every mode, in one reading."""

    def of_share(part: slice) -> np.ndarray:
        sums = np.zeros(sum(cells.shape))
        add_slice_sums(cells.coords[part], cells.values[part], cells.shape, 1.0, 2, sums)
        return sums

    ways = int(np.clip(len(cells) // sum(cells.shape), 1, threads.count))
    return np.split(sum(threads.map(of_share, shares(len(cells), ways))), np.cumsum(cells.shape[:-1]))
