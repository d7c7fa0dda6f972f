"""Fits ranks without one split's cells, and scores them on those."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.axes import Axes
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use
from ..machine import memory
from . import link_ranking
from .fold_fits import fit_checked, fit_cold
from .fold_means import recentred
from .folds import FOLDS, DenseFold, ListedFold
from .yardstick import Yardstick, is_least_squares

#: In units of what one component gains by chance, which is its share of the unknowns.
LEAST_GAIN, HARMLESS_LAG = 0.5, 2.0
MOST_CHANCE = 0.02  # of the deviance, however few the cells
MOST_WRITTEN, WRITTEN_BYTES = 1 << 24, 80  # cells of a sparse tensor that may be made dense, and the room for each


class Trial:
    """``wholes`` are the fits to all the cells, by rising rank."""

    def __init__(
        self,
        data: Any,
        axes: Axes,
        wholes: Mapping[int, Model],
        cp: Callable[..., Model],
        seed: int,
        options: dict[str, Any],
    ) -> None:
        top = wholes[max(wholes)]
        self._yardstick = Yardstick(top, data, options.get("cell_weights"))
        self._data, self._axes, self._wholes, self._cp, self._seed = data, axes, wholes, cp, seed
        self._options: dict[str, Any] = options | {"loss": self._yardstick.loss}
        if is_least_squares(top):  # a prior that only the higher ranks had would be taken for their own gain
            self._options["prior"] = bool(top.info.prior)
        self._chance = min(sum(top.axes.kept) / self._yardstick.cell_count, MOST_CHANCE)
        self.least_gain = LEAST_GAIN * self._chance
        #: By rank, after the first split, for very sparse counts.
        self.link_places: dict[int, np.ndarray] = {}
        if self.hides_as_zeros and not self._yardstick.loss.zero_power:  # the fits have visited each zero too
            self.write_out()

    @property
    def hides_as_zeros(self) -> bool:
        """Whether held cells become zeros, which adds noise in proportion to the data."""
        return isinstance(self._data, SparseTensor) and self._data.absent == "zero"

    def can_write_out(self) -> bool:
        if self._options.get("method") is not None:  # it may be for sparse or for complete data only
            return False
        cells = self._yardstick.cell_count
        return cells <= MOST_WRITTEN and WRITTEN_BYTES * cells <= memory.budget(self._options.get("memory"))

    def write_out(self) -> None:
        """From now on, treat a sparse tensor as a dense one on the model's rows, so that cells can be truly hidden."""
        cells, axes = rows_in_use(self._data)
        self._data, self._axes = np.zeros(axes.kept, self._data.dtype), dataclasses.replace(axes, shape=axes.kept)
        self._data[*cells.coords.T] = cells.values

    def _fold(self, split: int) -> DenseFold | ListedFold:
        if isinstance(self._data, SparseTensor):
            return ListedFold(self._data, split % FOLDS, self._seed, self._yardstick)
        return DenseFold(self._data, self._axes, split % FOLDS, self._seed, self._yardstick)

    def score(self, split: int, ranks: list[int]) -> np.ndarray:
        """Deviances by group of held cells, with a row for each baseline and then each rank."""
        fold, seed = self._fold(split), self._seed + split
        training, options = fold.training(self._options)

        def fit(rank: int, **settings: Any) -> Model:
            return recentred(self._cp(training, rank, **settings), training)

        if isinstance(fold, ListedFold) and self.hides_as_zeros:
            models = [fold.restored(model) for model in fit_cold(fit, ranks, seed, options)]
            if not split and self._is_sparse_counts():
                self.link_places = link_ranking.link_places(dict(zip(ranks, models)), fold.coords, seed)
        else:
            probe = self._fold(split + 1).deviances
            models = fit_checked(fit, ranks, seed, options, self._wholes, probe, HARMLESS_LAG * self._chance)
        baselines = [recentred(model, training) for model in self._yardstick.baselines(models[0])]
        return fold.deviances([*baselines, *models])

    def _is_sparse_counts(self) -> bool:
        few = self._data.nnz < link_ranking.SPARSE * self._yardstick.cell_count
        return few and self._data.values.min(initial=0) >= 0
