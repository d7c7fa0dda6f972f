"""Which data a source holds: a quick guess from a few probes, and proof from a checksum of every block."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...core.seams import Layout
from ...core.source import Source
from ...machine.arrays import host
from ..distributed.agreement import require_same

PROBES = 8
ROUNDING = 1e-4  # of the largest probed value: hosts that compute a source's blocks may round differently


class OtherData(ValueError):
    """Blocks differ from those that the journal's sums were taken from."""


def digest(arrays: Iterable[np.ndarray]) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.ascontiguousarray(host(array)).tobytes())
    return total.hexdigest()


def probes(source: Source) -> np.ndarray:
    """The entries of a few small boxes: at the first and last corners, and at random."""
    side = max(round(min(4096, source.size / 1000) ** (1 / len(source.shape))), 1)
    places = np.random.default_rng(0).random((PROBES, len(source.shape)))
    places[0], places[1] = 0, 1
    corners = (places * np.maximum(np.array(source.shape, float) - side, 0)).astype(np.int64).tolist()
    boxes = [tuple(slice(a, min(a + side, n)) for a, n in zip(corner, source.shape)) for corner in corners]
    return np.concatenate([source.read(box).ravel() for box in boxes])


def fingerprint(source: Source, probed: np.ndarray) -> dict[str, Any]:
    """Enough to refuse most other data before a pass is spent on it."""
    identity = {"shape": source.shape, "dtype": str(source.dtype), "contents": digest([probed])}
    return identity | {"time of last change": source.modified()}


def require_one_source(source: Source, probed: np.ndarray, layout: Layout) -> None:
    """The processes share out the blocks, so each must have the same tensor, numbered in the same way."""
    storage = {"shape": source.shape, "dtype": str(source.dtype), "order": source.modes, "chunks": source.chunks}
    require_same(layout, {f"the data's {name}": value for name, value in storage.items()})
    first = layout.agree(probed)
    tolerance = ROUNDING * np.abs(first[np.isfinite(first)]).max(initial=0)
    alike = layout.each(np.allclose(probed, first, rtol=0, atol=tolerance, equal_nan=True))
    if not all(alike):
        raise ValueError(f"every process must give the same dense tensor, but process {alike.index(False)} has another")


class Ledger:
    """A checksum for each stretch of ``stretch`` blocks, and which of them this run has yet to see again.

    Reads go through the stretches in order, so ``checksums`` covers the first ones.
    """

    def __init__(self, stretch: int, checksums: Sequence[int] = ()) -> None:
        self.stretch, self.checksums = stretch, list(checksums)
        self.unseen = set(range(len(self.checksums)))

    @property
    def blocks(self) -> int:
        """How many blocks have a checksum, with the last stretch counted as whole."""
        return self.stretch * len(self.checksums)

    def check(self, found: Mapping[int, int]) -> None:
        """Take the checksums of some stretches that have just been read."""
        for number, value in sorted(found.items()):
            if number == len(self.checksums):
                self.checksums.append(value)
            elif value == self.checksums[number]:
                self.unseen.discard(number)
            elif number in self.unseen:
                raise OtherData
            else:
                raise ValueError("the data changed during the fit: a block that was read twice gave different values")
