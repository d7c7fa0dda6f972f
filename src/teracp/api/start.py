"""Turns ``init`` into a start on the data's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.alignment import factors_of
from ..core.axes import Axes


def start(init: Any, axes: Axes, rank: int, fixed: frozenset[int]) -> str | Factors | None:
    """The name of a start, or its factors, with the weights on a free mode."""
    if init is None or isinstance(init, str):
        if init not in (None, "random", "hosvd"):
            raise ValueError(f"init must be 'random', 'hosvd', a model or (weights, factors), not {init!r}")
        if fixed:
            raise ValueError("fixed needs init, a model or (weights, factors), to take those factors from")
        return init
    weights, factors = factors_of(init, axes, "init", rank)
    for mode, factor in enumerate(factors):
        if not factor.any():
            raise ValueError(f"factor {mode} of init is all zeros, from which no fit can start")
    free = min(set(range(len(factors))) - fixed)
    factors[free] = factors[free] * (weights.astype(np.float64) if weights.any() else 1)
    return factors
