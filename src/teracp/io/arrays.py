"""Dense arrays in flat files: .npy and raw binary. They are mapped, and written block by block."""

from __future__ import annotations

import math
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.source import Source
from .atomic import replacing

CHUNK_ENTRIES = 1 << 20


def read_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None


def read_raw(path: Path, shape: Sequence[int] | None = None, dtype: Any = None, order: str = "C") -> np.ndarray:
    if shape is None or dtype is None:
        raise ValueError(f"raw binary does not say what it holds: give the shape and dtype of {path}")
    shape = checks.tensor_shape(shape)
    if (size := path.stat().st_size) != (needed := math.prod(shape) * np.dtype(dtype).itemsize):
        raise ValueError(f"{path} has {size:,} bytes, but shape {shape} of {np.dtype(dtype)} takes {needed:,}")
    return np.memmap(path, dtype, "r", shape=shape, order=order)  # type: ignore[call-overload]


def even_chunks(shape: Sequence[int]) -> tuple[int, ...]:
    """For the stores that we write in chunks."""
    chunks = list(shape)
    while math.prod(chunks) > CHUNK_ENTRIES:
        chunks[np.argmax(chunks)] = -(-max(chunks) // 2)
    return tuple(chunks)


def write_npy(data: Any, path: Path) -> None:
    source = Source(data)
    fortran = source.modes == tuple(reversed(range(len(source.shape))))
    with replacing(path) as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": source.dtype.str, "fortran_order": fortran, "shape": source.shape}
        )
        for block in source.slabs(fortran):
            file.write(block.tobytes("F" if fortran else "C"))
