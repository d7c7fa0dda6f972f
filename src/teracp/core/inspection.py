"""One reading of arrays that claim to be a canonical tensor: its check, its norm and its checksum."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ..machine.checksum import checksum
from ..machine.threads import Threads, cores, spans
from . import checks
from .algebra import inner, peak, safe_scale
from .entries import in_order
from .sorting import STEP, index_dtype

Result = TypeVar("Result")
Fetch = Callable[[np.ndarray], np.ndarray]  #: brings a stretch of an array into memory

PIECE_INDICES = 12 * STEP  # read at once by a thread. At a quarter of this, a cold disk gave a third of its speed


class Findings(NamedTuple):
    norm: float
    checksum: int


def inspect(coords: np.ndarray, values: np.ndarray, shape: Sequence[int], fetch: Fetch) -> Findings:
    """Raise ValueError unless the entries are within ``shape``, sorted, distinct and finite."""
    if coords.dtype != index_dtype(max(shape)) or values.dtype != checks.working_dtype(values.dtype):
        raise ValueError(f"the types {coords.dtype} and {values.dtype} are not those of a canonical tensor")
    if coords.shape != (values.size, len(shape)) or values.ndim != 1:
        raise ValueError(f"coords of shape {coords.shape} do not go with values of shape {values.shape}")

    def look(cells: np.ndarray, numbers: np.ndarray) -> tuple[tuple[float, float], int]:
        checks.coordinates(cells, shape)
        if not in_order(cells) or not np.isfinite(numbers).all():
            raise ValueError("the entries are not sorted, distinct and finite")
        return _squares(numbers), checksum([cells, numbers])

    found = _by_piece(look, coords, values, fetch)
    return Findings(_norm([squares for squares, _ in found], values.dtype), _joined(digest for _, digest in found))


def checksum_of(coords: np.ndarray, values: np.ndarray, fetch: Fetch = np.asarray) -> int:
    """The checksum that ``inspect`` finds."""
    return _joined(_by_piece(lambda *arrays: checksum(arrays), coords, values, fetch))


def norm_of(coords: np.ndarray, values: np.ndarray) -> float:
    """The norm that ``inspect`` finds, of arrays in memory."""
    return _norm([_squares(values[part]) for part in _pieces(coords)], values.dtype)


def _pieces(coords: np.ndarray) -> list[slice]:
    return spans(len(coords), PIECE_INDICES // coords.shape[1])


def _by_piece(
    work: Callable[[np.ndarray, np.ndarray], Result], coords: np.ndarray, values: np.ndarray, fetch: Fetch
) -> list[Result]:
    """Each piece of the coordinates comes with the first cell of the next."""

    def read(part: slice) -> Result:
        return work(fetch(coords[part.start : part.stop + 1]), fetch(values[part]))

    with Threads(cores()) as threads:
        return threads.map(read, _pieces(coords))


def _joined(digests: Iterable[int]) -> int:
    return checksum([np.fromiter(digests, np.uint64)])


def _squares(values: np.ndarray) -> tuple[float, float]:
    """The largest magnitude, and the sum of squares in units of its safe scale."""
    largest = peak(values)
    scale = safe_scale(largest, values.dtype)
    scaled = values if scale == 1 else values / scale
    return largest, float(inner(scaled, scaled))


def _norm(parts: list[tuple[float, float]], dtype: np.dtype) -> float:
    scale = safe_scale(max((largest for largest, _ in parts), default=0.0), dtype)
    return scale * math.sqrt(sum(total * (safe_scale(top, dtype) / scale) ** 2 for top, total in parts if top))
