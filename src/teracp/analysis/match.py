"""How alike two models are."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..core import checks
from ..core.algebra import column_norms, hadamard
from ..core.alignment import mode_order, row_map
from ..core.given import given_model


class Match(NamedTuple):
    score: float  #: the mean of ``scores``: 1 for the same components, near 0 for unrelated ones
    pairs: np.ndarray  #: (component of a, component of b), for as many as the smaller model has
    scores: np.ndarray  #: of each pair: the product over the modes of the columns' absolute cosines


def match(a: Any, b: Any, skip: Any = ()) -> Match:
    """Pair the components of two models, or ``(weights, factors)``, blind to order, sign and scale.

    Labelled modes are compared on the labels that both models have. ``skip`` is a mode of ``a``, or several, to
    leave out: the samples, where the models were fitted to different ones.
    """
    return paired(list(congruences(a, b, skip).values()))


def congruences(a: Any, b: Any, skip: Any = ()) -> dict[int, np.ndarray]:
    """By the first model's mode: the cosine between each of its columns and each of the second's."""
    first, second = given_model(a, "the first model"), given_model(b, "the second model")
    order = len(first.factors)
    skipped = set(checks.mode_numbers(() if skip is None else skip, order, first.axes.names))
    if len(skipped) == order:
        raise ValueError("skip names every mode, so there is nothing to compare")
    by_mode = {}
    for mode, place in enumerate(mode_order(first.axes, second.axes, "the second model")):
        if mode in skipped:
            continue
        ours, theirs = first.factors[mode], second.factors[place]
        if ours is None or theirs is None:
            raise ValueError(f"both models need a factor for {first.axes.name(mode)}")
        rows = row_map(first.axes, mode, second.axes, place)
        if rows is not None:
            ours, theirs = ours[rows[rows >= 0]], theirs[rows >= 0]
        if not len(ours):
            raise ValueError(
                f"the models cannot be compared: {first.axes.name(mode)} has other labels or another length. "
                "Leave it out with `skip`"
            )
        by_mode[mode] = _unit(ours).T @ _unit(theirs)
    return by_mode


def paired(by_mode: list[np.ndarray]) -> Match:
    from scipy.optimize import linear_sum_assignment

    cosines = np.abs(hadamard(by_mode)).clip(max=1)
    pairs = linear_sum_assignment(cosines, maximize=True)
    return Match(float(cosines[pairs].mean()), np.transpose(pairs), cosines[pairs])


def _unit(factor: np.ndarray) -> np.ndarray:
    norms = column_norms(factor)
    return factor / np.where(norms > 0, norms, 1)
