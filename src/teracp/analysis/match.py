"""How alike two models are."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..core.algebra import column_norms, hadamard
from ..core.alignment import factors_of
from ..core.axes import Axes, same_labels


class Match(NamedTuple):
    score: float  #: the mean of ``scores``: 1 for the same components, near 0 for unrelated ones
    pairs: np.ndarray  #: (component of a, component of b), for as many as the smaller model has
    scores: np.ndarray  #: of each pair: the product over the modes of the columns' absolute cosines


def match(a: Any, b: Any) -> Match:
    """Pair the components of two models, or ``(weights, factors)``, blind to order, sign and scale."""
    from scipy.optimize import linear_sum_assignment

    for mode, (ours, theirs) in enumerate(zip(getattr(a, "labels", ()), getattr(b, "labels", ()))):
        if ours is not None and theirs is not None and not same_labels(ours, theirs):
            raise ValueError(f"the models label the rows of mode {mode} differently, so they cannot be compared")
    axes = Axes.of(tuple(map(len, a.factor_matrices if hasattr(a, "factor_matrices") else a[1])))
    units = [[f / column_norms(f).clip(min=1e-300) for f in factors_of(model, axes, "a model")[1]] for model in (a, b)]
    cosines = np.abs(hadamard([ours.T @ theirs for ours, theirs in zip(*units)])).clip(max=1)
    pairs = linear_sum_assignment(cosines, maximize=True)
    return Match(float(cosines[pairs].mean()), np.transpose(pairs), cosines[pairs])
