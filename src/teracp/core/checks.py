"""Checks of users' arguments, and the limits that they enforce."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..machine.arrays import plain

MAX_ORDER = 64
MAX_RANK = 10_000
MAX_LENGTH = 2**63 - 1
FOLDED_ROWS = 256  # enough to fill many SIMD registers


def whole(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    """An integer within bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        bound = f"at least {least}" if int(value) < least else f"at most {most:,}"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return int(value)


def amount(value: Any, name: str) -> float:
    """A finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")
    return float(value)


def tensor_shape(shape: Iterable[Any]) -> tuple[int, ...]:
    lengths = tuple(whole(n, f"the length of mode {mode}", 1, MAX_LENGTH) for mode, n in enumerate(shape))
    if not 2 <= len(lengths) <= MAX_ORDER:
        raise ValueError(f"a tensor must have from 2 to {MAX_ORDER} modes, and this has {len(lengths)}")
    return lengths


def working_dtype(dtype: Any) -> np.dtype:
    """The precision in which data of this type is fitted."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        raise TypeError("complex values are not supported: fit the real part or the magnitude")
    if dtype.kind not in "biuf":
        raise TypeError(f"values must be real numbers, not of type {dtype}")
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def real_array(values: Any, name: str) -> np.ndarray:
    """Finite real numbers, as floats. Not a copy if they already are."""
    array = plain(values)
    array = array.astype(working_dtype(array.dtype), copy=False)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array


def mode_number(mode: Any, order: int, names: Sequence[str] | None = None) -> int:
    """A mode, given by number or by name."""
    if not isinstance(mode, str):
        return whole(mode, "a mode", 0, order - 1)
    if mode not in (names or ()):
        raise ValueError(f"no mode is named {mode!r}" + (f": there are {', '.join(names)}" if names else ""))
    return list(names or ()).index(mode)


def mode_numbers(modes: Any, order: int, names: Sequence[str] | None = None) -> list[int]:
    """One mode or several."""
    several = isinstance(modes, Iterable) and not isinstance(modes, str)
    return [mode_number(mode, order, names) for mode in (modes if several else [modes])]


def coordinates(coords: Any, shape: Sequence[int] | None, first: int = 0) -> tuple[np.ndarray, list[int]]:
    """An (entries, order) array of indices within ``shape``, and the length that each mode needs.

    A message numbers the entries from ``first``.
    """
    array = plain(coords)
    if array.size == 0 and shape is not None:
        return np.empty((0, len(shape)), np.int32), [0] * len(shape)
    if array.ndim != 2 or (shape is not None and array.shape[1] != len(shape)):
        columns = "modes" if shape is None else len(shape)
        raise ValueError(f"coords must have shape (entries, {columns}), not {array.shape}")
    if array.dtype.kind == "f" and (np.abs(array) < 2**53).all() and (array == np.rint(array)).all():
        array = array.astype(np.int64)
    if array.dtype.kind not in "iu":
        raise TypeError(f"indices must be whole numbers, not {array.dtype}")
    if array.min() < 0:
        entry, mode = np.argwhere(array < 0)[0]
        raise ValueError(f"entry {first + entry} has the negative index {array[entry, mode]} in mode {mode}")
    needed = [largest + 1 for largest in column_maxima(array)]
    for mode, length in enumerate(shape or ()):
        if needed[mode] > length:
            raise ValueError(f"index {needed[mode] - 1} is out of range for mode {mode}, of length {length}")
    return array, needed


def column_maxima(array: np.ndarray) -> list[int]:
    """NumPy is slow along a strided column and across a short row, so many rows are taken as one."""
    whole = len(array) - len(array) % FOLDED_ROWS
    if whole and array.flags.c_contiguous:
        folded = array[:whole].reshape(-1, FOLDED_ROWS * array.shape[1]).max(axis=0)
        array = np.concatenate([folded.reshape(FOLDED_ROWS, -1), array[whole:]])
    return [int(column.max()) for column in array.T]


def factor_list(factors: Any, lengths: Sequence[int | None], name: str, rank: int | None) -> list[Any]:
    """One finite matrix per mode, all of one rank. A length of None leaves that mode unchecked."""
    if not isinstance(factors, Sequence | np.ndarray) or len(factors) != len(lengths):
        raise ValueError(f"{name} must hold one factor matrix for each of the {len(lengths)} modes")
    checked = list(factors)
    for mode, length in enumerate(lengths):
        if length is not None:
            matrix = checked[mode] = real_array(factors[mode], f"factor {mode} of {name}")
            rank = rank or (matrix.shape[1] if matrix.ndim == 2 else None) or 1
            if matrix.shape != (length, rank):
                raise ValueError(f"factor {mode} of {name} has shape {matrix.shape}, not {(length, rank)}")
    return checked
