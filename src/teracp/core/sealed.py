"""Arrays that cannot change once they are checked: kernels trust their indices, and plans keep copies of them."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .inspection import Findings, checksum_of
from .mapped import owners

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


def _file_of(array: np.ndarray) -> str | None:
    """The name of the file that an array maps for reading."""
    maps = [owner for owner in owners(array) if isinstance(owner, np.memmap)]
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
    sealed = any(isinstance(owner, _Seal) for owner in owners(array))
    return sealed and array.flags.c_contiguous and not _file_of(array)


class MappedFile:
    """Notices that another program has written into the file behind a tensor's arrays."""

    findings: Findings  #: of the arrays' check, which is made while the file is watched already

    def __init__(self, path: str, arrays: Sequence[np.ndarray]) -> None:
        self.path, self._arrays = Path(path), arrays
        self._descriptor = os.open(path, os.O_RDONLY)  # like the map, it stays with a file that is renamed or replaced
        weakref.finalize(self, os.close, self._descriptor)
        self._status = os.fstat(self._descriptor)

    def check(self) -> None:
        old, new = self._status, os.fstat(self._descriptor)
        deleted = old.st_nlink and not new.st_nlink  # which moves ctime, and is no reason to read it all again
        same = (new.st_size, new.st_mtime_ns) == (old.st_size, old.st_mtime_ns)
        if same and (deleted or new.st_ctime_ns == old.st_ctime_ns):
            return
        shorter = new.st_size < old.st_size  # past its end, a read is fatal
        if shorter or checksum_of(*self._arrays) != self.findings.checksum:
            raise ValueError(f"{self.path} has changed since this tensor was loaded from it: load it again")
        self._status = new
