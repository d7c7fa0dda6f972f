"""How a component's scale is shared among the modes."""

from __future__ import annotations

import numpy as np

from ..core.algebra import Factors, balancing
from ..core.seams import Layout
from ..objectives.objective import Objective


def balanced(factors: Factors, objective: Objective, layout: Layout, dtype: np.dtype) -> Factors:
    """The same model with equal column norms across the scalable modes, rounded to ``dtype`` and held in float64."""
    multipliers: dict[int, np.ndarray] = {}
    if modes := objective.scalable:
        squares = [np.einsum("ir,ir->r", factors[mode], factors[mode], dtype=np.float64) for mode in modes]
        multipliers = dict(zip(modes, balancing(np.sqrt(layout.sum(np.stack(squares))))))
    scaled = (factor * multipliers[mode] if mode in multipliers else factor for mode, factor in enumerate(factors))
    return [factor.astype(dtype, copy=False).astype(np.float64, copy=False) for factor in scaled]
