"""The one measure by which the models of every rank are scored on held-out cells: the deviance of their loss."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ..core.algebra import evaluate
from ..core.axes import Axes
from ..core.model import Model
from ..core.preprocessing import Preprocessing
from ..core.seams import Layout
from ..core.source import Source
from ..core.tensor import SparseTensor
from ..engines.cellwise.dense import DenseCells, block_shape
from ..engines.cellwise.listed import ListedCells
from ..engines.sparse.cells import rows_in_use
from ..machine.threads import SERIAL, spans
from ..objectives.criterion import best_constant
from ..objectives.zeros import zeros_total
from .as_fitted import as_fitted
from .deviance import PIECE, loss_of


def is_least_squares(model: Model) -> bool:
    return model.info.deviance is None


def error_of(model: Model) -> float:
    """The relative error. Under another loss or with weights, the root of the share of the deviance that is left."""
    info = model.info
    if info.deviance is None:
        return info.rel_error
    return math.sqrt(info.deviance / info.null_deviance) if info.null_deviance else 0.0


class Yardstick:
    """``model`` is a fit to ``data``. Its loss serves for all, with any setting that it estimated.

    So do its scales, as the units of each slice's errors.
    """

    def __init__(self, model: Model, data: Any, weights: np.ndarray | None) -> None:
        self.loss, self.weights = loss_of(model), weights
        self._preprocessing = model.preprocessing
        data = as_fitted(model, data).data
        self.cell_count = model.info.known or math.prod(map(float, model.axes.kept))
        if is_least_squares(model):  # in units of the norm, since the data's own squares may overflow
            self._unit = model.info.norm or 1.0
            constant = _total(data) / self.cell_count
            reference = 0.0
        else:
            self._unit = 1.0
            constant = reference = self._best_constant(data, model.axes)
        ones = [np.ones((length, 1)) for length in model.axes.kept]
        #: The model that errors are relative to, and the constant that a rank must beat.
        self._baselines = [Model.of(np.array([level]), ones) for level in (reference, constant)]

    def baselines(self, fitted: Model) -> list[Model]:
        """With the means and scales of a fold's own fit, which has seen no held cell."""
        return [dataclasses.replace(model, preprocessing=fitted.preprocessing) for model in self._baselines]

    def cells(self, model: Model, values: np.ndarray, entries: np.ndarray, coords: np.ndarray | None) -> np.ndarray:
        """The deviance of each, without its weight. Only a model with preprocessing needs their ``coords``.

        A cell costs nothing in a fiber whose mean the model does not know.
        """
        if not (self._preprocessing and model.preprocessing):
            return self._deviance(values, entries)
        assert coords is not None
        values = self._preprocessing.applied(values, coords)
        entries = self._preprocessing.applied(model.preprocessing.undo(entries, coords), coords)
        return self._deviance(values, np.where(np.isnan(entries), values, entries))

    def _deviance(self, values: np.ndarray, entries: np.ndarray) -> np.ndarray:
        return self.loss.deviance(values.astype(np.float64) / self._unit, entries / self._unit)

    def unlisted(self, model: Model, coords: np.ndarray) -> float:
        """The deviance of all the cells but those at ``coords``, as zeros."""
        weights, factors = model.weights.astype(np.float64), model.factors
        if self._preprocessing and model.preprocessing:  # which has no means, where there are zeros
            ratios = {mode: own / self._preprocessing.scales[mode] for mode, own in model.preprocessing.scales.items()}
            factors = Preprocessing(scales=ratios).unscaled(factors)
        total = zeros_total(self.loss, [factors[0] * (weights / self._unit), *factors[1:]], {})
        total *= self.loss.deviance_scale
        for part in spans(len(coords), PIECE):
            entries = evaluate(factors, coords[part], weights)
            total -= self._deviance(np.zeros_like(entries), entries).sum()
        return max(total, 0.0)

    def _best_constant(self, data: Any, axes: Axes) -> float:
        problem: DenseCells | ListedCells
        if isinstance(data, SparseTensor):
            coords, zeros = rows_in_use(data)[0].coords, data.absent == "zero"
            problem = ListedCells(coords, data.values, self.weights, axes.kept, zeros, SERIAL, Layout())
        else:
            source = Source(data)
            problem = DenseCells(source, self.weights, SERIAL, block_shape(source))
        return best_constant(problem.census(self.loss, axes), self.loss)


def _total(data: Any) -> float:
    if isinstance(data, SparseTensor):
        return float(data.values.sum(dtype=np.float64))
    source = Source(data)
    return float(sum(np.nansum(source.read(box), dtype=np.float64) for box in source.boxes(source.block(PIECE))))
