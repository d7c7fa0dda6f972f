"""Reading arrays that map a file. Their pages count as resident until they are given back."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..machine.arrays import as_floats
from ..machine.threads import spans

MAPPED_SPAN = 1 << 22  # bytes of a mapped file that one read may have resident
FAULT_AROUND = 1 << 21  # the kernel may map this much beside a page that is touched


def owners(array: Any) -> Iterator[Any]:
    """An array, what it is a view of, and so on."""
    while array is not None:
        yield array
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def mapping_of(array: Any) -> mmap.mmap | None:
    """The map behind an array, if its pages can be given back: private ones may hold the user's changes."""
    if not isinstance(array, np.ndarray):
        return None
    *views, last = owners(array)
    shared = any(isinstance(view, np.memmap) and view.mode in ("r", "r+", "w+") for view in views)
    return last if isinstance(last, mmap.mmap) and (shared or memoryview(last).readonly) else None


def is_mapped(array: Any) -> bool:
    return mapping_of(array) is not None


def copy_into(target: np.ndarray, view: np.ndarray) -> np.ndarray:
    """``target[...] = view``, leaving none of a mapped file's pages resident. Several threads may do so at once."""
    mapping = mapping_of(view)
    if mapping is None or not view.size:
        target[...] = view
    else:
        _copy_and_release(target, view, mapping)
    return target


def detached(view: np.ndarray) -> np.ndarray:
    """``view`` itself, or a copy if it maps a file."""
    return copy_into(np.empty(view.shape, view.dtype), view) if is_mapped(view) else view


def _copy_and_release(target: np.ndarray, view: np.ndarray, mapping: mmap.mmap) -> None:
    low, high = np.lib.array_utils.byte_bounds(view)
    if high - low > MAPPED_SPAN:
        axis = next(axis for axis, length in enumerate(view.shape) if length > 1)
        for part in spans(view.shape[axis], min(MAPPED_SPAN // abs(view.strides[axis] or 1), view.shape[axis] // 2)):
            where = (*[slice(None)] * axis, part)
            _copy_and_release(target[where], view[where], mapping)
        return
    target[...] = as_floats(view, target.dtype)
    _release(low, high, mapping)


def release(view: np.ndarray) -> None:
    """Give back the pages of an array that has been read where it is mapped."""
    if view.size and (mapping := mapping_of(view)) is not None:
        _release(*np.lib.array_utils.byte_bounds(view), mapping)


def _release(low: int, high: int, mapping: mmap.mmap) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        first = max((low - origin - FAULT_AROUND) // mmap.PAGESIZE * mmap.PAGESIZE, 0)
        mapping.madvise(mmap.MADV_DONTNEED, first, high - origin + FAULT_AROUND - first)
