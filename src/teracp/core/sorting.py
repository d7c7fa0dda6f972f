"""Sorting and grouping of index tuples, whatever the product of the modes' lengths."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..machine.threads import SERIAL, Threads, spans

STEP = 1 << 16  # entries at a time, so that temporaries stay in cache
COMPILED_ENTRIES = 1 << 20  # fewer are sorted by NumPy in a tenth of the time that importing Numba takes


def index_dtype(count: int) -> type[np.signedinteger]:
    """The type for numbers below ``count``."""
    return np.int32 if count < 2**31 else np.int64


def _digits(lengths: Sequence[int], room: int) -> list[list[tuple[int, int, int]]]:
    """Pack the columns' bits into keys of ``room`` bits, the least significant key and field first.

    A field is (column, its lowest bit, the number of bits).
    """
    keys: list[list[tuple[int, int, int]]] = [[]]
    free = room
    for column in reversed(range(len(lengths))):
        done, total = 0, (lengths[column] - 1).bit_length()
        while done < total:
            if not free:
                keys.append([])
                free = room
            bits = min(free, total - done)
            keys[-1].append((column, done, bits))
            done, free = done + bits, free - bits
    return keys


def sort_order(columns: Sequence[np.ndarray], lengths: Sequence[int], threads: Threads = SERIAL) -> np.ndarray:
    """The stable lexicographic order of the entries, the first column slowest."""
    if len(columns[0]) < COMPILED_ENTRIES:
        return _order_by_numpy(columns, lengths, threads)
    from . import radix

    order, tied = radix.leading_order(columns, radix.Packing(lengths), threads)
    if len(tied):
        entries = order[tied]
        order[tied] = entries[_order_by_numpy([column[entries] for column in columns], lengths, threads)]
    return order


def _order_by_numpy(columns: Sequence[np.ndarray], lengths: Sequence[int], threads: Threads) -> np.ndarray:
    """A radix sort on wide digits.

    Each is packed above the entry's position, because sorting plain integers is several times faster than ``argsort``.
    """
    count = len(columns[0])
    position_bits = count.bit_length()
    keys = np.empty(count, np.int64)
    order = np.arange(count, dtype=index_dtype(count))

    def pack(part: slice) -> None:
        key, shift = np.arange(part.start, part.stop), position_bits
        for column, low, bits in fields:
            digit = columns[column][order[part] if shuffled else part].astype(np.int64)
            if bits < (lengths[column] - 1).bit_length():
                digit = (digit >> low) & ((1 << bits) - 1)
            key |= digit << shift
            shift += bits
        keys[part] = key

    def unpack(part: slice) -> None:
        keys[part] &= (1 << position_bits) - 1
        if shuffled:
            keys[part] = order[keys[part]]

    for shuffled, fields in enumerate(_digits(lengths, 63 - position_bits)):  # noqa: B007 (the closures use them)
        threads.map(pack, spans(count, STEP))
        _sort(keys, threads)
        threads.map(unpack, spans(count, STEP))
        order[:] = keys
    return order


def _sort(keys: np.ndarray, threads: Threads) -> None:
    """Sort in place: split at medians until every thread has a piece."""

    def halve(piece: np.ndarray) -> list[np.ndarray]:
        piece.partition(len(piece) // 2)
        return [piece[: len(piece) // 2], piece[len(piece) // 2 :]]

    pieces = [keys]
    while len(pieces) < threads.count and len(pieces[0]) > STEP:
        pieces = [half for halves in threads.map(halve, pieces) for half in halves]
    threads.map(np.ndarray.sort, pieces)


def take(array: np.ndarray, order: np.ndarray, dtype: type | np.dtype, threads: Threads = SERIAL) -> np.ndarray:
    """``array[order].astype(dtype)``, with no full-size temporary."""
    taken = np.empty((len(order), *array.shape[1:]), dtype)

    def fill(part: slice) -> None:
        taken[part] = array.take(order[part], axis=0) if array.flags.c_contiguous else array[order[part]]

    threads.map(fill, spans(len(order), STEP))
    return taken


def run_heads(columns: Sequence[np.ndarray]) -> np.ndarray:
    """For sorted entries: which differ from the one before."""
    heads = np.zeros(len(columns[0]), bool)
    heads[:1] = True
    for part in spans(len(heads) - 1, STEP):
        after = slice(part.start + 1, part.stop + 1)
        for column in columns:
            heads[after] |= column[after] != column[part]
    return heads


def group(columns: Sequence[np.ndarray], lengths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The sorting order, and where in it each distinct tuple starts, with the count at the end."""
    order = sort_order(columns, lengths)
    heads = run_heads([take(column, order, column.dtype) for column in columns])
    return order, np.append(np.flatnonzero(heads), len(order))
