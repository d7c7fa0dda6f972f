"""What a model leaves unexplained in each slice of some data, and the sizes against which to judge that."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.algebra import gram, hadamard, reconstruct
from ..core.model import Model
from ..core.source import Box, Source
from ..core.tensor import SparseTensor
from .projection import residuals

BLOCK = 1 << 18  # cells that are compared at once


class Misfit(NamedTuple):
    """By slice, over its known cells."""

    deviance: np.ndarray  #: under the model's loss: for least squares, the squared residuals' sum
    known: np.ndarray  #: cells
    events: np.ndarray  #: cells that are not zero
    total: np.ndarray  #: of the cells' magnitudes
    counts: bool  #: whether the data tallies things, so that a slice's noise grows with its total


def blocks(model: Model, data: Any) -> Iterator[tuple[Box, np.ndarray, np.ndarray]]:
    """Dense data and the expected values, block by block."""
    source = Source(data)
    factors = [model.factors[0] * model.weights.astype(np.float64), *model.factors[1:]]
    for box in source.boxes(source.block(BLOCK)):
        yield box, source.read(box), model.expected(reconstruct([f[rows] for f, rows in zip(factors, box)]))


def misfit(model: Model, data: Any, mode: int) -> Misfit:
    """``model`` is on the data's rows."""
    length = len(model.factors[mode])
    deviance = np.square(residuals(model, data, mode))
    if isinstance(data, SparseTensor):
        column = data.coords[:, mode]
        events: np.ndarray = np.bincount(column, data.values != 0, length)
        total: np.ndarray = np.bincount(column, abs(data.values), length)
        if data.absent == "missing":
            return Misfit(deviance, np.bincount(column, minlength=length), events, total, False)
        return Misfit(deviance, np.full(length, math.prod(map(float, data.shape)) / length), events, total, True)
    source, whole = Source(data), True
    known, events, total = np.zeros((3, length))
    others = tuple(m for m in range(len(source.shape)) if m != mode)
    for box in source.boxes(source.block(BLOCK)):
        block = source.read(box)
        known[box[mode]] += (~np.isnan(block)).sum(axis=others)
        block = np.nan_to_num(block)
        events[box[mode]] += np.count_nonzero(block, axis=others)
        total[box[mode]] += abs(block).sum(axis=others, dtype=np.float64)
        whole = whole and block.min() >= 0 and not (block % 1).any()
    return Misfit(deviance, known, events, total, whole and events.sum() < known.sum())


def mean_squares(model: Model, mode: int) -> np.ndarray:
    """Of the model's values in each slice."""
    rows = model.factors[mode] * model.weights.astype(np.float64)
    grams = [gram(factor) / len(factor) for factor in model.factors]
    return ((rows @ hadamard(grams, skip=mode)) * rows).sum(axis=1).clip(min=0)
