"""The cells that a model explains worst."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..core import checks
from ..core.algebra import evaluate
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..machine.threads import spans
from .deviance import unit_deviance
from .frames import largest, row_index
from .misfit import BLOCK, blocks
from .placing import Placed

MOST_SEARCHED = 1 << 24  # cells of a sparse tensor among which the unlisted ones are searched too


def odd_cells(slices: Placed, count: int) -> pd.DataFrame:
    """The score is the root of a cell's deviance, over the root of the mean deviance of a cell."""
    count, model, found = checks.whole(count, "the number of cells"), slices.model, slices.found
    coords, numbers = np.empty((0, len(model.shape)), np.int64), np.empty((0, 3))
    for locate, values, expected in _pieces(model, slices.data):
        deviance = np.nan_to_num(unit_deviance(model, values, expected), nan=-1, posinf=np.inf)
        worst = largest(deviance, count)
        worst = worst[deviance[worst] >= 0]
        coords = np.vstack([coords, locate(worst)])
        numbers = np.vstack([numbers, np.column_stack([values[worst], expected[worst], deviance[worst]])])
        kept = largest(numbers[:, 2], count)
        coords, numbers = coords[kept], numbers[kept]
    cells = (found.events if found.counts else found.known).sum()
    numbers[:, 2] = np.sqrt(numbers[:, 2] * cells / (found.deviance.sum() or 1))
    if slices.preprocessing:
        for column in numbers.T[:2]:
            slices.preprocessing.undo(column, coords)
    index = pd.MultiIndex.from_arrays([row_index(model, mode, rows) for mode, rows in enumerate(coords.T)])
    return pd.DataFrame(numbers, index, ["value", "expected", "score"])


def _pieces(model: Model, data: Any) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """A function from places in the piece to coordinates, the piece's values, and the model's."""
    if isinstance(data, SparseTensor) and data.absent == "zero" and math.prod(data.shape) <= MOST_SEARCHED:
        data = data.to_dense()
    if isinstance(data, SparseTensor):
        for part in spans(data.nnz, BLOCK):
            coords = data.coords[part]
            yield (
                coords.__getitem__,
                data.values[part],
                model.expected(evaluate(model.factors, coords, model.weights.astype(float))),
            )
        return
    for box, values, expected in blocks(model, data):
        corner = [part.start for part in box]
        yield (
            lambda places, shape=values.shape, corner=corner: np.transpose(np.unravel_index(places, shape)) + corner,
            values.ravel(),
            expected.ravel(),
        )
