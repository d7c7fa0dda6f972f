"""Checks the framing of a v5 MATLAB file. SciPy's reader trusts it, and crashes the process on a damaged type code.

The file is a run of elements, each a type code, a length and that many bytes. An array's bytes are elements in turn.
"""

from __future__ import annotations

import math
import mmap
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

HEADER_BYTES = 128
ARRAY, COMPRESSED = 14, 15  # type codes
DATA_TYPES = frozenset((1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18))
CHAR, SPARSE, LAST_NUMERIC = 4, 5, 15  # classes of array: those before CHAR hold other arrays
COMPLEX_FLAG = 0x800
MOST_EMPTY = 1 << 16  # structs without fields take no bytes, so a few are believed
INFLATED_BYTES = 1 << 20  # checked of each compressed variable: all of it would double the time to load


def check(path: Path) -> None:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        endian = "<" if data[HEADER_BYTES - 2 : HEADER_BYTES] == b"IM" else ">"
        for kind, start, stop in _elements(data, HEADER_BYTES, len(data), endian):
            if kind == COMPRESSED:
                inflated = zlib.decompressobj().decompress(
                    data[start : min(stop, start + INFLATED_BYTES)], INFLATED_BYTES
                )
                _check_array(inflated, 8, 8 + struct.unpack_from(f"{endian}I", inflated, 4)[0], endian)
            else:
                _check_array(data, start, stop, endian)


def _elements(data: Any, at: int, stop: int, endian: str) -> Iterator[tuple[int, int, int]]:
    """Each one's type, and where its bytes start and stop. ``data`` may end before ``stop``."""
    while at + 8 <= min(stop, len(data)):
        kind, length = struct.unpack_from(f"{endian}II", data, at)
        if kind >> 16:  # up to four bytes share their eight with the type and the length
            yield kind & 0xFFFF, at + 4, at + 4 + min(kind >> 16, 4)
            at += 8
        else:
            if at + 8 + length > stop:
                raise ValueError("it is truncated or damaged")
            yield kind, at + 8, at + 8 + length
            at += 8 + length + (0 if kind == COMPRESSED else -length % 8)


def _check_array(data: Any, start: int, stop: int, endian: str) -> None:
    parts = list(_elements(data, start, stop, endian))
    if len(parts) < 2 or parts[1][2] > len(data):
        return
    (flags,) = struct.unpack_from(f"{endian}I", data, parts[0][1])
    array_class = flags & 0xFF
    if array_class <= LAST_NUMERIC:
        _check_sizes(data[parts[1][1] : parts[1][2]], array_class, stop - start, endian)
    holds_values = CHAR <= array_class <= LAST_NUMERIC
    # The flags, the sizes, the name and the values; a sparse matrix's indices; the imaginary parts.
    needed = 4 + 2 * (array_class == SPARSE) + bool(flags & COMPLEX_FLAG)
    if holds_values and stop <= len(data) and len(parts) < needed:
        raise ValueError("it is damaged: an array lacks its values")
    for kind, first, last in parts:
        if kind == ARRAY and not holds_values:
            _check_array(data, first, last, endian)
        elif kind not in DATA_TYPES:
            raise ValueError(f"it is damaged: no data has the type {kind}")


def _check_sizes(sizes: bytes, array_class: int, room: int, endian: str) -> None:
    """SciPy allocates cells, structs and text by their sizes, before it finds that the file has no such amount."""
    lengths = np.frombuffer(sizes, f"{endian}i4", len(sizes) // 4).tolist()
    too_many = array_class <= CHAR and math.prod(lengths) > max(room, MOST_EMPTY)
    if len(lengths) < 2 or too_many:
        raise ValueError(f"it is damaged: an array has the size {lengths[:8]}")
