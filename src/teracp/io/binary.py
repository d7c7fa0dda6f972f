"""Our sparse binary format, .tcs, which maps into memory.

Eight bytes of magic, the header's length as a little-endian uint64, a JSON header, the sorted
coordinates as an (entries, order) matrix, and the values. Each array starts on a multiple of 64.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..core.tensor import SparseTensor, sparse_of
from ..machine.threads import shares
from . import labels
from .atomic import replacing

MAGIC, VERSION = b"TERACPS\n", 1


def _padded(size: int) -> int:
    return -(-size // 64) * 64


def write(data: Any, path: Path) -> None:
    tensor = sparse_of(data)
    arrays = [array.astype(array.dtype.newbyteorder("<"), copy=False) for array in (tensor.coords, tensor.values)]
    fields = {"version": VERSION, "entries": tensor.nnz, "types": [array.dtype.str for array in arrays]}
    header = json.dumps(fields | {"absent": tensor.absent, "axes": labels.encode(tensor.axes)}).encode()
    with replacing(path) as file:
        file.write(MAGIC + len(header).to_bytes(8, "little") + header)
        for array in arrays:
            file.write(bytes(-file.tell() % 64))
            file.write(array.reshape(-1).data)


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
