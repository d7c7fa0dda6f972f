"""The one matrix that holds every row a sparse kernel gathers."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from ...core.algebra import Factors
from ...machine.memory import aligned_zeros
from .cells import RowFormat


class Arena:
    """Named regions of padded, aligned rows. The factor of mode n is the region ``(n,)``."""

    def __init__(self, factors: Factors, row: RowFormat, others: Mapping[Hashable, int]) -> None:
        sizes: dict[Hashable, int] = {(mode,): len(factor) for mode, factor in enumerate(factors)}
        sizes.update(others)
        ends = np.cumsum(list(sizes.values())).tolist()
        self.rows = aligned_zeros(ends[-1], row.stride, row.dtype)
        self.base = {name: end - size for (name, size), end in zip(sizes.items(), ends)}
        self.region = {name: self.rows[end - size : end] for (name, size), end in zip(sizes.items(), ends)}
        self.rank = factors[0].shape[1]
        self.factors = [self.region[mode,][:, : self.rank] for mode in range(len(factors))]
        for view, factor in zip(self.factors, factors):
            view[...] = factor
