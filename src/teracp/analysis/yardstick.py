"""The one measure by which the models of every rank are scored on held-out cells."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.algebra import evaluate, gram, hadamard, inner
from ..core.model import Model
from ..core.source import Source
from ..core.tensor import SparseTensor


class Yardstick:
    def __init__(self, model: Model, data: Any) -> None:
        self._unit = model.info.norm or 1.0
        ones = [np.ones((length, 1)) for length in model.axes.kept]
        self.baselines = [Model.of(np.array([level]), ones) for level in (0.0, _mean(model, data))]

    def cells(self, values: np.ndarray, entries: np.ndarray) -> np.ndarray:
        return np.square((values - entries) / self._unit)

    def unlisted(self, model: Model, coords: np.ndarray) -> float:
        weights, factors = model.weights.astype(np.float64) / self._unit, model.factors
        listed = evaluate(factors, coords, weights)
        return max(weights @ hadamard([gram(factor) for factor in factors]) @ weights - inner(listed, listed), 0.0)


def _mean(model: Model, data: Any) -> float:
    cells = model.info.known or math.prod(map(float, model.axes.kept))
    if isinstance(data, SparseTensor):
        return float(data.values.sum(dtype=np.float64)) / cells
    source = Source(data)
    return sum(np.nansum(source.read(box), dtype=np.float64) for box in source.boxes(source.block(1 << 18))) / cells
