"""Other libraries' tensors as ours. Each is recognised by its attributes, so none of them is imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..machine.arrays import adopt, plain
from . import checks
from .axes import Axes
from .decoded import decoded
from .labelled import Labelled, unlabelled
from .stores import library
from .tensor import SparseTensor


def is_table(data: Any) -> bool:
    if hasattr(data, "dims") or hasattr(data, "ncattrs"):  # these answer to the names of their modes and attributes
        return False
    return hasattr(data, "columns") or hasattr(data, "read_next_batch")  # the second is a stream of Arrow's


def as_tensor(
    data: Any, absent: Literal["zero", "missing"] = "zero", missing: Sequence[float] | None = None
) -> tuple[Any, Axes]:
    """A SparseTensor, an array or a lazy source, and its axes.

    ``absent`` is for another library's sparse array. ``missing`` lists the values of a dense one that are unknown.
    """
    if isinstance(data, SparseTensor):
        return data, data.axes
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError("expected a tensor, not a file name: read the file with teracp.load first")
    if is_table(data):
        raise TypeError("expected a tensor, not a table: make one with teracp.load(table, modes=[...])")
    if _holds_arrays(data):
        raise TypeError(f"expected a tensor, not a whole {type(data).__name__}: give one of its arrays")
    names, labels = None, None
    if isinstance(data, Labelled):
        names, labels, data = data.modes, list(data.labels), unlabelled(data)
    elif hasattr(data, "dims") and hasattr(data, "variable"):  # xarray: its variable slices without loading
        names, labels = data.dims, [data[dim].values if dim in data.coords else None for dim in data.dims]
        data = data.data if hasattr(data.variable._data, "nnz") else data.variable
    if cells := _listed_cells(data):
        tensor = SparseTensor(*cells, data.shape, absent=absent, modes=names, labels=labels)
        return tensor, tensor.axes
    data = _sliceable(data)
    checks.working_dtype(data.dtype)
    axes = Axes.of(checks.tensor_shape(data.shape), names, labels)
    return decoded(data, missing), axes


def _holds_arrays(data: Any) -> bool:
    """Whether it is a dict, or an open file, a group or a data set of h5py, Zarr, netCDF4 or xarray."""
    if isinstance(data, Mapping):
        return not hasattr(data, "factors")  # TensorLy's models are mappings
    return library(data) in ("zarr", "netCDF4") and hasattr(type(data), "groups")


def _sliceable(data: Any) -> Any:
    data = adopt(data.data if hasattr(data, "ttv") and hasattr(data, "data") else data)  # that is pyttb's tensor
    if all(hasattr(data, name) for name in ("shape", "dtype", "__getitem__")):
        return data
    if isinstance(data, Sequence) or hasattr(data, "__array__") or hasattr(data, "__array_interface__"):
        return np.asarray(data)
    raise TypeError(f"expected a tensor, such as an array or a SparseTensor, not {type(data).__name__}")


def _listed_cells(data: Any) -> tuple[Any, Any] | None:
    """The coordinates and values of a sparse array."""
    if hasattr(data, "asformat"):  # SciPy and pydata/sparse
        if getattr(data, "fill_value", 0) != 0:
            raise ValueError(f"a sparse array's fill value must be 0, not {data.fill_value}")
        data = data.asformat("coo")
        return np.transpose([plain(column) for column in data.coords]), data.data
    if hasattr(data, "subs") and hasattr(data, "vals"):  # pyttb
        return data.subs, np.ravel(data.vals)
    if "sparse" in str(getattr(data, "layout", "")):  # PyTorch
        data = data.detach().to_sparse_coo().coalesce()
        return data.indices().T, data.values()
    return None
