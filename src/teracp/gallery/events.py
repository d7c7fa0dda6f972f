"""Lazy sparse tensors of any size, with the skew and the communities of real logs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.entries import Entries
from ..core.sorting import STEP, index_dtype
from ..core.tensor import SparseTensor
from ..io.chunks import tensor_of_chunks
from ..machine.threads import Threads, cores, spans

STRAY = 0.05  # the share of indices that ignore their community
LEAST_SPAN = 24  # rows of a mode that a community draws from, where the mode has as many
MOST_COMMUNITIES = 1 << 20
FINE_BINS = 256  # an offset's bin is this many times narrower than the offset, or one wide
CHUNK_INDICES = 1 << 21


class Workload(NamedTuple):
    shape: tuple[int, ...]
    entries: int
    skew: float
    communities: int
    compact: bool = True


WORKLOADS = {
    "fibers3": Workload((12_000, 9_000, 29_000), 16_000_000, 1.2, 20),  # like nell-2
    "tags3": Workload((100_000, 1_000_000, 300_000), 6_000_000, 0.9, 500),  # like delicious
    "trips4": Workload((183, 24, 1_140, 1_717), 4_000_000, 0.9, 8),  # like uber
    "crime5": Workload((6_186, 24, 380, 395, 32), 5_000_000, 0.9, 8),  # like chicago-crime
    "clusters3": Workload((40_000, 60_000, 20_000), 1_000_000, 0.7, 256),  # for partitioning
    "order8": Workload((50_000,) * 8, 1_000_000, 0.0, 1),
    "order16": Workload((50_000,) * 16, 1_000_000, 0.0, 1),
    "order32": Workload((50_000,) * 32, 1_000_000, 0.0, 1),
    "billion3": Workload((2_000_000, 1_000_000, 1_000_000), 1_100_000_000, 0.9, 500, compact=False),  # tags3, grown
}


class Events:
    """Random events, as an iterable of chunks (coords, values) for ``teracp.save``. Every pass gives the same ones.

    An event belongs to a hidden community, and within it draws each index from a Zipf law. So there are heavy
    rows, long and short fibers, and structure for a partitioner to find. Row numbers are shuffled.

    Args:
        entries: the number of events, each of value 1. Those of one cell are summed, so there are fewer nonzeros.
        skew: Zipf's exponent. 0 is uniform.
        compact: whether rows without events are left out, which shortens the modes and takes a pass to find.
    """

    def __init__(
        self,
        shape: Sequence[int],
        entries: int,
        *,
        skew: float = 0.9,
        communities: int = 8,
        compact: bool = False,
        seed: int = 0,
    ) -> None:
        self._lengths = checks.tensor_shape(shape)
        self.entries = checks.whole(entries, "entries", 1, checks.MAX_LENGTH)
        self.skew = checks.amount(skew, "skew")
        self.communities = checks.whole(communities, "communities", 1, MOST_COMMUNITIES)
        self._compact = compact
        self._keys = np.random.PCG64(checks.whole(seed, "seed", 0)).random_raw((len(self._lengths), 5))
        self._keys[:, 0] = self._keys[0, 0]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(rows[-1]) + 1 for rows in self._renumbering) if self._compact else self._lengths

    def __iter__(self) -> Iterator[Entries]:
        for coords in self._drawn():
            for column, rows in zip(coords.T, self._renumbering if self._compact else ()):
                column[:] = rows[column]
            yield coords, np.ones(len(coords))

    def tensor(self, memory: str | float | None = None) -> SparseTensor:
        """The counts of the events. If they do not fit in ``memory``, they are mapped from a temporary file."""
        return tensor_of_chunks(self, Axes.of(self.shape), "zero", memory=memory, expected=self.entries)

    @functools.cached_property
    def _renumbering(self) -> list[np.ndarray]:
        """By mode, each row's place among those in use."""
        used = [np.zeros(length, bool) for length in self._lengths]
        for coords in self._drawn():
            for column, rows in zip(coords.T, used):
                rows[column] = True
        return [np.cumsum(rows, dtype=index_dtype(len(rows))) - 1 for rows in used]

    def _drawn(self) -> Iterator[np.ndarray]:
        laws = {length: self._law(length) for length in set(self._lengths)}
        step = CHUNK_INDICES // len(self._lengths)
        for first in range(0, self.entries, step):
            yield self._chunk(first, min(step, self.entries - first), laws)

    def _chunk(self, first: int, count: int, laws: dict[int, tuple]) -> np.ndarray:
        from .draws import fill_column

        coords = np.empty((count, len(self._lengths)), index_dtype(max(self._lengths)))

        def fill(part: slice) -> None:
            for mode, length in enumerate(self._lengths):
                fill_column(coords[part, mode], first + part.start, self._keys[mode], *laws[length])

        with Threads(cores()) as threads:
            threads.map(fill, spans(count, STEP))
        return coords

    def _law(self, length: int) -> tuple:
        """What ``fill_column`` needs to know of a mode. Neighbouring communities share half of their rows."""
        span = min(length, max(LEAST_SPAN, 2 * length // self.communities))
        homes = np.array([home * length // self.communities for home in range(self.communities)], np.uint64)
        edges = [0]
        while edges[-1] < span:
            edges.append(min(edges[-1] + max(edges[-1] // FINE_BINS, 1), span))
        weights = [(stop - start) * ((start + stop + 1) / 2) ** -self.skew for start, stop in itertools.pairwise(edges)]
        return length, (length - 1).bit_length(), homes, STRAY, np.array(edges, np.uint64), *_alias_table(weights)

    def __repr__(self) -> str:
        return f"Events(shape={self.shape}, entries={self.entries}, skew={self.skew}, communities={self.communities})"


def _alias_table(weights: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Walker's: a slot that is drawn uniformly is kept with some chance, in units of 2^-32, or else is its alias."""
    mean = math.fsum(weights) / len(weights)
    kept, aliases = [weight / mean for weight in weights], list(range(len(weights)))
    light = [slot for slot, chance in enumerate(kept) if chance < 1]
    heavy = [slot for slot, chance in enumerate(kept) if chance >= 1]
    while light and heavy:
        slot, giver = light.pop(), heavy.pop()
        aliases[slot] = giver
        kept[giver] -= 1 - kept[slot]
        (light if kept[giver] < 1 else heavy).append(giver)
    return (np.array(kept) * 2**32).astype(np.uint64), np.array(aliases, np.uint64)


def workload(name: str, *, entries: int | None = None, seed: int = 0) -> Events:
    """The events of one of the benchmarks' tensors, or another number of ``entries`` from the same law."""
    if name not in WORKLOADS:
        raise ValueError(f"no workload is named {name!r}: there are {', '.join(WORKLOADS)}")
    shape, usual, skew, communities, compact = WORKLOADS[name]
    entries = usual if entries is None else entries
    return Events(shape, entries, skew=skew, communities=communities, compact=compact, seed=seed)
