"""``load``: each file's ending names its format, and each format has one module."""

from __future__ import annotations

import importlib
import inspect
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..core.foreign import as_tensor, is_table
from ..core.labelled import Labelled, labelled, unlabelled
from ..core.scatter import mask_scatter
from ..core.source import is_mapped
from ..core.tensor import SparseTensor
from ..machine.memory import budget
from .compressed import ending
from .faults import reading_of
from .naming import with_axes
from .samples import is_collection, is_standard_input

TABLES = "tables.tensor"  # the module
TABLE_ENDINGS = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".json")

#: ending -> (module, reader, writer)
FORMATS: dict[str, tuple[str, str, str | None]] = {
    ".tns": ("tns", "read", "write"),
    ".txt": ("tns", "read", "write_with_header"),
    ".sptensor": ("tns", "read", "write_with_header"),
    ".tcs": ("binary", "read", "write"),
    **dict.fromkeys(TABLE_ENDINGS, (TABLES, "read", None)),
    ".mat": ("matlab", "read", "write"),
    ".npy": ("arrays", "read_npy", "write_npy"),
    ".raw": ("arrays", "read_raw", None),
    ".bin": ("arrays", "read_raw", None),
    ".h5": ("hdf5", "read", "write"),
    ".hdf5": ("hdf5", "read", "write"),
    ".zarr": ("zarr_store", "read", "write"),
    ".nc": ("netcdf", "read", None),
    ".nc4": ("netcdf", "read", None),
}
DENSE_ONLY = ("arrays", "hdf5", "zarr_store", "netcdf")  # modules
TEXT_TABLES = (".tns", ".txt", ".dat", ".data", ".tab", "")  # endings that are read as a table if modes are given
LIMITS = ("memory", "progress")  # options that any source may be given, and that matter to the large ones


def function_in(module: str, name: str) -> Callable[..., Any]:
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def _read_object(
    source: Any, absent: Literal["zero", "missing"] | None = None, missing: Sequence[float] | None = None
) -> Any:
    data, axes = as_tensor(source, absent or "zero", missing)
    if isinstance(data, SparseTensor):
        if missing is not None:
            raise ValueError("missing is for dense data: list only the known cells, and give absent='missing'")
        if absent in (None, data.absent):
            return data
        return SparseTensor.from_sorted(data.coords, data.values, axes, absent)
    if absent == "missing":
        raise ValueError("a dense array lists every cell: mark missing ones with NaN, or name their value as `missing`")
    if missing is None:
        return source if axes.names else data
    if isinstance(source, Labelled):
        return labelled(_read_object(unlabelled(source), missing=missing), axes)
    if axes.names:
        return function_in("labelled", "labelled")(data, source.dims, source.coords, source.name, source.attrs)
    in_memory = isinstance(source, np.ndarray) and not is_mapped(source)
    return np.asarray(data) if in_memory else data


def _missing_values(missing: Any) -> list[Any]:
    """A number, several, or text such as "-9999,-1". "none" and False are none at all."""
    if missing is False or (isinstance(missing, str) and missing.strip().lower() == "none"):
        return []
    expected = f"missing must be a number, several numbers or 'none', not {missing!r}"
    if isinstance(missing, str):
        try:  # a float would round the largest integers
            return [int(word) if word.strip(" +-").isdecimal() else float(word) for word in missing.split(",")]
        except ValueError:
            raise ValueError(expected) from None
    values = np.ravel(missing).tolist() if isinstance(missing, np.ndarray | np.generic) else missing
    values = list(values) if isinstance(values, Iterable) else [values]
    if not all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values):
        raise TypeError(expected)
    return values


def _format_of(path: Path, options: dict[str, Any]) -> str:
    path.stat()
    kind = ending(path)
    if kind in FORMATS:
        return kind
    if "dtype" in options:
        return ".raw"
    hint = "read a model with load_model" if kind == ".npz" else f"the known endings are {' '.join(FORMATS)}"
    raise ValueError(f"cannot tell the format of {path}: {hint}")


def reads_table(source: Any, options: Mapping[str, Any]) -> bool:
    """Whether ``load`` takes the source for an event table."""
    names_columns = "modes" in options or "labels" in options
    if is_standard_input(source):
        return True
    if isinstance(source, list | tuple):
        return names_columns and (not source or is_collection(source) or hasattr(source[0], "collect_schema"))
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "collect_schema") or is_table(source)  # the first is polars', which may be lazy
    if is_collection(source):
        return names_columns
    kind = ending(Path(source))
    return kind in TABLE_ENDINGS or (names_columns and kind in TEXT_TABLES)


