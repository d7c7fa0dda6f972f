"""Arrays that cannot change once they are checked: kernels trust their indices, and plans keep copies of them."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..machine.checksum import checksum

COPIED_BYTES = 1 << 24  # mapped arrays up to this size are copied, which takes a few milliseconds


class _Seal:
    """An owner that lends its memory only for reading, so that NumPy will not make the array writable again."""

    def __init__(self, array: np.ndarray) -> None:
        self.base = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, True)}


def seal(array: np.ndarray) -> np.ndarray:
    """``array``, for good read-only and without a copy. The caller must drop every other reference to it."""
    array.flags.writeable = False
    return np.asarray(_Seal(array))


def _owners(array: Any) -> Iterator[Any]:
    while array is not None:
        yield array
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def _file_of(array: np.ndarray) -> str | None:
    """The name of the file that an array maps for reading."""
    maps = [owner for owner in _owners(array) if isinstance(owner, np.memmap)]
    return maps[0].filename if maps and maps[0].mode == "r" else None


def secured(arrays: Sequence[np.ndarray]) -> tuple[list[np.ndarray], MappedFile | None]:
    """Others' arrays, copied unless they are sealed already, or are large and in a file, which is then watched."""
    files = set(map(_file_of, arrays))
    file = files.pop() if len(files) == 1 else None
    large = sum(array.nbytes for array in arrays) > COPIED_BYTES
    if file and large and all(array.flags.c_contiguous for array in arrays):
        return list(map(seal, arrays)), MappedFile(file, arrays)
    return [array if _is_safe(array) else seal(np.array(array, order="C")) for array in arrays], None


def _is_safe(array: np.ndarray) -> bool:
    sealed = any(isinstance(owner, _Seal) for owner in _owners(array))
    return sealed and array.flags.c_contiguous and not _file_of(array)


class MappedFile:
    """Notices that another program has written into the file behind some arrays."""

    def __init__(self, path: str, arrays: Sequence[np.ndarray]) -> None:
        self._path, self._arrays = path, arrays
        self._descriptor = os.open(path, os.O_RDONLY)  # like the map, it stays with a file that is renamed or replaced
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        self._checksum = checksum(arrays)

    def _current_stamp(self) -> tuple[int, int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def check(self) -> None:
        stamp = self._current_stamp()
        if stamp == self._stamp:
            return
        if stamp[0] < self._stamp[0] or checksum(self._arrays) != self._checksum:  # past its end, a read is fatal
            raise ValueError(f"{self._path} has changed since this tensor was loaded from it: load it again")
        self._stamp = stamp
