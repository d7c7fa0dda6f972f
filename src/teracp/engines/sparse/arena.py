"""The one matrix that holds the factors and the tables that a sparse kernel gathers from."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from ...core.algebra import Factors
from ...machine.memory import aligned_zeros
from ...machine.threads import SERIAL, Threads, spans
from .cells import RowFormat

COPY_BYTES = 1 << 22  # that a thread copies at a time: whole huge pages, which it is the first to touch


class Arena:
    """Named regions of padded, aligned rows. The factor of mode n is the region ``(n,)``."""

    def __init__(self, factors: Factors, row: RowFormat, others: Mapping[Hashable, int], threads: Threads) -> None:
        sizes: dict[Hashable, int] = {(mode,): len(factor) for mode, factor in enumerate(factors)}
        sizes.update(others)
        ends = np.cumsum(list(sizes.values())).tolist()
        self.rows = aligned_zeros(ends[-1], row.stride, row.dtype)
        self.base = {name: end - size for (name, size), end in zip(sizes.items(), ends)}
        self.region = {name: self.rows[end - size : end] for (name, size), end in zip(sizes.items(), ends)}
        self.rank = factors[0].shape[1]
        self.factors = [self.region[mode,][:, : self.rank] for mode in range(len(factors))]
        pieces = [
            (view[rows], factor[rows])
            for view, factor in zip(self.factors, factors)
            for rows in spans(len(factor), COPY_BYTES // row.size)
        ]
        large = sum(map(len, factors)) * row.size > COPY_BYTES
        (threads if large else SERIAL).map(lambda piece: np.copyto(*piece), pieces)
