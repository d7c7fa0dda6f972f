"""Partitioners: plain functions from nonzeros to parts, and from the rows' users to their owners.

``grid`` and ``random`` depend on a nonzero's coordinates alone, so processes can apply them to
their own shares, and duplicates end up together.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...core.seams import Layout
from ...core.sorting import STEP
from ...machine.threads import spans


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


def layers(column: np.ndarray, length: int, count: int, layout: Layout) -> np.ndarray:
    """For each row, which of ``count`` runs of rows with about equal nonzeros it is in."""
    sizes = layout.sum(np.bincount(column, minlength=length))
    return np.minimum((sizes.cumsum() - sizes / 2) * count // max(sizes.sum(), 1), count - 1).astype(np.int32)


def grid(coords: np.ndarray, shape: Sequence[int], parts: int, layout: Layout) -> np.ndarray:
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
        assigned += layers(coords[:, mode], shape[mode], counts[mode], layout)[coords[:, mode]]
    return assigned.astype(part_dtype(parts))


def random(coords: np.ndarray, shape: Sequence[int], parts: int, layout: Layout) -> np.ndarray:
    return (hashes(list(coords.T), seed=1) % np.uint64(parts)).astype(part_dtype(parts))


PARTITIONERS = ("grid", "hypergraph", "random")


def drawn_owners(rows: np.ndarray, users: np.ndarray, length: int, parts: int, layout: Layout) -> np.ndarray:
    """Each row goes to one of the parts that use it, by lot. ``(rows, users)`` are this process's pairs."""
    tickets = np.full(length, np.iinfo(np.int64).max)
    np.minimum.at(tickets, rows, (hashes([rows, users], seed=2) >> np.uint64(32)).astype(np.int64) * parts + users)
    tickets = layout.least(tickets)
    return (np.where(tickets == np.iinfo(np.int64).max, np.arange(length), tickets) % parts).astype(part_dtype(parts))
