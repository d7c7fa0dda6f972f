"""A checksum of arrays that runs near the speed of memory. It is against accidents, not forgery."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from .arrays import beside, host, on_card, scratch
from .threads import spans

ROW_WORDS = 4096  # a card folds this many 32-bit words into one number, and only that is read back


class Checksum:
    """Of the entries of some arrays, in C order whatever their strides. A card's differs from the host's."""

    def __init__(self) -> None:
        self._state = xxhash.xxh3_64()

    def add(self, array: np.ndarray) -> None:
        for piece in _flat_pieces(array):
            for part in _folded(piece) if on_card(piece) else [piece]:
                self._state.update(part.view(np.uint8).data)

    @property
    def value(self) -> int:
        return self._state.intdigest()


def checksum(arrays: Iterable[np.ndarray]) -> int:
    total = Checksum()
    for array in arrays:
        total.add(array)
    return total.value


def _flat_pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """What must be copied to be contiguous is copied a little at a time."""
    if array.flags.c_contiguous or array.nbytes <= scratch(array):
        yield array.ravel()
    elif len(array) == 1:
        yield from _flat_pieces(array[0])
    else:
        for part in spans(len(array), len(array) * scratch(array) // array.nbytes):
            yield from _flat_pieces(array[part])


@functools.cache
def _multipliers() -> np.ndarray:
    return np.random.PCG64(0).random_raw(ROW_WORDS) | np.uint64(1)


def _folded(piece: Any) -> Iterator[np.ndarray]:
    """Each row's words times odd numbers, summed modulo 2^64: a change of one word always changes the sum."""
    words = piece.view(np.uint32)
    whole = len(words) - len(words) % ROW_WORDS
    rows, multipliers = words[:whole].reshape(whole // ROW_WORDS, ROW_WORDS), beside(_multipliers(), piece)
    for part in spans(len(rows), scratch(piece) // (8 * ROW_WORDS)):
        yield host((rows[part] * multipliers).sum(axis=1))
    yield host(words[whole:])
