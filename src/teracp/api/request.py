"""Turns ``cp``'s arguments into checked ones. Nothing behind this door checks them again."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..objectives.update import Constraints


def constraints(nonneg: Any, ridge: Any, fixed: Any, axes: Axes) -> Constraints:
    order = len(axes.shape)

    def modes(chosen: Any) -> frozenset[int]:
        if chosen is None or isinstance(chosen, bool | np.bool_):
            return frozenset(range(order) if chosen else ())
        return frozenset(checks.mode_numbers(chosen, order, axes.names))

    if len(modes(fixed)) == order:
        raise ValueError("fixed names every mode, so there is nothing to fit")
    return Constraints(modes(nonneg) - modes(fixed), checks.amount(ridge, "ridge"), modes(fixed))
