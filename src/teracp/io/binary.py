"""Our sparse binary format, .tcs, which maps into memory.

Eight bytes of magic, the header's length as a little-endian uint64, a JSON header, the sorted
coordinates as an (entries, order) matrix, and the values. Each array starts on a multiple of 64.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from ..core.axes import Axes
from ..core.checks import MAX_LENGTH
from ..core.entries import Absent, Entries
from ..core.sorting import index_dtype
from ..core.tensor import SparseTensor, sparse_of
from ..machine.threads import shares, spans
from . import labels
from .atomic import replacing
from .spool import Spool, narrowed

MAGIC, VERSION = b"TERACPS\n", 1
WRITTEN_BYTES = 1 << 21  # at once


def _padded(size: int) -> int:
    return -(-size // 64) * 64


def _header(axes: dict[str, Any], absent: Absent, dtype: np.dtype, entries: int, length: int = 0) -> bytes:
    """All that comes before the coordinates, of encoded axes. Blanks make it at least ``length`` bytes long."""
    types = [np.dtype(kind).newbyteorder("<").str for kind in (index_dtype(max(axes["shape"])), dtype)]
    fields = {"version": VERSION, "entries": entries, "types": types, "absent": absent, "axes": axes}
    text = json.dumps(fields).encode().ljust(length - 16)
    return (MAGIC + len(text).to_bytes(8, "little") + text).ljust(_padded(16 + len(text)), b"\0")


def _stored(array: np.ndarray, dtype: type | np.dtype) -> memoryview:
    return np.ascontiguousarray(array, np.dtype(dtype).newbyteorder("<")).reshape(-1).data


def write(data: Any, path: Path) -> None:
    tensor = sparse_of(data)
    header = _header(labels.encode(tensor.axes), tensor.absent, tensor.dtype, tensor.nnz)
    with replacing(path, len(header) + tensor.coords.nbytes + tensor.values.nbytes) as file:
        file.write(header)
        parts = spans(tensor.nnz, WRITTEN_BYTES // (8 * tensor.ndim))
        for part in parts:
            file.write(_stored(tensor.run(part.start, part.stop)[0], tensor.coords.dtype))
        file.write(bytes(-tensor.coords.nbytes % 64))
        for part in parts:
            file.write(_stored(tensor.run(part.start, part.stop)[1], tensor.dtype))


def write_pieces(file: IO[bytes], pieces: Iterable[Entries], axes: Axes, absent: Absent, folder: Path) -> None:
    """Write canonical pieces that follow each other, of a number that is not known beforehand.

    The values wait in ``folder``. They are then moved from the last to the first, which takes no more room.
    """
    encoded = labels.encode(axes)
    start = len(_header(encoded, absent, np.dtype(np.float64), MAX_LENGTH))
    count, dtype = 0, np.dtype(np.float64)
    file.seek(start)
    with contextlib.closing(Spool(folder)) as waiting:
        for coords, values in pieces:
            file.write(_stored(coords, index_dtype(max(axes.shape))))
            for part in spans(len(values), WRITTEN_BYTES // values.itemsize):
                waiting.push(narrowed(values[part]))
            count, dtype = count + len(values), values.dtype
        end = _padded(file.tell()) + count * dtype.itemsize
        for (values,) in waiting.drain():
            end = file.seek(end - len(values) * dtype.itemsize)
            file.write(_stored(values, dtype))
    file.seek(0)
    file.write(_header(encoded, absent, dtype, count, start))


def read(path: Path, absent: Literal["zero", "missing"] | None = None) -> SparseTensor:
    return read_share(path, absent, 0, 1)


def read_share(path: Path, absent: Literal["zero", "missing"] | None, part: int, parts: int) -> SparseTensor:
    """One of ``parts`` runs of the entries, with the whole tensor's shape."""
    size = path.stat().st_size
    with open(path, "rb") as file:
        if file.read(8) != MAGIC:
            raise ValueError(f"{path} is not a .tcs file")
        text = file.read(min(int.from_bytes(file.read(8), "little"), size))
    try:
        header = json.loads(text)
        if header["version"] > VERSION:
            raise ValueError("it is from a newer teracp")
        axes, count = labels.decode(header["axes"]), header["entries"]
        index, value = map(np.dtype, header["types"])
        start = _padded(16 + len(text))
        middle = start + _padded(count * len(axes.shape) * index.itemsize)
        if size != middle + count * value.itemsize:
            raise ValueError(f"it should have {middle + count * value.itemsize:,} bytes, and has {size:,}")
        raw, mine = np.asarray(np.memmap(path, np.uint8, "r")), shares(count, parts)[part]
        coords = np.frombuffer(raw, index, count * len(axes.shape), start).reshape(count, len(axes.shape))
        values = np.frombuffer(raw, value, count, middle)
        return SparseTensor.from_sorted(coords[mine], values[mine], axes, absent or header["absent"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
