"""The rows of all the modes in one numbering, and a few nonzeros of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....core.sorting import index_dtype
from ....machine.simd import kernel

NEIGHBOURS = 48  # other rows that a row's sample reaches: enough to tell where most of them are
LEAST_SAMPLE = 4  # nonzeros, at high orders


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of consecutive runs begins, with the total at the end."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


class Pattern(NamedTuple):
    """Where the nonzeros are. Row ``i`` of a mode has the number ``firsts[mode] + i``."""

    coords: np.ndarray
    firsts: np.ndarray
    degrees: np.ndarray  #: how many nonzeros each row has

    @classmethod
    def of(cls, coords: np.ndarray, shape: Sequence[int]) -> Pattern:
        firsts = starts_of(np.array(shape))
        degrees = np.zeros(firsts[-1], np.int64)
        _count(coords, firsts, degrees)
        return cls(coords, firsts[:-1], degrees)

    def lightest(self) -> np.ndarray:
        """For each nonzero, that of its rows which has the fewest."""
        rows = np.empty(len(self.coords), index_dtype(len(self.degrees)))
        _find_lightest(*self, rows)
        return rows


@kernel
def _count(coords: np.ndarray, firsts: np.ndarray, degrees: np.ndarray) -> None:
    for entry in range(len(coords)):
        for mode in range(coords.shape[1]):
            degrees[firsts[mode] + coords[entry, mode]] += 1


@kernel
def _find_lightest(coords: np.ndarray, firsts: np.ndarray, degrees: np.ndarray, rows: np.ndarray) -> None:
    for entry in range(len(coords)):
        least = firsts[0] + coords[entry, 0]
        for mode in range(1, coords.shape[1]):
            row = firsts[mode] + coords[entry, mode]
            least = row if degrees[row] < degrees[least] else least
        rows[entry] = least


class Sample(NamedTuple):
    """Evenly spaced nonzeros of each row: ``entries[starts[row] : starts[row + 1]]``."""

    starts: np.ndarray
    entries: np.ndarray

    @classmethod
    def of(cls, pattern: Pattern) -> Sample:
        coords, firsts, degrees = pattern
        sizes = np.minimum(degrees, max(NEIGHBOURS // (coords.shape[1] - 1), LEAST_SAMPLE))
        starts = starts_of(sizes)
        entries = np.empty(starts[-1], index_dtype(len(coords)))
        _draw(coords, firsts, np.stack([degrees, sizes, np.zeros_like(sizes), starts[:-1]], axis=1), entries)
        return cls(starts, entries)


DEGREE, SIZE, CREDIT, NEXT = range(4)  # what is known of a row while it is sampled, side by side for the cache


@kernel
def _draw(coords: np.ndarray, firsts: np.ndarray, rows: np.ndarray, entries: np.ndarray) -> None:
    for entry in range(len(coords)):
        for mode in range(coords.shape[1]):
            row = firsts[mode] + coords[entry, mode]
            rows[row, CREDIT] += rows[row, SIZE]
            if rows[row, CREDIT] >= rows[row, DEGREE]:
                rows[row, CREDIT] -= rows[row, DEGREE]
                entries[rows[row, NEXT]] = entry
                rows[row, NEXT] += 1
