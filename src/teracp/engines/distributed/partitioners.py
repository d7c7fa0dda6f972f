"""Partitioners: plain functions from nonzeros to parts, and from the rows' users to their owners.

``grid`` and ``random`` depend on a nonzero's coordinates alone, so processes can apply them to
their own shares, and duplicates end up together.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...core.sorting import STEP, run_heads
from ...machine.threads import spans
from .directory import Alone, block_counts

if TYPE_CHECKING:
    from .layout import MPILayout

PARTITIONERS = ("grid", "hypergraph", "random")

#: One mode's distinct pairs of a row and a part that has a nonzero in it, ascending.
Uses = tuple[np.ndarray, np.ndarray]


def hashes(columns: Sequence[np.ndarray], seed: int = 0) -> np.ndarray:
    """A well-mixed uint64 for each tuple."""
    mixed = np.full(len(columns[0]), seed + 1, np.uint64)
    for part in spans(len(mixed), STEP):
        h = mixed[part]
        for column in columns:
            h += column[part].astype(np.uint64)
            for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
                h *= np.uint64(multiplier)
                h ^= h >> np.uint64(32)
    return mixed


def part_dtype(parts: int) -> np.dtype:
    return np.min_scalar_type(parts - 1)


def layers(column: np.ndarray, length: int, count: int, layout: MPILayout | Alone) -> np.ndarray:
    """For each entry, which of ``count`` runs of rows with about equal nonzeros it is in."""
    sizes = block_counts(column, length, layout)
    totals = layout.each(int(sizes.sum()))
    middles = sum(totals[: layout.rank]) + sizes.cumsum() - sizes / 2
    of_rows = np.minimum(middles * count // max(sum(totals), 1), count - 1).astype(np.int32)
    ends = layout.sum(np.bincount(of_rows, minlength=count)).cumsum()[:-1].astype(column.dtype)
    found = np.empty(len(column), part_dtype(count))
    for part in spans(len(column), STEP):
        found[part] = of_rows[column[part]] if layout.size == 1 else np.searchsorted(ends, column[part], "right")
    return found


def grid(coords: np.ndarray, shape: Sequence[int], parts: int, layout: MPILayout | Alone) -> np.ndarray:
    """Medium grain: each prime factor of ``parts`` cuts the mode whose layers are longest."""
    counts, primes, left = np.ones(len(shape), int), [], parts
    for prime in range(2, parts + 1):
        while left % prime == 0:
            primes.append(prime)
            left //= prime
    for prime in reversed(primes):
        counts[np.argmax(np.array(shape) / counts)] *= prime
    assigned = np.zeros(len(coords), np.int32)
    for mode in np.flatnonzero(counts > 1).tolist():
        assigned *= int(counts[mode])
        assigned += layers(coords[:, mode], shape[mode], int(counts[mode]), layout)
    return assigned.astype(part_dtype(parts))


def random(coords: np.ndarray, parts: int, seed: int = 0) -> np.ndarray:
    return (hashes(list(coords.T), 2 * seed + 1) % np.uint64(parts)).astype(part_dtype(parts))


def uses(column: np.ndarray, assigned: np.ndarray, parts: int) -> Uses:
    keys = column.astype(np.int64)
    keys *= parts
    keys += assigned
    keys.sort()
    rows, users = np.divmod(keys[run_heads([keys])], parts)
    return rows.astype(column.dtype), users.astype(np.int32)


def drawn_owners(rows: np.ndarray, users: np.ndarray, block: slice, parts: int, seed: int = 0) -> np.ndarray:
    """Each row of a block goes to one of the parts that use it, by lot. ``(rows, users)`` are all such pairs."""
    unused = np.iinfo(np.int64).max
    tickets = np.full(block.stop - block.start, unused)
    for part in spans(len(rows), STEP):
        lots = (hashes([rows[part], users[part]], 2 * seed + 2) >> np.uint64(32)).astype(np.int64)
        np.minimum.at(tickets, rows[part] - block.start, lots * parts + users[part])
    return (np.where(tickets == unused, np.arange(block.start, block.stop), tickets) % parts).astype(part_dtype(parts))
