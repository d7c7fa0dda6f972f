"""Fibers within an edge: entries of a row that gather the same row of one table, which is then multiplied in once.

A row's entries are put in a new order: first the bundles, of ``BUNDLE`` such entries each, and then the rest.
Unlike fibers of any length, bundles of one size leave the processor no branch to mispredict.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned

from ...core.sorting import STEP
from ...machine.simd import kernel
from ...machine.threads import Threads
from .plan import BUNDLE, LONGEST_BUNDLED, TABLE_ROWS

SAMPLED_ROWS = 64  # from which the table is chosen
SAMPLED_ENTRIES = 1 << 12  # of each, at most
WORTHWHILE = 0.15  # share of the gathers that are in bundles, from which reordering repays itself


class Bundles(NamedTuple):
    shared: int  #: the column of the index that is the same throughout a bundle
    ends: np.ndarray  #: by row: where its bundles end


def bundled(starts: np.ndarray, index: np.ndarray, values: np.ndarray, threads: Threads) -> Bundles | None:
    """Reorder each row's entries in place, if enough of them share a row of some table. ``index`` is flat."""
    width = len(index) // len(values)
    shares = _bundled_shares(starts, index.reshape(-1, width))
    if shares.max() < WORTHWHILE * width:
        return None
    shared, ends = int(shares.argmax()), starts[:-1].copy()
    holders = np.searchsorted(starts, np.arange(0, len(values), 4 * STEP), side="right") - 1

    def reorder(rows: tuple[int, int]) -> None:
        longest = min(np.diff(starts[rows[0] : rows[1] + 1]).max(), LONGEST_BUNDLED)
        state = np.zeros((2, TABLE_ROWS), np.int32)
        room = np.empty(longest, np.int32), np.empty(longest * width, index.dtype), np.empty(longest, values.dtype)
        _reorder(*rows, starts, ends, index, width, shared, values, *state, *room)

    threads.map(reorder, list(itertools.pairwise([*np.unique(holders).tolist(), len(ends)])))
    return Bundles(shared, ends)


def _bundled_shares(starts: np.ndarray, index: np.ndarray) -> np.ndarray:
    """For each table, about the share of the entries that would be in bundles. Rows are sampled by their weight."""
    places = (np.arange(SAMPLED_ROWS) * 2 + 1) * len(index) // (2 * SAMPLED_ROWS)
    shares = np.zeros(index.shape[1])
    for row in np.searchsorted(starts, places, side="right") - 1:
        entries = index[starts[row] : starts[row + 1]]
        if len(entries) <= LONGEST_BUNDLED:
            entries = entries[:SAMPLED_ENTRIES]
            shares += [1 - (np.bincount(column) % BUNDLE).sum() / len(entries) for column in entries.T]
    return shares / SAMPLED_ROWS


@kernel
def _reorder(
    first: int,
    last: int,
    starts: np.ndarray,
    ends: np.ndarray,
    index: np.ndarray,
    width: int,
    shared: int,
    values: np.ndarray,
    left: np.ndarray,
    open_slots: np.ndarray,
    sources: np.ndarray,
    index_room: np.ndarray,
    value_room: np.ndarray,
) -> None:
    """Of a fiber's entries, the first few stay single, so that the others fill their bundles.

    By table row, ``left`` counts the entries to come, and ``open_slots`` has one more than the next place in its open
    bundle, or 0. Both start and end as zeros. Choices are made by masks, since no branch could be predicted.
    """
    for row in range(first, last):
        low, count = starts[row], starts[row + 1] - starts[row]
        if count < BUNDLE or count > LONGEST_BUNDLED:
            continue
        single = 0
        for e in range(count):
            key = index[unsigned((low + e) * width + shared)]
            left[key] += 1
            single += BUNDLE * (left[key] & (BUNDLE - 1) == 0)
        ends[row], fresh = low + single, 0
        for e in range(count):
            key = index[unsigned((low + e) * width + shared)]
            coming, slot = signed(left[key]), signed(open_slots[key])
            opens = ((coming & (BUNDLE - 1)) - 1) >> 63
            slot += (fresh + 1 - slot) & opens
            fresh += BUNDLE & opens
            alone = (slot - 1) >> 63
            sources[unsigned(slot - 1 + ((single + 1) & alone))] = e
            single -= alone
            left[key], open_slots[key] = coming - 1, (slot + 1) & ~alone & ((1 - coming) >> 63)
        for at in range(count * width):
            index_room[unsigned(at)] = index[unsigned(low * width + at)]
        for e in range(count):
            value_room[unsigned(e)] = values[unsigned(low + e)]
        for e in range(count):
            values[unsigned(low + e)] = value_room[unsigned(sources[unsigned(e)])]
        for column in range(width):
            for e in range(count):
                index[unsigned((low + e) * width + column)] = index_room[
                    unsigned(sources[unsigned(e)] * width + column)
                ]
