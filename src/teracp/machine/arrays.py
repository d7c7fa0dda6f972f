"""Where and how an array lies in memory: on the host, in NumPy, or on a GPU's card, in CuPy.

NumPy's functions pass a CuPy array on to CuPy's, so only making and moving arrays needs these.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .extras import optional

CACHE_BYTES = 1 << 19  # a temporary of this size stays in a core's own cache
CARD_BYTES = 1 << 28  # one of this size takes a card far longer than the launch of its kernel
_HOST_MEMORY = (1, 3)  # DLPack's codes for plain and pinned memory


def cupy() -> Any:
    return optional("cupy", "cuda", "running on a GPU")


def on_card(array: Any) -> bool:
    return type(array) is not np.ndarray and isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_array(data: Any) -> bool:
    return isinstance(data, np.ndarray) or on_card(data)


def namespace(array: Any) -> Any:
    return cupy() if on_card(array) else np


def host(array: Any) -> Any:
    """Reading from a card waits for all the work that is queued on it."""
    return array.get() if on_card(array) else array


def beside(array: Any, other: Any) -> Any:
    """``array``, where ``other`` lives."""
    return cupy().asarray(array) if on_card(other) else host(array)


def scratch(array: Any) -> int:
    """The bytes that a temporary should have, when ``array`` is worked on piece by piece."""
    return CARD_BYTES if on_card(array) else CACHE_BYTES


def adopt(data: Any) -> Any:
    """A PyTorch, JAX or other DLPack array as NumPy's or CuPy's, without a copy. Anything else is returned as it is."""
    if is_array(data) or not hasattr(data, "__dlpack_device__"):
        return data
    data = data.detach() if hasattr(data, "detach") else data  # PyTorch will not export what it differentiates
    try:
        return (np if data.__dlpack_device__()[0] in _HOST_MEMORY else cupy()).from_dlpack(data)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"cannot take this {type(data).__name__} of {data.dtype}: {error}") from error


def plain(data: Any) -> np.ndarray:
    """An argument from a user, as an array on the host."""
    return np.asarray(host(adopt(data)))


def storage_order(array: np.ndarray) -> tuple[int, ...]:
    """The modes from the slowest in memory to the fastest."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return tuple(range(array.ndim))[:: 1 if array.flags.c_contiguous else -1]
    return tuple(sorted(range(array.ndim), key=lambda mode: -abs(array.strides[mode])))


def is_masked(array: Any) -> bool:
    """Whether some cell is. Other arrays are spared the import of ``numpy.ma``."""
    return hasattr(array, "mask") and np.ma.is_masked(array)


def as_floats(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A plain array of ``dtype``, with NaN in the masked cells."""
    if not is_masked(array):
        return namespace(array).asarray(array)
    filled = np.array(array, dtype, order="K")
    filled[np.ma.getmaskarray(array)] = np.nan
    return filled


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    """Where each mode stands in an order of the modes."""
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
