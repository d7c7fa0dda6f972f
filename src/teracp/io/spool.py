"""Arrays set aside on disk."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

LENGTH_BYTES = 4
SLACK = 1 / 32  # of a file, that has been read before it is cut off: each cut may wait for the disk


class Spool:
    """A stack of records, each a few arrays. Its file shrinks as it is read, and has no name to be left behind."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (``close`` does)
        self.bytes = 0

    def push(self, *arrays: np.ndarray) -> None:
        """A record is the arrays, their shapes and types, and the length of that description."""
        for array in arrays:
            self._file.write(np.ascontiguousarray(array).reshape(-1).data)
        description = json.dumps([(array.shape, array.dtype.str) for array in arrays]).encode()
        self._file.write(description + len(description).to_bytes(LENGTH_BYTES))
        self.bytes = self._file.tell()

    def drain(self) -> Iterator[list[np.ndarray]]:
        """The records, the last one first."""
        size = self.bytes
        while self.bytes:
            length = int.from_bytes(self._take(LENGTH_BYTES))
            described = reversed(json.loads(self._take(length)))
            arrays = [self._take_array(shape, np.dtype(kind)) for shape, kind in described]
            if self.bytes < (1 - SLACK) * size:
                size = self._file.truncate(self.bytes)
            yield arrays[::-1]
        self.close()

    def _take(self, size: int) -> bytes:
        self.bytes = self._file.seek(self.bytes - size)
        return self._file.read(size)

    def _take_array(self, shape: list[int], dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    @property
    def closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk refuses the last bytes, which nobody will read
            self._file.close()


def narrowed(values: np.ndarray) -> np.ndarray:
    """The values as float32, if that loses nothing."""
    with np.errstate(over="ignore"):
        short = values.astype(np.float32, copy=False)
    return short if np.array_equal(short, values) else values
