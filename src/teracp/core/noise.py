"""Gaussian noise that depends on a key and each cell's position alone, so that every read of a cell gives the same."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..machine.arrays import namespace, scratch
from ..machine.threads import spans


def noise_key(seed: int) -> np.uint64:
    return np.uint64(np.random.default_rng([seed, 1]).integers(2**63, dtype=np.uint64))


def add_noise(block: np.ndarray, box: Sequence[slice], shape: Sequence[int], key: np.uint64, deviation: float) -> None:
    """``block`` has a row for each fiber of the box along its last mode.

    Each position is hashed (SplitMix64), and the two halves make a normal (Box-Muller).
    """
    xp = namespace(block)
    *leading, last = (xp.arange(*part.indices(n)).astype(np.uint64) for part, n in zip(box, shape))
    fibers = xp.zeros(1, np.uint64)
    for indices, following in zip(leading, shape[1:]):
        fibers = (fibers[:, None] + indices).ravel() * np.uint64(following)
    for rows in spans(len(block), scratch(block) // 16 // max(len(last), 1)):
        h = (fibers[rows, None] + last + key) * np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            h ^= h >> np.uint64(shift)
            h *= np.uint64(multiplier)
        h ^= h >> np.uint64(31)
        halves = (h >> np.uint64(32), h)
        radius, angle = ((half.astype(np.uint32).astype(np.float32) + 0.5) * 2.0**-32 for half in halves)
        block[rows] += deviation * np.sqrt(-2 * np.log(radius)) * np.cos(2 * math.pi * angle)
