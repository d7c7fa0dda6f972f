"""Arrays that cannot change once they are checked: kernels trust their indices, and plans keep copies of them."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .inspection import Findings, checksum_of
from .mapped import copy_into, owners

COPIED_BYTES = 1 << 24  # mapped arrays up to this size are copied, which takes a few milliseconds

_descriptors: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # by mmap


class _Seal:
    """An owner that lends its memory only for reading, so that NumPy will not make the array writable again."""

    def __init__(self, array: np.ndarray) -> None:
        self.base = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, True)}


def seal(array: np.ndarray) -> np.ndarray:
    """``array``, for good read-only and without a copy. The caller must drop every other reference to it."""
    array.flags.writeable = False
    return np.asarray(_Seal(array))


def _map_of(array: np.ndarray) -> np.memmap | None:
    """The whole map of a named file that an array is a view of, if it is for reading."""
    maps = [owner for owner in owners(array) if isinstance(owner, np.memmap)]
    return maps[-1] if maps and maps[-1].mode == "r" and maps[-1].filename else None


def secured(arrays: Sequence[np.ndarray]) -> tuple[list[np.ndarray], MappedFile | None]:
    """Others' arrays, copied unless they are sealed already, or are large and in a file, which is then watched."""
    files = {getattr(_map_of(array), "filename", None) for array in arrays}
    one_file = len(files) == 1 and None not in files
    large = sum(array.nbytes for array in arrays) > COPIED_BYTES
    if one_file and large and all(array.flags.c_contiguous for array in arrays):
        return list(map(seal, arrays)), MappedFile(arrays)
    return [array if _is_safe(array) else seal(np.array(array, order="C")) for array in arrays], None


def _is_safe(array: np.ndarray) -> bool:
    sealed = any(isinstance(owner, _Seal) for owner in owners(array))
    return sealed and array.flags.c_contiguous and _map_of(array) is None


def _opened(array: np.ndarray) -> tuple[np.memmap, int]:
    """An array's map, and a descriptor of its file. Like the map, that stays with a file that loses its name."""
    whole = _map_of(array)
    assert whole is not None and whole.filename
    if whole.base not in _descriptors:
        _descriptors[whole.base] = os.open(whole.filename, os.O_RDONLY)
        weakref.finalize(whole.base, os.close, _descriptors[whole.base])
    return whole, _descriptors[whole.base]


class MappedFile:
    """The file behind a tensor's arrays: it reads parts of them, and notices that another program has written to it."""

    findings: Findings  #: of the arrays' check, which is made while the file is watched already

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays = arrays
        (whole, self._descriptor), _ = map(_opened, arrays)
        self.path = Path(str(whole.filename))
        self._status = os.fstat(self._descriptor)

    def read(self, part: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """A copy of a stretch of one of the arrays. It comes from the file, four times as fast as through the map."""
        if not hasattr(os, "preadv"):  # Windows
            return copy_into(np.empty_like(part) if out is None else out, part)
        direct = out is not None and out.flags.c_contiguous and (out.dtype, out.shape) == (part.dtype, part.shape)
        copy = out if out is not None and direct else np.empty(part.shape, part.dtype)
        whole, descriptor = _opened(part)
        offset, left = whole.offset + part.ctypes.data - whole.ctypes.data, copy.reshape(-1).view(np.uint8)
        while len(left):
            count = os.preadv(descriptor, [left.data], offset)
            if not count:
                raise self._changed()
            offset, left = offset + count, left[count:]
        return copy if out is None or direct else copy_into(out, copy)

    def _changed(self) -> ValueError:
        return ValueError(f"{self.path} has changed since this tensor was loaded from it: load it again")

    def check(self) -> None:
        old, new = self._status, os.fstat(self._descriptor)
        deleted = old.st_nlink and not new.st_nlink  # which moves ctime, and is no reason to read it all again
        same = (new.st_size, new.st_mtime_ns) == (old.st_size, old.st_mtime_ns)
        if same and (deleted or new.st_ctime_ns == old.st_ctime_ns):
            return
        coords, values = self._arrays
        if new.st_size < old.st_size or checksum_of(coords, values, self.read) != self.findings.checksum:
            raise self._changed()
        self._status = new
