"""A fast path for writing large .tns files: Python takes a microsecond to spell out an entry."""

from __future__ import annotations

import numpy as np
from numba import uint64 as unsigned

from ..machine.simd import kernel

ZERO, MINUS, BLANK, NEWLINE = b"0- \n"
FIELD_BYTES = 21  # a sign, the digits of any int64, and a blank
TEN = np.uint64(10)


@kernel
def _spell(numbers: np.ndarray, tails: np.ndarray, text: np.ndarray) -> int:
    at, taken = 0, 0
    for entry in range(len(numbers)):
        for field in range(numbers.shape[1]):
            number = numbers[entry, field]
            text[at] = MINUS
            at += number < 0
            rest, start = unsigned(abs(number)), at
            while rest or at == start:
                text[at] = unsigned(ZERO) + rest % TEN
                rest, at = rest // TEN, at + 1
            for place in range((at - start) // 2):  # the digits came from the last to the first
                text[start + place], text[at - 1 - place] = text[at - 1 - place], text[start + place]
            text[at] = BLANK
            at += 1
        if not len(tails):
            text[at - 1] = NEWLINE
        while text[at - 1] != NEWLINE:
            text[at] = tails[taken]
            at, taken = at + 1, taken + 1
    return at


def lines(numbers: np.ndarray, tails: bytes = b"") -> memoryview:
    """A line for each row of whole numbers. It ends with the next line of ``tails``, if there are any."""
    text = np.empty(FIELD_BYTES * numbers.size + len(tails), np.uint8)
    return text[: _spell(numbers.astype(np.int64, copy=False), np.frombuffer(tails, np.uint8), text)].data
