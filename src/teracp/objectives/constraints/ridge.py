"""A penalty on a factor's squared norm."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import Constraint


@dataclass(frozen=True)
class Ridge(Constraint):
    strength: float

    name = "ridge"
    degree = 2
    projects = False
    anywhere = True

    @property
    def curvature(self) -> float:
        return self.strength

    def penalty(self, factor: np.ndarray) -> Any:
        return self.strength * np.einsum("ir,ir->", factor, factor, dtype=np.float64)

    def weakened(self, share: float) -> Ridge:
        return Ridge(self.strength * share)
