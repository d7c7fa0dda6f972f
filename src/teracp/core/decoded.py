"""One meaning for the arrays of every store: unpacked by xarray, with NaN in the cells that are unknown.

Which cells those are follows netCDF4, and is settled on the values as stored. xarray's own mask would not do:
it knows neither valid ranges nor the fill of cells that were never written.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..machine.arrays import as_floats, plain
from ..machine.extras import optional
from . import checks
from .stores import NETCDF_FILLS, Stored, chunks_of, library, modes_of, stored


def decoded(data: Any, missing: Sequence[float] | None = None) -> Any:
    """``data`` as its store means it: itself, if there is nothing to decode.

    ``missing`` lists the stored values that are unknown, in place of all that the store says of that.
    """
    if isinstance(data, Decoded):
        return data if missing is None else Decoded(data.stored, missing)
    if np.dtype(data.dtype).kind not in ("iuf" if missing is None else "biuf"):
        return data
    array = Decoded(stored(data), missing)
    return array if missing is not None or array.changes_values or array.stored.array is not data else data


class Decoded:
    """A lazy array of a store's values. Nothing is read until it is sliced."""

    def __init__(self, found: Stored, missing: Sequence[float] | None) -> None:
        self.stored = found
        self.shape = tuple(found.array.shape)
        self.ndim = len(self.shape)
        self.chunks = chunks_of(found.array)
        self.storage_order = modes_of(found.array)
        self._packing = _packing(found.attrs)
        marks = _as_stored(_marks(found) if missing is None else missing, found)
        self._marks = np.array(sorted(set(marks[~np.isnan(marks)])), marks.dtype)  # np.unique would import numpy.ma
        bounds: tuple[Any, Any] = _bounds(found) if missing is None else (None, None)
        self._low, self._high = bounds
        self._raw_type = _meant_type(found) if "_Unsigned" in found.attrs else None
        if found.unpacked:
            self._move_past_packing()
        self._bounded = self._low is not None or self._high is not None
        self.changes_values = bool(self._marks.size or self._bounded or self._packing or self._raw_type is not None)
        self.dtype = self._decoded_type()
        if self._bounded and library(found.array) == "xarray" and found.array._in_memory:
            self._warn_of_bounds(found.array.values)

    def _move_past_packing(self) -> None:
        """The array is unpacked already, so the marks and bounds are unpacked instead."""
        packing, self._packing, self._raw_type = self._packing, {}, None
        self._marks = _unpack(self._marks, packing)
        bounds = [None if bound is None else _unpack(bound, packing) for bound in (self._low, self._high)]
        self._low, self._high = bounds[::-1] if packing.get("scale_factor", 1) < 0 else bounds

    def _decoded_type(self) -> np.dtype:
        raw = np.dtype(self.stored.array.dtype if self._raw_type is None else self._raw_type)
        if self._packing:
            return _unpack(np.zeros(1, raw), self._packing).dtype
        if not self._marks.size and not self._bounded:
            return raw
        return checks.working_dtype(raw)

    def _warn_of_bounds(self, values: np.ndarray) -> None:
        """An xarray that was changed in place still carries its file's bounds."""
        if count := np.count_nonzero(self._out_of_bounds(values)):
            warnings.warn(
                f"{count:,} cells are outside the array's valid range, and so are taken as missing. "
                "If that range is out of date, pass array.drop_encoding()",
                stacklevel=2,
            )

    def _out_of_bounds(self, raw: np.ndarray) -> Any:
        if self._low is None:
            return raw > self._high
        return raw < self._low if self._high is None else (raw < self._low) | (raw > self._high)

    def decode(self, block: Any) -> np.ndarray:
        """The meaning of a block of ``stored.array``, which is left unchanged."""
        raw = as_floats(block, checks.working_dtype(block.dtype)) if np.ma.is_masked(block) else plain(block)
        if self._raw_type is not None:
            raw = raw.astype(self._raw_type)
        unknown = self._out_of_bounds(raw) if self._bounded else None
        for mark in self._marks:
            unknown = raw == mark if unknown is None else unknown | (raw == mark)
        values = _unpack(raw, self._packing)
        values = values.astype(self.dtype, copy=False) if self.dtype.kind == "f" else values
        return values if unknown is None or not unknown.any() else np.where(unknown, np.nan, values)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.decode(self.stored.array[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[(slice(None),) * self.ndim], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy array of shape {self.shape} and type {self.dtype}>"


def _numbers(attrs: Mapping[str, Any], key: str) -> list[Any]:
    """An attribute's numbers. Some programs write them as text."""
    values = np.ravel(attrs.get(key, []))
    try:
        return (values if values.dtype.kind in "biuf" else values.astype(np.float64)).tolist()
    except (TypeError, ValueError):
        warnings.warn(f"the attribute {key} is not used: {attrs[key]!r} is no number", stacklevel=2)
        return []


def _packing(attrs: Mapping[str, Any]) -> dict[str, np.floating]:
    """Scalars, since HDF5 holds netCDF's as arrays, and floats, since xarray unpacks into their type."""
    packing = {}
    for key in ("scale_factor", "add_offset"):
        if key in attrs:
            value = np.ravel(attrs[key])
            if value.size != 1:
                raise ValueError(f"the attribute {key} must be one number, not {value.size}")
            packing[key] = value.astype(checks.working_dtype(value.dtype) if value.dtype.kind == "f" else float)[0]
    return packing


def _unpack(raw: np.ndarray, packing: Mapping[str, np.floating]) -> np.ndarray:
    if not packing:
        return raw
    xarray = optional("xarray", "files", "unpacking scale_factor and add_offset")
    dims = [f"mode_{mode}" for mode in range(raw.ndim)]
    return xarray.decode_cf(xarray.Dataset({"block": (dims, raw, packing)}))["block"].values


def _meant_type(found: Stored) -> np.dtype:
    """Formats without unsigned integers store them as signed ones, and say so in ``_Unsigned``."""
    said = np.ravel(found.attrs.get("_Unsigned", "")).astype(str)[0].lower()
    kind = {"true": "u", "false": "i"}.get(said)
    return np.dtype(f"{kind}{found.dtype.itemsize}") if kind and found.dtype.kind in "iu" else found.dtype


def _as_stored(numbers: Sequence[Any], found: Stored) -> np.ndarray:
    """Numbers as the array would hold them: rounded for floats, and left out if no integer of its type is one."""
    meant = _meant_type(found)
    if meant.kind not in "iu":
        with np.errstate(over="ignore"):
            return np.array(numbers, meant if meant.kind == "f" else float)
    least = min(np.iinfo(meant).min, np.iinfo(found.dtype).min)
    most = max(np.iinfo(meant).max, np.iinfo(found.dtype).max)
    whole = [int(number) for number in numbers if least <= number <= most and number == int(number)]
    return np.array([number % 2**64 for number in whole], np.uint64).astype(meant)


def _marks(found: Stored) -> list[Any]:
    declared = _numbers(found.attrs, "_FillValue")
    marks = declared + _numbers(found.attrs, "missing_value")
    if found.netcdf and not _as_stored(declared, found).size and found.dtype.str[1:] in NETCDF_FILLS:
        marks.append(NETCDF_FILLS[found.dtype.str[1:]])
    if found.fill:  # 0 is every store's default, and so says nothing
        marks.append(np.asarray(found.fill).item())
    return marks


def _bounds(found: Stored) -> tuple[Any, Any]:
    """The least and the greatest valid value as stored, or None for either."""

    def usable(key: str, count: int) -> np.ndarray | None:
        numbers = _numbers(found.attrs, key)
        if not numbers or any(map(math.isnan, numbers)):
            return None
        held = _as_stored(numbers, found)
        if len(held) == len(numbers) == count and (held.dtype.kind != "f" or held.tolist() == numbers):
            return held
        warnings.warn(f"the attribute {key} is not used: {numbers} does not suit values of {found.dtype}", stacklevel=2)
        return None

    both = usable("valid_range", 2)
    bounds = (usable("valid_min", 1), usable("valid_max", 1)) if both is None else (both[:1], both[1:])
    low, high = (None if bound is None else bound.reshape(()) for bound in bounds)
    return low, high
