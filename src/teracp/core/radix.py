"""A stable radix sort of many index tuples, by the leading 64 bits of each, with one number carried along.

One pass over memory deals the keys into buckets by their top digit. Each bucket is then sorted in cache,
from its lowest digit up. Every thread has its own places to write to, so the result does not depend on their number.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numba import uint64 as unsigned

from ..machine.simd import kernel
from ..machine.threads import Threads, shares, spans

KEY_BITS = 64
TOP_BITS = 10  # more buckets than this are written to more slowly
DIGIT_BITS = 11  # at most, within a bucket: the counts stay in the first cache
FEW = 48  # keys that insertion sorts sooner than counting does
HEAVY = 1 << 18  # keys. A bucket with more would leave the cache, and keep one thread busy: it is dealt again
BUCKETS_A_TASK = 32
PACKED_A_TASK = 1 << 15  # keys that are made at a time, column by column, in the second cache
UNPACKED = 1 << 10  # and taken apart, in the first
ONE = np.uint64(1)


class Packing:
    """Where each column's bits lie in a key. The bits that do not fit, the last columns' lowest, are dropped."""

    def __init__(self, lengths: Sequence[int]) -> None:
        widths = [(length - 1).bit_length() for length in lengths]
        self.bits = min(sum(widths), KEY_BITS)
        self.whole = sum(widths) <= KEY_BITS  #: whether equal keys are equal tuples
        fields, room = [], self.bits
        for width in widths:
            taken = min(width, room)
            room -= taken
            fields.append((width - taken, room if taken else 0, (1 << taken) - 1))
        self.fields = np.array(fields, np.uint64)  #: by column: the bits dropped, the shift, and the mask

    def keys(self, columns: Sequence[np.ndarray], threads: Threads) -> np.ndarray:
        keys = np.zeros(len(columns[0]), np.uint64)

        def pack(part: slice) -> None:
            for column, field in zip(columns, self.fields):
                if field[2]:
                    _pack(_readable(column[part]), field, keys[part])

        threads.map(pack, spans(len(keys), PACKED_A_TASK))
        return keys


def _readable(array: np.ndarray) -> np.ndarray:
    """Read-only and in this machine's byte order, so that one compiled kernel serves more arrays."""
    view = array.astype(array.dtype.newbyteorder("="), copy=False).view()
    view.flags.writeable = False
    return view


@kernel
def _pack(column: np.ndarray, field: np.ndarray, keys: np.ndarray) -> None:
    dropped, shift = field[0], field[1]
    for entry in range(len(keys)):
        keys[entry] |= (unsigned(column[entry]) >> dropped) << shift


@kernel
def _survey(keys: np.ndarray) -> tuple[np.uint64, np.uint64, bool]:
    """The least and the greatest key, and whether they are in order."""
    low, high, descents = keys[0], keys[0], 0
    for entry in range(len(keys) - 1):
        key = keys[entry + 1]
        low, high = min(low, key), max(high, key)
        descents += key < keys[entry]
    return low, high, descents == 0


@kernel
def _counted(keys: np.ndarray, low: np.uint64, shift: np.uint64) -> np.ndarray:
    counts = np.zeros(1 << TOP_BITS, np.uint64)
    for entry in range(len(keys)):
        counts[(keys[entry] - low) >> shift] += ONE
    return counts


@kernel
def _deal(
    keys: np.ndarray,
    loads: np.ndarray,
    digit: tuple[np.uint64, np.uint64, np.uint64],
    places: np.ndarray,
    to_keys: np.ndarray,
    to_loads: np.ndarray,
) -> None:
    low, shift, mask = digit
    for entry in range(len(keys)):
        key = keys[entry]
        bucket = ((key - low) >> shift) & mask
        place = places[bucket]
        places[bucket] = place + ONE
        to_keys[place] = key
        to_loads[place] = loads[entry]


@kernel
def _insertion_sort(keys: np.ndarray, loads: np.ndarray) -> None:
    for entry in range(1, len(keys)):
        key, load, place = keys[entry], loads[entry], entry
        while place and keys[place - 1] > key:
            keys[place], loads[place] = keys[place - 1], loads[place - 1]
            place -= 1
        keys[place], loads[place] = key, load


