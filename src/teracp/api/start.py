"""Turns ``init`` into a start on the data's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.axes import Axes
from ..core.given import factors_on


def start(init: Any, axes: Axes, rank: int, fixed: frozenset[int]) -> str | Factors | None:
    """The name of a start, or its factors, with the weights on a free mode.

    The rows that ``init`` lacks in a free mode are NaN, and are left for the strategy to start.
    """
    if init is None or isinstance(init, str):
        if init not in (None, "random", "hosvd"):
            raise ValueError(f"init must be 'random', 'hosvd', a model or (weights, factors), not {init!r}")
        if fixed:
            raise ValueError("fixed needs init, a model or (weights, factors), to take those factors from")
        return init
    weights, factors = factors_on(init, axes, "init", rank, fixed)
    shares = [1 - np.isnan(factor[:, 0]).mean() for factor in factors]  # of the rows that were given
    for mode, factor in enumerate(factors):
        if shares[mode] == 1 and not factor.any():
            raise ValueError(f"factor {mode} of init is all zeros, from which no fit can start")
    # A NaN row would lose the weights, so they go to the free mode that lacks the least.
    free = max((mode for mode in range(len(factors)) if mode not in fixed), key=shares.__getitem__)
    factors[free] = factors[free] * (weights.astype(np.float64) if weights.any() else 1)
    return factors
