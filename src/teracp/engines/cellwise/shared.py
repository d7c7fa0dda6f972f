"""A process's share of a sparse tensor, for engines in which every process has every factor row."""

from __future__ import annotations

import numpy as np

from ...core.sorting import index_dtype
from ..distributed.problem import whole_rows
from ..distributed.scatter import Share


def whole_numbers(share: Share) -> np.ndarray:
    """The share's coordinates in the numbers of the whole tensor's rows."""
    coords = np.empty(share.cells.coords.shape, index_dtype(max(share.axes.kept)))
    for mode, exchange in enumerate(share.exchanges):
        coords[:, mode] = whole_rows(share.layout, exchange)[share.cells.coords[:, mode]]
    return coords
