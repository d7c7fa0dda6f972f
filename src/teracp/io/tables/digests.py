"""A number for each cell of text. Numbers are looked up several times faster than text is, in far less memory."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ...machine.threads import spans

WORD = 8  # bytes
MOST_WORDS = 16  # of a cell that go into its digest, besides the last
STEP = 1 << 15  # cells at a time, so that temporaries stay in cache
SPREAD = np.uint64(0x9E3779B97F4A7C15)  # odd, with mixed bits: multiplying by it spreads numbers evenly
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(WORD + 1)], np.uint64)


def digests(text: pa.ChunkedArray) -> tuple[np.ndarray, bool]:
    """Equal for equal cells, and whether they are sure to differ for all the others. No cell may be null."""
    found, longest = [np.empty(0, np.uint64)], 0
    for chunk in text.chunks:
        for part in spans(len(chunk), STEP):
            words, starts, lengths = _words(chunk[part])
            found.append(_scrambled(_digests(words, starts, lengths)))
            longest = max(longest, lengths.max())
    return np.concatenate(found), longest < WORD


def _words(text: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The word that starts at each byte of the cells, and each cell's first byte and length."""
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    size = edges[-1] - edges[0]
    padded = np.zeros(size + WORD, np.uint8)
    padded[:size] = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
    return np.ndarray(size + 1, "<u8", padded, strides=(1,)), edges[:-1] - edges[0], np.diff(edges)


def _digests(words: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A cell shorter than a word gives its own bytes and its length. A longer one gives a hash with the top bit set."""
    found = words[starts] & _MASKS[np.minimum(lengths, WORD)] | lengths.astype(np.uint64) << np.uint64(8 * WORD - 8)
    long = np.flatnonzero(lengths >= WORD)
    starts, lasts = starts[long], starts[long] + lengths[long] - WORD
    mixed = _mixed(lengths[long].astype(np.uint64) * SPREAD, words[lasts])
    for skipped in range(0, min(lengths.max(), MOST_WORDS * WORD) - 1, WORD):
        is_within = starts + skipped < lasts
        if is_within.any():
            mixed = np.where(is_within, _mixed(mixed, words[np.minimum(starts + skipped, lasts)]), mixed)
    found[long] = mixed | np.uint64(1 << 63)
    return found


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """One to one. The bytes of similar cells crowd together in pandas' hash tables, which halves their speed."""
    product = numbers * SPREAD
    return product ^ product >> np.uint64(32)


def _mixed(state: np.ndarray, word: np.ndarray) -> np.ndarray:
    return _scrambled(state ^ word) * SPREAD
