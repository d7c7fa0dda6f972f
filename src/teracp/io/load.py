"""``load`` and ``save``: each file's ending names its format, and each format has one module."""

from __future__ import annotations

import importlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from ..core.foreign import as_tensor, is_table
from ..core.model import Model
from ..core.tensor import SparseTensor
from .compressed import ending

#: ending -> (module, reader, writer)
FORMATS: dict[str, tuple[str, str, str | None]] = {
    ".tns": ("tns", "read", "write"),
    ".txt": ("tns", "read", "write_with_header"),
    ".sptensor": ("tns", "read", "write_with_header"),
    ".tcs": ("binary", "read", "write"),
    ".csv": ("table", "read_text", None),
    ".tsv": ("table", "read_text", None),
    ".parquet": ("table", "read_parquet", None),
    ".mat": ("matlab", "read", "write"),
    ".npy": ("arrays", "read_npy", "write_npy"),
    ".raw": ("arrays", "read_raw", None),
    ".bin": ("arrays", "read_raw", None),
    ".h5": ("arrays", "read_hdf5", "write_hdf5"),
    ".hdf5": ("arrays", "read_hdf5", "write_hdf5"),
    ".zarr": ("arrays", "read_zarr", "write_zarr"),
    ".nc": ("arrays", "read_netcdf", None),
}


def _function(module: str, name: str) -> Callable[..., Any]:
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def _read_object(source: Any, absent: Literal["zero", "missing"] | None = None) -> Any:
    data, axes = as_tensor(source, absent or "zero")
    if not isinstance(data, SparseTensor):
        if absent == "missing":
            raise ValueError("a dense array lists every cell: mark missing ones with NaN")
        return source if axes.names else data
    return (
        SparseTensor.from_sorted(data.coords, data.values, axes, absent) if absent not in (None, data.absent) else data
    )


def load(source: Any, **options: Any) -> Any:
    """Read a tensor from a file, or make one from a data frame or another library's array.

    Sparse formats and tables give a SparseTensor. Dense text and MATLAB files give an array, and
    the other dense formats a lazy array, of which nothing is read yet.

    Options for sparse formats, sparse arrays and tables:
        absent: "zero" (the default) or "missing": what an unlisted cell is.
    For .tns:
        base: 0 or 1, the number of the first row. By default 0 if any index is 0, and else 1.
        shape: the modes' lengths, if more than the indices need.
    For tables:
        modes: the columns that index the tensor, by name or zero-based position. "when:day" bins
            dates by hour, day, week or month.
        value: the column to add up. Without it, rows are counted.
        aggregate: "sum" (the default) or "mean", for the rows of one cell.
        log1p: take log(1 + x) of each cell.
        ignore_case: whether labels that differ only in letter case are one. By default they are not, with a warning.
        header, decimal, dayfirst: only for a file that could be read in two ways; the error says so.
    For .mat, HDF5, Zarr and netCDF:
        variable: which array. By default the one of highest order.
    For raw binary:
        shape, dtype, order: "C" (the default) or "F".
    """
    options = {name: value for name, value in options.items() if value is not None}
    source = source.collect() if hasattr(source, "collect_schema") and hasattr(source, "collect") else source  # polars
    if is_table(source):
        read, what = _function("table", "read_frame"), "a data frame"
    elif isinstance(source, str | os.PathLike):
        source = Path(source)
        source.stat()
        kind = ending(source)
        if "modes" in options and kind in (".txt", ".dat", ".data", ".tab", ""):
            kind = ".csv"
        elif "dtype" in options and kind not in FORMATS:
            kind = ".raw"
        if kind not in FORMATS:
            hint = "read a model with load_model" if kind == ".npz" else f"the known endings are {' '.join(FORMATS)}"
            raise ValueError(f"cannot tell the format of {source}: {hint}")
        read, what = _function(*FORMATS[kind][:2]), f"a {kind} file"
    else:
        read, what = _read_object, "an array"
    takers = [read, _function("events", "tensor_of")] if read.__module__.endswith(".table") else [read]
    parameters = {name for taker in takers for name in inspect.signature(taker).parameters}
    if options.get("absent") == "zero" and "absent" not in parameters:
        del options["absent"]
    if unknown := [name for name in options if name not in parameters]:
        raise ValueError(f"the option {unknown[0]!r} does not apply to {what}")
    return read(source, **options)


def save(tensor: Any, path: str | os.PathLike[str]) -> None:
    """Write a tensor in the format that ``path`` ends with. The file is replaced only once it is whole."""
    path = Path(path)
    module, _, writer = FORMATS.get(ending(path), ("", "", None))
    if writer is None or (module != "tns" and path.suffix.lower() != ending(path)):
        endings = " ".join(name for name, (_, _, writes) in FORMATS.items() if writes)
        raise ValueError(f"cannot write {path}: tensors are written as {endings}, and text may also end in .gz")
    if isinstance(tensor, Model):
        raise TypeError("this is a model: write it with model.save")
    data, _ = as_tensor(tensor)
    if isinstance(data, SparseTensor) and module == "arrays":
        data = data.to_dense()
    _function(module, writer)(data, path)
