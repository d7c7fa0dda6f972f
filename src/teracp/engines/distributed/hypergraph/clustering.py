"""Groups of nonzeros that belong together, by label propagation among the rows.

A row takes the label that its neighbours favour. Each votes with its trust, the share of its own neighbours that
agree with it, so a row that meets everything, such as an hour of the day, has little say.
A nonzero has the label of its lightest row.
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
    """Each nonzero's group, numbered from 0. No group has more than ``most`` nonzeros."""
    lightest, rows = pattern.lightest(), len(pattern.degrees)
    labels = _labels(pattern, sample, np.bincount(lightest, minlength=rows), most)
    groups = np.empty(len(lightest), index_dtype(len(lightest)))
    _gather(lightest, labels, most, groups, np.zeros((rows, 2), groups.dtype))
    return groups


def _labels(pattern: Pattern, sample: Sample, weights: np.ndarray, most: int) -> np.ndarray:
    """The rows of one label weigh ``most`` at most, unless it has only one."""
    coords, firsts, degrees = pattern
    rows, others = len(degrees), coords.shape[1] - 1
    neighbours = np.empty(len(sample.entries) * others, index_dtype(rows))
    _list_neighbours(coords, firsts, sample, neighbours)
    trust = 1 / np.maximum(degrees, 1).astype(np.float32)
    election = _Election(np.arange(rows, dtype=neighbours.dtype), trust, np.zeros(rows, np.float32))
    light_first = np.argsort(np.log2(degrees + 1).astype(np.uint8), kind="stable")
    sizes, starts = weights.copy(), sample.starts * others
    for _ in range(ROUNDS):
        _propagate(light_first, starts, neighbours, weights, sizes, most, election)
    return election.labels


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
def _gather(rows: np.ndarray, labels: np.ndarray, most: int, groups: np.ndarray, filling: np.ndarray) -> None:
    """``filling`` has each label's open group, and the room left in it. A full group is followed by a new one."""
    count = 0
    for entry, row in enumerate(rows):
        label = labels[row]
        if not filling[label, 1]:
            filling[label, 0], filling[label, 1] = count, most
            count += 1
        filling[label, 1] -= 1
        groups[entry] = filling[label, 0]
