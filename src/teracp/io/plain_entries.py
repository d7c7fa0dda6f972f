"""A fast path for large .tns files: ``numpy.loadtxt`` would take longer than fifty sweeps."""

from __future__ import annotations

import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned

from ..machine.simd import kernel

ZERO, NINE, POINT, MINUS, BLANK, TAB, NEWLINE = b"09.- \t\n"


@kernel
def _parse(text: np.ndarray, indices: np.ndarray, values: np.ndarray) -> int:
    """The number of entries, or -1 at anything else. ``text`` ends with a newline, which stops every scan."""
    order, at, entry, field = indices.shape[1], 0, 0, 0
    while at < len(text):
        byte = text[unsigned(at)]
        if byte == NEWLINE or byte == BLANK or byte == TAB:  # noqa: SIM109
            at += 1
            if byte == NEWLINE and field:
                if field != order + 1:
                    return -1
                entry, field = entry + 1, 0
            continue
        negative = byte == MINUS
        at += negative
        number, digits, point, divisor = 0, 0, False, 1.0
        while True:
            byte = text[unsigned(at)]
            if ZERO <= byte <= NINE:
                number, digits = 10 * number + (signed(byte) - ZERO), digits + 1
                divisor *= 10.0 if point else 1.0
            elif byte == POINT and not point:
                point = True
            else:
                break
            at += 1
        # Up to 15 digits, both numbers are exact, and so their quotient is correctly rounded.
        if not 0 < digits <= 15 or byte == MINUS or field > order or (field < order and (point or negative)):
            return -1
        if field < order:
            indices[entry, field] = number
        else:
            values[entry] = -number / divisor if negative else number / divisor
        field += 1
    return entry


def parse(chunk: bytes, order: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Lines of whole indices and a short decimal value. None if the chunk holds anything else."""
    text = np.frombuffer(chunk if chunk.endswith(b"\n") else chunk + b"\n", np.uint8)
    lines = np.count_nonzero(text == NEWLINE)
    indices, values = np.empty((lines, order), np.int64), np.empty(lines)
    count = _parse(text, indices, values)
    return None if count < 0 else (indices[:count], values[:count])