def table_options(source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The same, once they are known to suit a table."""
    what = "a table" if isinstance(source, str | os.PathLike | list | tuple) else "a data frame"
    if "names" in options or "axes" in options:
        raise ValueError("a table's columns name and label its modes, so `names` and `axes` do not apply")
    return _applicable(options, function_in("tables.request", "Request"), what, can_mark=False)


def _applicable(
    options: Mapping[str, Any], read: Callable[..., Any], what: str, can_mark: bool = True
) -> dict[str, Any]:
    """The options that ``read`` takes. Any other is refused, but for ``missing`` where the result can be marked."""
    parameters = inspect.signature(read).parameters
    for name, value in options.items():
        harmless = name in LIMITS or (name == "absent" and value == "zero") or (name == "missing" and can_mark)
        if name not in parameters and not harmless:
            raise ValueError(f"the option {name!r} does not apply to {what}")
    return {name: value for name, value in options.items() if name in parameters}


def load(source: Any, **options: Any) -> Any:
    """Read a tensor from a file, or make one from a data frame, another library's array, or a matrix for each sample.

    Sparse formats and tables give a SparseTensor. Dense text and MATLAB files give an array, and
    the other dense formats a lazy array, of which nothing is read yet. A folder, a pattern such as "eem/*.csv",
    or a list or dict of files or frames gives a LabelledArray of samples x rows x columns.
    With ``modes`` or ``labels``, a folder, a pattern or a list is one table instead, and "-" is standard input.

    Options for tables and .tns:
        memory: the most to use, such as "2GB". A tensor that does not fit is mapped from a temporary file.
        progress: whether to show progress on standard error. By default, on a terminal.
    For sparse formats, sparse arrays and tables:
        absent: "zero" (the default) or "missing": what an unlisted cell is.
    For dense formats and arrays:
        missing: the stored value, or values, that mean unknown; "none" if none does. NaN always does. By default
            HDF5, Zarr and netCDF say: _FillValue, missing_value, valid_range, and a store's fill other than 0.
        names: a name for each mode.
        axes: each mode's labels, or None. In a .mat file, the names of vectors, such as ["EmAx", "ExAx"].
        mask_scatter: True to apply ``mask_scatter``. scatter_widths and scatter_below set its arguments.
    For a matrix for each sample:
        header: whether the first row and column are labels, where that is unclear.
        decimal: "." or ",", where that is unclear.
    For .tns:
        base: 0 or 1, the number of the first row. By default 0 if any index is 0, and else 1.
        shape: the modes' lengths, if more than the indices need.
    For tables:
        modes: the columns that index the tensor, by name or zero-based position. "when:day" bins
            times by hour, day, week, month, year, weekday or hour_of_day.
        labels: a model or a tensor, or its file, whose axes the result takes. It stands in for ``modes``.
        new_labels: for a row with a label that those lack, "error" (the default) or "drop".
        shared: modes that have one set of labels, such as ["source", "target"]; or several such lists.
        epoch: "s", "ms", "us" or "ns", for binned numbers that count from 1970. Recent s and ms need none.
        value: the column to add up. Without it, rows are counted.
        aggregate: "sum" (the default) or "mean", for the rows of one cell. With absent="missing", two
            values for one cell need it to be given.
        log1p: take log(1 + x) of each cell.
        ignore_case: whether labels that differ only in letter case are one. By default they are not, with a warning.
        header, decimal, dayfirst: only for a file that could be read in two ways; the error says so.
    For .mat, HDF5, Zarr and netCDF:
        variable: which array, such as "group/x" or "DS.X". By default the one of highest order.
    For raw binary:
        shape, dtype, order: "C" (the default) or "F".
    """
    options = {name: value for name, value in options.items() if value is not None}
    budget(options.get("memory"))
    if "missing" in options:
        options["missing"] = _missing_values(options["missing"])
    if reads_table(source, options):
        return _marked(function_in(TABLES, "read")(source, **table_options(source, options)), source)
    names, widths = options.pop("names", None), options.pop("scatter_widths", ())
    if np.shape(widths) not in ((0,), (2,)):
        raise ValueError(f"scatter_widths must be the Rayleigh and Raman half-widths, not {widths!r}")
    below = options.pop("scatter_below", None)
    masked = options.pop("mask_scatter", len(widths) > 0 or below is not None)
    is_matlab = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".mat"
    axes = None if is_matlab else options.pop("axes", None)
    tensor = _read(source, options)
    if names is not None or axes is not None:
        tensor = with_axes(tensor, names, axes)
    return mask_scatter(tensor, *widths, below=below or "keep") if masked else _marked(tensor, source)


def _marked(tensor: Any, source: Any) -> Any:
    """A sparse tensor notes that it came from files."""
    items = source if isinstance(source, list | tuple) else [source]
    if isinstance(tensor, SparseTensor) and all(isinstance(item, str | os.PathLike) for item in items):
        tensor.loaded = True
    return tensor


def _read(source: Any, options: dict[str, Any]) -> Any:
    if is_collection(source):
        read = function_in("stack", "read")
        cube = read(source, **_applicable(options, read, "a matrix for each sample"))
        return _read_object(cube, missing=options.get("missing"))
    if not isinstance(source, str | os.PathLike):
        return _read_object(source, **_applicable(options, _read_object, "an array"))
    path = Path(source)
    kind = _format_of(path, options)
    read = function_in(*FORMATS[kind][:2])
    taken = _applicable(options, read, f"a {kind} file")
    with reading_of(path):
        tensor = read(path, **taken)
    if "missing" in options and "missing" not in taken:  # the format itself marks no cells
        return _read_object(tensor, missing=options["missing"])
    return tensor
