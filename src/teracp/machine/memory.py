"""The memory budget of a fit."""

from __future__ import annotations

import math
import re

import numpy as np

from . import cgroups

DEFAULT_SHARE = 0.6  # of the total and not of what is free, so that plans repeat


class NotEnoughMemory(MemoryError, ValueError):
    """The job cannot be done within the memory budget."""

    needed = math.inf  #: bytes


def total() -> int:
    """Bytes of memory in this machine, or in this container or batch job if that is less."""
    import psutil

    return min([psutil.virtual_memory().total, *cgroups.memory_limits()])


def budget(memory: str | float | None, sharers: int = 1) -> int:
    """Bytes for ``memory=``: a number, or text such as "2GB" or "512 MiB"."""
    if memory is None:
        return int(DEFAULT_SHARE * total() / sharers)
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(memory).lower())
    if not found:
        raise ValueError(f"memory must be a number of bytes or a size such as '2GB', not {memory!r}")
    number, prefix, binary = found.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def describe(size: float) -> str:
    """A size as people write it, rounded up so that it can be given back as ``memory=``."""
    power = min(int(np.log10(max(float(size), 1))) // 3, 4)
    return f"{np.ceil(10 * size / 1000**power) / 10:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def require(needed: float, available: int, purpose: str) -> None:
    """Refuse, before anything is allocated, what cannot fit."""
    if needed > available:
        refusal = NotEnoughMemory(
            f"{purpose} needs {describe(needed)} of memory, and the budget is {describe(available)}: "
            "raise `memory`, or lower the rank"
        )
        refusal.needed = needed
        raise refusal


def aligned_zeros(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """A matrix that starts on a cache line, so that a SIMD row never straddles one needlessly."""
    size = rows * columns * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(rows, columns)
