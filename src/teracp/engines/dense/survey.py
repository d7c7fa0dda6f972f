"""A first reading of a dense tensor in memory: its norm, its scale and its gaps. Nothing is copied."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ...core.algebra import safe_scale
from ...core.seams import Coverage, Survey
from ...machine.arrays import host, namespace
from ...machine.threads import SERIAL, shares, spans
from .engine import Stored
from .products import Products, piece, without_nan
from .residual import cheapest_cut


def is_moderate(norm2: float, dtype: np.dtype) -> bool:
    """Whether data of this squared norm can be fitted as it is."""
    return 0 < norm2 < math.inf and safe_scale(math.sqrt(norm2), dtype) == 1


def survey(stored: Stored, products: Products) -> Survey:
    """NaN cells are missing."""
    norm2 = products.square_sum(stored.data)
    found = tally(stored, products) if math.isnan(norm2) else Survey(norm2)
    if found.coverage and not found.coverage.known:
        raise ValueError("every cell is missing, so there is nothing to fit")
    if is_moderate(found.norm2, stored.data.dtype):
        return found
    scale = safe_scale(peak(stored.data), stored.data.dtype)
    total, norm2, flat = 0.0, 0.0, stored.data.reshape(-1)
    for part in spans(flat.size, piece(flat)):
        values = without_nan(flat[part] / scale)
        total += float(values.sum(dtype=np.float64))
        norm2 += products.square_sum(values)
    return Survey(norm2, scale, found.coverage and found.coverage._replace(mean=total / found.coverage.known))


def peak(data: np.ndarray) -> float:
    """The largest magnitude but for NaN. Infinity is refused."""
    flat = data.reshape(-1)
    largest = max(float(without_nan(np.abs(flat[part])).max()) for part in spans(flat.size, piece(flat)))
    if largest == math.inf:
        raise ValueError("the tensor holds infinity: make such cells NaN to leave them out of the fit")
    return largest


def tally(stored: Stored, products: Products) -> Survey:
    """The known cells of each slice, their mean, and their squared norm, which may have overflowed."""
    shape, xp = stored.data.shape, namespace(stored.data)
    cut, serial = cheapest_cut(shape), dataclasses.replace(products, threads=SERIAL)
    matrix = stored.data.reshape(math.prod(shape[:cut]), -1)
    by_row = xp.zeros(len(matrix))
    panels = spans(len(matrix), piece(matrix) // matrix.shape[1])
    parts = shares(len(panels), products.ways(4 * matrix.size))

    def share(part: slice) -> np.ndarray:
        by_column = xp.zeros((3, matrix.shape[1]))
        with np.errstate(all="ignore"):
            for rows in panels[part]:
                serial.tally(matrix[rows], by_row[rows], by_column)
        return host(by_column)

    with np.errstate(all="ignore"):
        counts, sums, squares = np.sum(products.threads.map(share, parts), axis=0)
        mean, norm2 = float(sums.sum() / max(counts.sum(), 1)), float(squares.sum())
    by_axis = _margins(host(by_row), shape[:cut]) + _margins(counts, shape[cut:])
    return Survey(norm2, 1.0, Coverage(stored.by_mode(by_axis), mean))


def _margins(counts: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    views = (counts.reshape(math.prod(shape[:axis]), length, -1) for axis, length in enumerate(shape))
    return [view.sum(axis=(0, 2)).astype(np.int64) for view in views]
