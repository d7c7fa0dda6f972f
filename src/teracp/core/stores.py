"""What HDF5, Zarr, netCDF and xarray say about an array. Each is recognised by its module, and none is imported."""

from __future__ import annotations

import base64
import struct
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..machine.arrays import is_array, storage_order

#: The attributes by which the CF conventions pack values, mark unknown ones, and bound valid ones.
PACKING = ("scale_factor", "add_offset", "_Unsigned")
MARKS = ("_FillValue", "missing_value")
BOUNDS = ("valid_range", "valid_min", "valid_max")
ENCODING = (*PACKING, *MARKS, *BOUNDS)

#: What netCDF leaves in a cell that was never written. It reserves no value of a byte.
NETCDF_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}

NETCDF_LOCK = threading.Lock()  # its C library is not thread-safe


class Stored(NamedTuple):
    """An array, and how its store encodes the values."""

    array: Any
    dtype: np.dtype  #: in the store
    attrs: Mapping[str, Any]  #: those of ``ENCODING`` that it has
    fill: Any = None  #: what HDF5 or Zarr gives for a cell that was never written
    netcdf: bool = False
    unpacked: bool = False  #: whether ``array`` has had the packing undone already


def library(data: Any) -> str:
    return type(data).__module__.split(".")[0]


def stored(data: Any) -> Stored:
    """Anything but an array of a store has no encoding."""
    if library(data) == "h5py" and hasattr(data, "fillvalue"):
        return _of_hdf5(data)
    if library(data) == "zarr":
        return _of_zarr(data)
    if library(data) == "netCDF4" and hasattr(data, "chunking"):
        return Stored(_RawNetcdf(data), np.dtype(data.dtype), _encoding_in(data.__dict__), netcdf=True)
    if library(data) == "xarray" and "dtype" in data.encoding:  # xarray drops that from the result of a computation
        return _of_xarray(data)
    return Stored(data, np.dtype(data.dtype), {})


def _encoding_in(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: attrs[key] for key in ENCODING if key in attrs}


def _of_hdf5(dataset: Any) -> Stored:
    netcdf = "_NCProperties" in dataset.file.attrs or "_Netcdf4Coordinates" in dataset.attrs
    return Stored(dataset, dataset.dtype, _encoding_in(dataset.attrs), None if netcdf else dataset.fillvalue, netcdf)


def _of_zarr(array: Any) -> Stored:
    """xarray keeps its ``_FillValue`` as the store's fill in Zarr 2, and as base64 in Zarr 3 if it is a float."""
    attrs = _encoding_in(array.attrs)
    mark = attrs.get("_FillValue")
    if isinstance(mark, str) and mark.endswith("="):
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(mark))
    elif mark is None and "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.zarr_format == 2:
        attrs["_FillValue"] = array.fill_value
    attrs = {key: value for key, value in attrs.items() if value is not None}
    return Stored(array, np.dtype(array.dtype), attrs, array.fill_value)


def _of_xarray(variable: Any) -> Stored:
    """xarray moves the attributes that it has applied to ``encoding``. It applies no bounds, and no store's fill."""
    encoding = variable.encoding
    applied = {key: value for key, value in _encoding_in(encoding).items() if value is not None}
    unpacked = any(key in applied for key in PACKING)
    if "_FillValue" in applied:
        applied["_FillValue"] = np.nan
    if unpacked:  # it is NaN by now, and rounding may have given its neighbour the same value
        applied.pop("missing_value", None)
    netcdf = "source" in encoding and "chunks" not in encoding and "_FillValue" not in applied
    attrs = applied | _encoding_in(variable.attrs)
    return Stored(variable, np.dtype(encoding["dtype"]), attrs, encoding.get("fill_value"), netcdf, unpacked)


class _RawNetcdf:
    """A netCDF4 variable's values as they are stored. Its owner's settings are put back after each read."""

    def __init__(self, variable: Any) -> None:
        self._variable = variable
        self.shape = variable.shape
        self.dtype = variable.dtype
        self.filename = variable.group().filepath()
        self.chunks = None if variable.chunking() == "contiguous" else variable.chunking()

    def __getitem__(self, key: Any) -> np.ndarray:
        variable = self._variable
        with NETCDF_LOCK:
            mask, scale = variable.mask, variable.scale
            variable.set_auto_maskandscale(False)
            try:
                return variable[key]
            finally:
                variable.set_auto_mask(mask)
                variable.set_auto_scale(scale)


def _file_chunks(data: Any) -> dict[int, Any]:
    """The chunk lengths of an xarray that is still in its file, by mode and in the file's order of modes.

    ``encoding`` tells of the variable as it was opened. Since then its modes may have been moved, dropped or renamed.
    """
    if library(data) != "xarray" or data.chunks or getattr(data, "variable", data)._in_memory:
        return {}
    lengths = data.encoding.get("preferred_chunks", {})
    renamed = [dim for dim in data.dims if dim not in lengths]
    gone = [dim for dim in lengths if dim not in data.dims]
    names = dict(zip(gone, renamed)) if len(gone) == len(renamed) else {}
    lengths = {names.get(dim, dim): length for dim, length in lengths.items()}
    return {data.dims.index(dim): length for dim, length in lengths.items() if dim in data.dims}


def chunks_of(data: Any) -> tuple[int, ...]:
    """The least that is read or computed at once."""
    in_file = _file_chunks(data)
    chunks = getattr(data, "chunks", None) or [in_file.get(mode, 1) for mode in range(len(data.shape))]
    # Dask lists every chunk's length.
    return tuple(min(int(np.max(chunk)), int(length)) for chunk, length in zip(chunks, data.shape))


def modes_of(data: Any) -> tuple[int, ...]:
    """The modes, from the slowest in storage to the fastest."""
    if is_array(data):
        return storage_order(data)
    in_file = tuple(_file_chunks(data))
    others = tuple(mode for mode in range(len(data.shape)) if mode not in in_file)
    return getattr(data, "storage_order", others + in_file)


def file_of(data: Any) -> str | None:
    """The name of the file behind an array, if it tells one."""
    name = getattr(getattr(data, "file", data), "filename", None)
    return name or getattr(data, "encoding", {}).get("source")
