"""How a CP tensor's entry gives a cell's expected value. A model stores its link by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Elementwise = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    expected: Elementwise  #: from the tensor's entries
    entries: Elementwise  #: from expected values


LINKS = {
    "identity": Link(lambda m: m, lambda mean: mean),
    "log": Link(np.exp, np.log),
    "logit": Link(lambda m: np.exp(-np.logaddexp(0, -m)), lambda p: np.log(p) - np.log1p(-p)),
    # The chance of at least one event, where the entry is their rate.
    "any event": Link(lambda m: -np.expm1(-m), lambda p: -np.log1p(-p)),
}
