"""The means of a model that was fitted to a fold, found again from what its factors leave.

Holding cells out moves each fiber's mean by a little of the signal. A spare component would win that back, and so
look real. The means of the residuals have no such error, and they too come from the training cells alone.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ..core.algebra import Factors, evaluate, reconstruct
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.seams import Layout
from ..core.source import Box, Source
from ..core.tensor import SparseTensor
from ..engines.tallies import ListedTally, Tally
from ..strategies import standardise
from .as_fitted import tally_of


class _Residuals:
    def __init__(self, source: Source, factors: Factors) -> None:
        self._source, self._factors = source, factors
        self.shape, self.dtype = source.shape, np.dtype(np.float64)
        self.chunks, self.storage_order = source.chunks, source.modes

    def __getitem__(self, box: Box) -> np.ndarray:
        return self._source.read(box) - reconstruct([factor[rows] for factor, rows in zip(self._factors, box)])


def recentred(model: Model, training: Any) -> Model:
    """``training`` has the model's own modes and rows."""
    own = model.preprocessing
    if own is None or not own.means:
        return model
    data, factors = as_tensor(training)[0], own.unscaled(model.factors)
    weights = model.weights.astype(np.float64)
    tally: Tally
    if isinstance(data, SparseTensor):
        residuals = data.values - evaluate(factors, data.coords, weights)
        tally = ListedTally(data.coords, residuals, data.shape, False, Layout())
    else:
        tally = tally_of(Source(_Residuals(Source(data), [factors[0] * weights, *factors[1:]])))
    means = standardise.measure(tally, model.axes, list(own.means), []).means
    return dataclasses.replace(model, preprocessing=dataclasses.replace(own, means=means))
