"""Factor rows in an arena, and what a run makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..sparse.cells import RowFormat
from . import kernels


class ArenaRows(NamedTuple):
    arena: np.ndarray
    bases: Sequence[int]  #: by mode: its first row
    format: RowFormat

    def others(self, mode: int) -> tuple[int, ...]:
        return (*self.bases[:mode], *self.bases[mode + 1 :])

    def _settings(self) -> tuple[int, bool, int, int]:
        order = len(self.bases)
        return self.format.width, self.format.tiles > 1, order, self.format.ahead(order - 1)

    def scatter(self, coords: np.ndarray, values: np.ndarray, unit: float, mode: int, out: np.ndarray) -> None:
        """Add the MTTKRP of some nonzeros, with each value times ``unit``."""
        kernel = kernels.scatter_products(*self._settings(), mode == 0)
        kernel(coords, values, unit, mode, self.others(mode), self.arena, out)

    def entries(self, coords: np.ndarray) -> np.ndarray:
        """The model's."""
        out = np.empty(len(coords))
        kernels.model_entries(*self._settings())(coords, tuple(self.bases), self.arena, out)
        return out
