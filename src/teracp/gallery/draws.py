"""The compiled part of ``communities``. Entry n depends on the seed and on n alone."""

from __future__ import annotations

import numpy as np
from numba import uint64 as unsigned

from ..machine.simd import kernel

GOLDEN, FIRST_MIXER, SECOND_MIXER = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
HALF, LOW_HALF, ONE = np.uint64(32), np.uint64(2**32 - 1), np.uint64(1)
SHUFFLING_ROUNDS = 3


@kernel
def _random(counter: np.uint64) -> np.uint64:
    """SplitMix64."""
    bits = counter * GOLDEN
    bits = (bits ^ (bits >> unsigned(30))) * FIRST_MIXER
    bits = (bits ^ (bits >> unsigned(27))) * SECOND_MIXER
    return bits ^ (bits >> unsigned(31))


@kernel
def _shuffled(row: np.uint64, length: np.uint64, bits: np.uint64, key: np.uint64) -> np.uint64:
    """A permutation of the numbers of ``bits`` bits, repeated until it lands below ``length``."""
    mask, shift = (ONE << bits) - ONE, (bits + ONE) >> ONE
    while True:
        for turn in range(SHUFFLING_ROUNDS):
            row = ((row + (key >> unsigned(8 * turn))) * FIRST_MIXER) & mask
            row ^= row >> shift
        if row < length:
            return row


@kernel
def fill_column(
    column: np.ndarray,
    first: int,
    keys: np.ndarray,
    length: int,
    bits: int,
    homes: np.ndarray,
    stray: float,
    edges: np.ndarray,
    kept: np.ndarray,
    aliases: np.ndarray,
) -> None:
    """One mode's indices of the entries from ``first`` on.

    ``keys`` seed the community, which all modes share; then straying, the bin, the place in it, and the shuffle.
    ``homes`` are the communities' first rows. The last three are the bins of offsets, and their alias table.
    """
    communities, bins, strays = unsigned(len(homes)), unsigned(len(kept)), unsigned(stray * 2.0**32)
    for place in range(len(column)):
        entry = unsigned(first + place)
        own, other = _random(keys[0] + entry), _random(keys[1] + entry)
        community = ((other if (other & LOW_HALF) < strays else own) >> HALF) * communities >> HALF
        chance = _random(keys[2] + entry)
        slot = (chance >> HALF) * bins >> HALF
        alias = aliases[slot]
        slot = slot if (chance & LOW_HALF) < kept[slot] else alias
        within = (_random(keys[3] + entry) >> unsigned(11)) * 2.0**-53
        row = homes[community] + edges[slot] + unsigned(within * (edges[slot + ONE] - edges[slot]))
        row = row - unsigned(length) if row >= unsigned(length) else row
        column[place] = _shuffled(row, unsigned(length), unsigned(bits), keys[4])