@kernel
def _sort_bucket(keys: np.ndarray, loads: np.ndarray, spare_keys: np.ndarray, spare_loads: np.ndarray) -> None:
    low, high, in_order = _survey(keys)
    if in_order:
        return
    count, bits = len(keys), 1
    while bits < KEY_BITS and (high - low) >> unsigned(bits):
        bits += 1
    passes = -(-bits // DIGIT_BITS)
    width = -(-bits // passes)
    mask, places = unsigned((1 << width) - 1), np.empty(1 << width, np.uint64)
    for turn in range(passes):
        shift = unsigned(turn * width)
        places[:] = 0
        for entry in range(count):
            places[((keys[entry] - low) >> shift) & mask] += ONE
        total = unsigned(0)
        for bucket in range(len(places)):
            places[bucket], total = total, total + places[bucket]
        _deal(keys[:count], loads[:count], (low, shift, mask), places, spare_keys, spare_loads)
        keys, loads, spare_keys, spare_loads = spare_keys, spare_loads, keys, loads
    if passes % 2:
        for entry in range(count):
            spare_keys[entry], spare_loads[entry] = keys[entry], loads[entry]


@kernel
def _sort_buckets(keys: np.ndarray, loads: np.ndarray, buckets: np.ndarray, most: int) -> None:
    """``buckets`` has a start and a stop for each, and none is longer than ``most``."""
    spare_keys, spare_loads = np.empty(most, keys.dtype), np.empty(most, loads.dtype)
    for bucket in range(len(buckets)):
        start, stop = buckets[bucket, 0], buckets[bucket, 1]
        if stop - start <= FEW:
            _insertion_sort(keys[start:stop], loads[start:stop])
        else:
            _sort_bucket(keys[start:stop], loads[start:stop], spare_keys, spare_loads)


@kernel
def _sum_repeats(keys: np.ndarray, values: np.ndarray, zeros_kept: bool) -> int:
    """Move the distinct keys and their sums to the front, and count them."""
    kept, total = 0, 0.0
    for entry in range(len(keys)):
        key = keys[entry]
        total += values[entry]
        last = entry + 1 == len(keys) or keys[entry + 1] != key
        if last:
            keys[kept], values[kept] = key, total
            kept += zeros_kept or values[kept] != 0
            total = 0.0
    return kept


@kernel
def _unpack(keys: np.ndarray, fields: np.ndarray, coords: np.ndarray) -> None:
    for start in range(0, len(keys), UNPACKED):
        some = keys[start : start + UNPACKED]
        for mode in range(len(fields)):
            column, shift, mask = coords[start : start + UNPACKED, mode], fields[mode, 1], fields[mode, 2]
            for entry in range(len(some)):
                column[entry] = (some[entry] >> shift) & mask


def _dealt(keys: np.ndarray, loads: np.ndarray, threads: Threads) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copies that are in the order of their top digit, and the (start, stop) of each bucket that is left to sort."""
    parts = shares(len(keys), threads.count)
    lows, highs, _ = zip(*threads.map(lambda part: _survey(keys[part]), parts))
    low = np.uint64(min(lows))
    shift = np.uint64(max((max(highs) - min(lows)).bit_length() - TOP_BITS, 0))
    counts = np.array(threads.map(lambda part: _counted(keys[part], low, shift), parts))
    stops = counts.T.cumsum().reshape(-1, len(parts)).T
    to_keys, to_loads = np.empty_like(keys), np.empty(len(loads), loads.dtype)

    def deal(share: int) -> None:
        digit, places = (low, shift, np.uint64(2**TOP_BITS - 1)), stops[share] - counts[share]
        _deal(keys[parts[share]], _readable(loads[parts[share]]), digit, places, to_keys, to_loads)

    threads.map(deal, range(len(parts)))
    buckets = np.column_stack([stops[0] - counts[0], stops[-1]]).astype(np.int64)
    return to_keys, to_loads, buckets[: len(buckets) if shift else 0]


def _sorted(
    columns: Sequence[np.ndarray], packing: Packing, loads: np.ndarray, threads: Threads
) -> tuple[np.ndarray, np.ndarray]:
    """The keys in order, and their loads."""
    keys, loads, buckets = _dealt(packing.keys(columns, threads), loads, threads)
    light = []
    while len(buckets):
        is_heavy = buckets[:, 1] - buckets[:, 0] > max(HEAVY, threads.count)
        light.append(buckets[~is_heavy])
        smaller = [buckets[:0]]
        for start, stop in buckets[is_heavy]:
            keys[start:stop], loads[start:stop], inner = _dealt(keys[start:stop], loads[start:stop], threads)
            smaller.append(start + inner)
        buckets = np.concatenate(smaller)
    tasks = [some[part] for some in light for part in spans(len(some), BUCKETS_A_TASK)]
    threads.map(lambda task: _sort_buckets(keys, loads, task, np.diff(task).max()), tasks)
    return keys, loads


def leading_order(columns: Sequence[np.ndarray], packing: Packing, threads: Threads) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of the keys, and the places in it of the tuples that their keys do not tell apart."""
    count = len(columns[0])
    keys, order = _sorted(columns, packing, np.arange(count, dtype=np.int32 if count < 2**31 else np.int64), threads)
    tied = np.zeros(0 if packing.whole else count, bool)
    if not packing.whole:
        tied[1:] = keys[1:] == keys[:-1]
        tied[:-1] |= tied[1:]
    return order, np.flatnonzero(tied)


def summed(
    coords: np.ndarray, values: np.ndarray, packing: Packing, index: type, zeros_kept: bool, threads: Threads
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct cells in order, and their sums. ``packing`` must be whole."""
    keys, values = _sorted(list(coords.T), packing, values, threads)
    edges = [*np.searchsorted(keys, keys[:: len(keys) // (4 * threads.count)]).tolist(), len(keys)]
    parts = list(itertools.starmap(slice, itertools.pairwise(edges)))
    counts = threads.map(lambda part: _sum_repeats(keys[part], values[part], zeros_kept), parts)
    kept = [slice(part.start, part.start + count) for part, count in zip(parts, counts)]
    if sum(counts) < len(values):
        values = np.concatenate([values[part] for part in kept])
    cells: np.ndarray = np.empty((len(values), coords.shape[1]), index)
    targets = np.split(cells, np.cumsum(counts)[:-1])
    threads.map(lambda part: _unpack(keys[kept[part]], packing.fields, targets[part]), range(len(kept)))
    return cells, values
