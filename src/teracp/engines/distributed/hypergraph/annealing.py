"""Single nonzeros move between the parts, by simulated annealing.

The true cost is flat: a nonzero pays 1 for each of its rows that a part lacks, and nothing tells it to leave a part
that holds two of a row's nonzeros for one that holds fifty. So it pays ``pull / sqrt(n)`` for a row of which the
part has n. It also pays a price that rises with the part's load, and takes the cheapest part after some noise.
All three fade, sweep by sweep, until little but the true cost is left.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import float32, int32, int64
from numba import uint64 as unsigned

from ....machine.simd import kernel, prefetch
from .pattern import Pattern, starts_of

WORK = 8e7  # visits to a row over all the sweeps: a few seconds
LEAST_SWEEPS, MOST_SWEEPS = 8, 100
PULL = 0.9, 0.2  # in the first sweep and in the last, as are the next two
PRICE = 0.1, 0.02  # of a full part, beyond that of one with the mean load
HEAT = 0.3, 0.005  # the scale of the noise. A knowledge graph sends a fifth more with 0.5, and a tenth with 0.1
# A nonzero stays if its part has more than this many of each of its rows' nonzeros: or more than there are sweeps,
# since so few cannot drain such a row from a part.
SETTLED = 32
NOISES = 4096  # places in the table of noise at which a nonzero's draws can start
AHEAD = 8  # nonzeros by which memory is asked for in advance
FULL = 1024.0  # the price that keeps a part from growing: above any cost of rows, and still a 32-bit number of UNITs
UNIT = 2.0**-16  # costs are compared as whole numbers of these, for which the compiler uses SIMD


class Tallies(NamedTuple):
    """How many of each row's nonzeros each part has, in ``table[starts[row] : starts[row + 1]]``.

    That is a count for every part or, where it is shorter, a length and then that many pairs of a part and its count.
    """

    starts: np.ndarray
    table: np.ndarray
    parts: int

    @classmethod
    def of(cls, pattern: Pattern, assigned: np.ndarray, parts: int) -> Tallies:
        starts = starts_of(np.minimum(1 + 2 * pattern.degrees, parts))
        tallies = cls(starts, np.zeros(starts[-1], np.int32), parts)
        _tally(pattern.coords, pattern.firsts, assigned, tallies)
        return tallies


class _Stage(NamedTuple):
    """What one sweep goes by."""

    pull: float
    slope: float  #: of a part's price, by its load
    mean: float  #: load
    most: int  #: load
    settled: int


def anneal(pattern: Pattern, assigned: np.ndarray, parts: int, most: int, rng: np.random.Generator) -> int:
    """Improve ``assigned`` in place, and leave no part with more than ``most`` nonzeros.

    Returns the volume, if each row were owned by a part that uses it.
    """
    tallies, loads = Tallies.of(pattern, assigned, parts), np.bincount(assigned, minlength=parts)
    sweeps = int(np.clip(WORK / pattern.coords.size, LEAST_SWEEPS, MOST_SWEEPS))
    mean = len(assigned) / parts
    for pull, price, heat in zip(*(np.linspace(first, last, sweeps) for first, last in (PULL, PRICE, HEAT))):
        noise = rng.gumbel(0, heat, NOISES + parts).astype(np.float32)
        stage = _Stage(pull, price / max(most - mean, 1), mean, most, min(SETTLED, sweeps))
        _sweep(pattern.coords, pattern.firsts, assigned, tallies, loads, stage, noise)
    return _pairs(*tallies) - np.count_nonzero(pattern.degrees)


@kernel
def _place(table: np.ndarray, start: int, part: int) -> int:
    """Where a list has the count of ``part``. If it has none, where a new one would go."""
    place, end = start + 1, start + 1 + 2 * table[unsigned(start)]
    while place < end and table[unsigned(place)] != part:
        place += 2
    return place + 1


@kernel
def _add(starts: np.ndarray, table: np.ndarray, parts: int, row: int, part: int, change: int) -> None:
    start = starts[unsigned(row)]
    if starts[unsigned(row + 1)] - start == parts:
        table[unsigned(start + part)] += change
        return
    place, last = _place(table, start, part), start + 2 * table[start]
    if place > last:
        table[start] += 1
        table[place - 1], table[place] = part, change
    elif table[place] + change:
        table[place] += change
    else:
        table[start] -= 1
        table[place - 1], table[place] = table[last - 1], table[last]


@kernel
def _tally(coords: np.ndarray, firsts: np.ndarray, assigned: np.ndarray, tallies: Tallies) -> None:
    starts, table, parts = tallies
    for entry in range(len(coords)):
        for mode in range(coords.shape[1]):
            _add(starts, table, parts, firsts[mode] + coords[entry, mode], assigned[entry], 1)


@kernel
def _pairs(starts: np.ndarray, table: np.ndarray, parts: int) -> int:
    """Of a row and a part that uses it."""
    total = 0
    for row in range(len(starts) - 1):
        start, stop = starts[row], starts[row + 1]
        total += int64(np.count_nonzero(table[start:stop])) if stop - start == parts else table[start]
    return total


@kernel
def _price(load: int, stage: _Stage) -> float:
    return FULL if load >= stage.most else max(stage.slope * (load - stage.mean), -1.0)


@kernel
def _cost(count: int, pull: float) -> float:
    """Of a row, in a part that has ``count`` of its other nonzeros."""
    return pull / np.sqrt(float32(count)) if count else float32(1)


@kernel
def _sweep(
    coords: np.ndarray,
    firsts: np.ndarray,
    assigned: np.ndarray,
    tallies: Tallies,
    loads: np.ndarray,
    stage: _Stage,
    noise: np.ndarray,
) -> None:
    """Each nonzero that is not settled moves to the cheapest part that has room."""
    starts, table, parts = tallies
    pull, order = float32(stage.pull), coords.shape[1]
    prices, costs = np.empty(parts, np.float32), np.empty(parts, np.float32)
    for part in range(parts):
        prices[part] = _price(loads[part], stage)
    for entry in range(len(coords)):
        # Ask for the counts that a coming nonzero will need, and for a later one, where they are.
        near, far = min(entry + AHEAD, len(coords) - 1), min(entry + 2 * AHEAD, len(coords) - 1)
        for mode in range(order):
            prefetch(starts, firsts[mode] + coords[far, mode], 1)
            prefetch(table, starts[unsigned(firsts[mode] + coords[near, mode])], 64)

        old = assigned[entry]
        settled = loads[old] <= stage.most
        for mode in range(order):
            row = firsts[mode] + coords[entry, mode]
            start = starts[row]
            if settled:
                place = start + old if starts[row + 1] - start == parts else _place(table, start, old)
                settled = table[place] > stage.settled
        if settled:
            continue

        # What each part would cost, were the nonzero taken out. A term that is the same for all may be left out.
        first = unsigned((entry * 0x9E3779B1 >> 16) % NOISES)
        for part in range(parts):
            costs[part] = prices[part] - noise[first + unsigned(part)]
        costs[old] = _price(loads[old] - 1, stage) - noise[first + unsigned(old)]
        for mode in range(order):
            row = firsts[mode] + coords[entry, mode]
            start = starts[row]
            if starts[row + 1] - start == parts:
                for part in range(parts):
                    costs[part] += _cost(table[unsigned(start + part)], pull)
                costs[old] += _cost(table[start + old] - 1, pull) - _cost(table[start + old], pull)
            else:
                for place in range(start + 1, start + 2 * table[start], 2):
                    part = table[unsigned(place)]
                    costs[unsigned(part)] += _cost(table[unsigned(place + 1)] - (part == old), pull) - float32(1)

        least = int64(1 << 62)  # a cost, with its part in the low bits
        for part in range(parts):
            least = min(least, int64(int32(costs[part] * float32(1 / UNIT))) << 32 | part)
        new = least & 0xFFFFFFFF
        if new != old:
            assigned[entry] = new
            for part, change in ((int64(old), -1), (new, 1)):
                loads[part] += change
                prices[part] = _price(loads[part], stage)
                for mode in range(order):
                    _add(starts, table, parts, firsts[mode] + coords[entry, mode], part, change)
