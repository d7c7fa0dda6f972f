"""Turns ``cp``'s arguments into checked ones. Nothing behind this door checks them again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import checks
from .algebra import Factors
from .axes import Axes
from .machine.arrays import plain
from .solvers.update import Constraints


def constraints(nonneg: Any, ridge: Any, fixed: Any, axes: Axes) -> Constraints:
    order = len(axes.shape)

    def modes(chosen: Any) -> frozenset[int]:
        if chosen is None or isinstance(chosen, bool | np.bool_):
            return frozenset(range(order) if chosen else ())
        return frozenset(checks.mode_numbers(chosen, order, axes.names))

    if len(modes(fixed)) == order:
        raise ValueError("fixed names every mode, so there is nothing to fit")
    return Constraints(modes(nonneg) - modes(fixed), checks.amount(ridge, "ridge"), modes(fixed))


def factors_of(model: Any, axes: Axes, name: str, rank: int | None = None) -> tuple[np.ndarray, Factors]:
    """The checked weights and factors of a model or a pair, on the rows that ``axes`` keeps."""
    if hasattr(model, "factor_matrices"):  # pyttb's ktensor
        model = model.weights, model.factor_matrices
    try:
        weights, factors = model
        if np.ndim(weights) > 1:
            raise ValueError
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a model or a pair (weights, factors)") from None
    if isinstance(factors, Sequence) and len(factors) == len(axes.shape):
        factors = list(factors)
        for mode, length in enumerate(axes.shape):
            if (ids := axes.ids(mode)) is not None and np.shape(factors[mode])[:1] == (length,):
                factors[mode] = plain(factors[mode])[ids]
    factors = checks.factor_list(factors, axes.kept, name, rank)
    rank = factors[0].shape[1]
    weights = np.ones(rank) if weights is None else checks.real_array(weights, f"the weights of {name}")
    if weights.shape != (rank,):
        raise ValueError(f"{name} has {weights.size} weights, not {rank}")
    return weights, factors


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
