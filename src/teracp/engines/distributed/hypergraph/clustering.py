"""Groups of nonzeros that belong together, by label propagation among the rows.

A row takes the label that its neighbours favour. Each votes with its trust, the share of its own neighbours that
agree with it, so a row that meets everything, such as an hour of the day, has little say.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ....core.sorting import index_dtype
from ....machine.simd import kernel
from .pattern import Pattern, Sample

ROUNDS = 5  # more change few labels


class _Election(NamedTuple):
    labels: np.ndarray  #: by row
    trust: np.ndarray  #: by row
    votes: np.ndarray  #: by label. All are zero between counts


def groups_of(pattern: Pattern, sample: Sample, most: int) -> np.ndarray:
    """Each nonzero's group, numbered from 0. A label gathers about ``most`` nonzeros, and no group has twice that."""
    coords, firsts, degrees, weights = pattern
    rows, others = len(degrees), coords.shape[1] - 1
    neighbours = np.empty(len(sample.entries) * others, index_dtype(rows))
    _list_neighbours(coords, firsts, sample, neighbours)
    trust = 1 / np.maximum(degrees, 1).astype(np.float32)
    election = _Election(np.arange(rows, dtype=neighbours.dtype), trust, np.zeros(rows, np.float32))
    light_first = np.argsort(np.log2(degrees + 1).astype(np.uint8), kind="stable")
    sizes, starts = weights.copy(), sample.starts * others
    for _ in range(ROUNDS):
        _propagate(light_first, starts, neighbours, weights, sizes, most, election)
    groups = np.empty(len(coords), index_dtype(len(coords)))
    _gather(coords, firsts, election, 2 * most, groups, np.zeros_like(degrees), np.zeros_like(degrees))
    return groups


@kernel
def _list_neighbours(coords: np.ndarray, firsts: np.ndarray, sample: Sample, neighbours: np.ndarray) -> None:
    filled = 0
    for row in range(len(sample.starts) - 1):
        for entry in sample.entries[sample.starts[row] : sample.starts[row + 1]]:
            for mode in range(coords.shape[1]):
                other = firsts[mode] + coords[entry, mode]
                if other != row:
                    neighbours[filled] = other
                    filled += 1


@kernel
def _propagate(
    order: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    most: int,
    election: _Election,
) -> None:
    """One round. A label's size is the sum of its rows' weights."""
    labels, trust, votes = election
    for row in order:
        near = neighbours[starts[row] : starts[row + 1]]
        for other in near:
            votes[labels[other]] += trust[other]
        own = best = labels[row]
        for other in near:
            label = labels[other]
            if votes[label] > votes[best] and sizes[label] + weights[row] <= most:
                best = label
        agreeing = 0
        for other in near:
            votes[labels[other]] = 0
            agreeing += labels[other] == best
        sizes[own] -= weights[row]
        sizes[best] += weights[row]
        labels[row] = best
        if agreeing > 1:  # one is the neighbour that the label came from, and proves nothing
            trust[row] = (agreeing - 1) / len(near)


@kernel
def _gather(
    coords: np.ndarray,
    firsts: np.ndarray,
    election: _Election,
    most: int,
    groups: np.ndarray,
    open_group: np.ndarray,
    room: np.ndarray,
) -> None:
    """Each nonzero joins the open group of the label that its rows favour. A full group is followed by a new one."""
    labels, trust, votes = election
    count = 0
    for entry in range(len(coords)):
        best = labels[firsts[0] + coords[entry, 0]]
        for mode in range(coords.shape[1]):
            row = firsts[mode] + coords[entry, mode]
            votes[labels[row]] += trust[row]
            if votes[labels[row]] > votes[best]:
                best = labels[row]
        for mode in range(coords.shape[1]):
            votes[labels[firsts[mode] + coords[entry, mode]]] = 0
        if not room[best]:
            open_group[best], room[best] = count, most
            count += 1
        room[best] -= 1
        groups[entry] = open_group[best]
