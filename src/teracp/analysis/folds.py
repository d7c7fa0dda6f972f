"""Splits of a tensor into cells to fit and cells to predict, and the deviance of those predictions."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.algebra import evaluate, reconstruct
from ..core.axes import Axes
from ..core.labelled import labelled
from ..core.model import Model
from ..core.noise import noise_key
from ..core.source import Box, Source
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use
from ..machine import memory
from .yardstick import Yardstick

FOLDS = 8  # each cell is held out by one of them
GROUPS = 128  # random groups of a fold's cells. The spread of their sums gives a standard error
KEPT = 1 - 1 / FOLDS
COPIES = 4  # of dense data that must fit in memory, for a fold to be stored and not made block by block
BLOCK_ENTRIES = 1 << 18
SPLIT = 2**40  # the purpose of the random stream


class DenseFold:
    """A lazy source with the held cells missing. A cell's fold and group are a hash of its position."""

    def __init__(self, data: Any, axes: Axes, number: int, seed: int, yardstick: Yardstick) -> None:
        self._source, self._axes, self._number = Source(data), axes, number
        self._key, self._yardstick = noise_key(seed + SPLIT), yardstick
        self.shape, self.dtype = self._source.shape, self._source.dtype
        self.chunks, self.storage_order = self._source.chunks, self._source.modes

    def _lots(self, box: Box) -> np.ndarray:
        """For each cell, its fold plus ``FOLDS`` times its group. The hash is SplitMix64's."""
        places = np.zeros((), np.uint64)
        for part, length in zip(box, self.shape):
            places = places[..., None] * np.uint64(length) + np.arange(part.start, part.stop, dtype=np.uint64)
        places += self._key
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            places *= np.uint64(multiplier)
            places ^= places >> np.uint64(30)
        return places.astype(np.uint16) % (FOLDS * GROUPS)

    def __getitem__(self, box: Box) -> np.ndarray:
        return np.where(self._lots(box) % FOLDS == self._number, np.nan, self._source.read(box))

    def training(self, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The tensor without the held cells, and ``cp``'s options for it."""
        size, budget = self._source.size * self.dtype.itemsize, memory.budget(options.get("memory"))
        if COPIES * size >= budget:
            return labelled(self, self._axes), options
        return labelled(Source(self).whole(), self._axes), options | {"memory": budget - size}

    def deviances(self, models: Sequence[Model]) -> np.ndarray:
        """Sums by model and group of held cells. A cell counts only if every model knows its rows."""
        source, sums = self._source, np.zeros((len(models), GROUPS))
        weights = np.broadcast_to(1.0 if self._yardstick.weights is None else self._yardstick.weights, self.shape)
        known = [np.ones(length, bool) for length in self.shape]
        for model in models:
            for mode, rows in enumerate(known):
                rows[model.unknown_rows(mode)] = False
        for box in source.boxes(source.block(BLOCK_ENTRIES)):
            block, lots = source.read(box), self._lots(box)
            held = (lots % FOLDS == self._number) & ~np.isnan(block) & (weights[box] > 0)
            for mode, rows in enumerate(known):
                np.moveaxis(held, mode, 0)[~rows[box[mode]]] = False
            places = np.flatnonzero(held)
            values, shares, groups = block.take(places), weights[box].take(places), lots.take(places) // FOLDS
            coords = np.argwhere(held) + [part.start for part in box] if models[0].preprocessing else None
            for total, model in zip(sums, models):
                first, *others = (factor[part].astype(np.float64) for factor, part in zip(model.factors, box))
                entries = reconstruct([first * model.weights, *others]).take(places)
                total += np.bincount(groups, shares * self._yardstick.cells(model, values, entries, coords), GROUPS)
        return sums


class ListedFold:
    """Holds out listed cells.

    Where the unlisted ones are zeros, none can be left out at the cost of the nonzeros. So a held cell becomes one
    more zero, and the model is scaled up to make good the loss. The score is that of the held cells and of a fold's
    share of all the true zeros. The fit cannot tell these two kinds apart, so it gains nothing by fitting noise.
    """

    def __init__(self, data: SparseTensor, number: int, seed: int, yardstick: Yardstick) -> None:
        lots = np.random.default_rng([seed, SPLIT]).integers(FOLDS * GROUPS, size=data.nnz, dtype=np.uint16)
        self._cells, self._axes = rows_in_use(data)
        self._absent, self._yardstick = data.absent, yardstick
        self._held = lots % FOLDS == number
        self._groups = lots[self._held] // FOLDS
        self.coords = self._cells.coords[self._held]  #: of the held cells, as rows of a model

    def training(self, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """It has just the rows of the whole tensor's model. Labels on every mode keep a fit from dropping any."""
        cells, axes, kept = self._cells, self._axes, ~self._held
        tensor = SparseTensor(cells.coords[kept], cells.values[kept], axes.kept, absent=self._absent)
        labels = tuple(map(axes.row_labels, range(tensor.ndim)))
        tensor.axes = dataclasses.replace(axes, shape=axes.kept, labels=labels)
        weights = self._yardstick.weights
        return tensor, options if weights is None else options | {"cell_weights": weights[kept]}

    def restored(self, model: Model) -> Model:
        """A model of the training tensor, at the size of the whole."""
        return dataclasses.replace(model, weights=model.weights / KEPT)

    def deviances(self, models: Sequence[Model]) -> np.ndarray:
        """As for a dense fold."""
        weights = self._yardstick.weights
        shares = np.ones(len(self.coords)) if weights is None else weights[self._held]
        known = shares > 0
        for model in models:
            for mode, rows in enumerate(self.coords.T):
                known &= ~np.isin(rows, model.unknown_rows(mode))
        coords, values, groups = self.coords[known], self._cells.values[self._held][known], self._groups[known]
        sums = np.zeros((len(models), GROUPS))
        for total, model in zip(sums, models):
            entries = evaluate(model.factors, coords, model.weights.astype(np.float64))
            total += np.bincount(groups, shares[known] * self._yardstick.cells(model, values, entries, coords), GROUPS)
            if self._absent == "zero":
                total += self._yardstick.unlisted(model, self._cells.coords) / (FOLDS * GROUPS)
        return sums
