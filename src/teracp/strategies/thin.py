"""A large dense array that is mostly gaps is fitted as the list of its known cells."""

from __future__ import annotations

import numpy as np

from ..core.axes import Axes
from ..core.sealed import seal
from ..core.seams import Coverage
from ..core.sorting import index_dtype
from ..engines.resources import Resources
from ..engines.sparse.cells import Cells
from ..machine.memory import NotEnoughMemory
from . import listed
from .outcome import Outcome
from .request import Request
from .sparse_data import Listed


def solve(array: np.ndarray, coverage: Coverage, request: Request, resources: Resources) -> Outcome | None:
    """None where there is no room for the list."""
    listing = array.size + 8 * coverage.known * (2 * array.ndim + 1)  # the pattern, and its places twice
    if listing > resources.room:
        return None
    with resources.monitor.phase("prepare"):
        data = _known_cells(array)
    resources = resources.less(data.cells.coords.nbytes + data.cells.values.nbytes)
    try:
        planned = listed.plan(data, request, resources)
    except NotEnoughMemory:
        return None
    return listed.solve(data, planned, request, resources)


def _known_cells(array: np.ndarray) -> Listed:
    known = array == array
    coords = np.argwhere(known).astype(index_dtype(max(array.shape)), order="C")
    return Listed(Cells(seal(coords), seal(array[known]), array.shape), Axes.of(array.shape), "missing", len(coords))
