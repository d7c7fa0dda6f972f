"""MATLAB files: arrays at any depth, and Tensor Toolbox's ``tensor``, ``sptensor`` and ``ktensor`` objects."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..core import checks
from ..core.labelled import labelled
from ..core.source import Source
from ..core.tensor import SparseTensor
from .atomic import replacing
from .mat_axes import own_axes, vector
from .mat_contents import V5, Cells, Structs, contents, version
from .naming import with_axes
from .variables import choose

MOST_BYTES = 2**31  # in one variable of a v5 file
INCOMPLETE = "incomplete"  # the ``type`` of an sptensor whose unlisted cells are unknown
MODEL, HEADER = "M", "teracp"  # the variables of a model that we wrote


def _is_numeric(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind in "biufc"


def _size(item: Mapping[str, Any]) -> list[int]:
    # MATLAB stores small whole numbers in small types, in which they would overflow.
    return np.asarray(item["size"], np.int64).ravel().tolist()


def _kind(item: Any) -> str | None:
    """Tensor Toolbox's objects are known by their fields, so that structs which stand in for them count too."""
    if not isinstance(item, dict):
        return "array" if _is_numeric(item) and math.prod(item.shape) else None
    numeric = {key for key, field in item.items() if _is_numeric(field)}
    if {"subs", "vals", "size"} <= numeric:
        return "sptensor"
    if {"data", "size"} <= numeric and math.prod(_size(item)) == math.prod(item["data"].shape):
        return "tensor"
    if isinstance(item.get("u"), Cells):
        return "ktensor" if "lambda" in numeric else "ttensor" if "core" in item else None
    return None


def _walk(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    """Every array and every object of Tensor Toolbox, by the expression that MATLAB would take for it."""
    if _kind(item):
        yield name, item
    elif isinstance(item, dict):
        for key, field in item.items():
            yield from _walk(f"{name}.{key}" if name else key, field)
    elif isinstance(item, Cells | Structs):
        for number, element in enumerate(item, 1):
            yield from _walk(f"{name}{{{number}}}" if isinstance(item, Cells) else f"{name}({number})", element)


def _everything(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {inner: item for name, variable in variables.items() for inner, item in _walk(name, variable)}


def _order(item: Any) -> int:
    if isinstance(item, dict):
        return len(_size(item))
    return len(item.shape) if len(item.shape) > 2 or min(item.shape, default=0) > 1 else 1


def _lookup(variables: Mapping[str, Any], expression: str) -> Any:
    """What an expression such as ``DS.Em`` or ``S(2).names{1}`` stands for, or None."""
    item: Any = variables
    for field, number in re.findall(r"([^.(){}]+)|[({]([0-9]+)[)}]", expression):
        if field:
            item = item.get(field) if isinstance(item, dict) else None
        else:
            item = item[int(number) - 1] if isinstance(item, list) and 0 < int(number) <= len(item) else None
    return item


def read(
    path: Path, variable: str | None = None, absent: Literal["zero", "missing"] | None = None, axes: Any = None
) -> Any:
    variables = contents(path)
    found = _everything(variables)
    orders = {name: _order(item) for name, item in found.items() if _kind(item) not in ("ktensor", "ttensor")}
    if _kind(found.get(variable or "")) == "ktensor" or (not orders and "ktensor" in map(_kind, found.values())):
        raise ValueError(f"{path} holds a model, not a tensor: read it with load_model")
    chosen = choose(orders, _data_of(variable, orders), path, _backups(orders))
    tensor = _tensor(found[chosen], absent, path)
    parent, _, field = chosen.rpartition(".")
    holder = _lookup(variables, parent)
    if not isinstance(tensor, SparseTensor) and (own := own_axes(holder, field, tuple(tensor.shape), not parent)):
        tensor = labelled(tensor, own)

    def find(name: str) -> np.ndarray:
        for scope in (holder, variables):
            if (labels := vector(_lookup(scope, name))) is not None:
                return labels
        known = ", ".join(key for key, item in holder.items() if vector(item) is not None)
        raise ValueError(f"{path} has no vector {name!r}: beside {chosen} it has {known or 'none'}")

    return tensor if axes is None else with_axes(tensor, axes=axes, find=find)


def _data_of(variable: str | None, names: Collection[str]) -> str | None:
    """The name of a struct of drEEM's, or of a dataset of PLS Toolbox's, stands for its data."""
    return next((name for field in ("X", "data") if (name := f"{variable}.{field}") in names), variable)


def _backups(names: Collection[str]) -> list[str]:
    """drEEM keeps earlier states of its cube beside X, under names such as Xnotscaled."""
    parents = [name.removesuffix("Em") for name in names if name.endswith(".Em") and f"{name[:-2]}X" in names]
    return [name for name in names for parent in parents if name.startswith(parent) and name != f"{parent}X"]


def _tensor(item: Any, absent: Literal["zero", "missing"] | None, path: Path) -> Any:
    if hasattr(item, "tocsc"):
        checks.working_dtype(item.dtype)
        matrix = item.tocsc()
        matrix.check_format()  # SciPy's conversions trust the indices
        cells = matrix.tocoo()
        return SparseTensor(np.transpose(cells.coords), cells.data, item.shape, absent=absent or "zero")
    if _kind(item) == "sptensor":
        incomplete = isinstance(item.get("type"), str) and item["type"] == INCOMPLETE
        absent = absent or ("missing" if incomplete else "zero")
        return SparseTensor(np.asarray(item["subs"], np.int64) - 1, np.ravel(item["vals"]), _size(item), absent=absent)
    if absent not in (None, "zero"):
        raise ValueError(f"{path} holds a dense array, which lists every cell: mark missing ones with NaN")
    if _kind(item) == "array":
        return item
    array, shape = item["data"], tuple(_size(item))
    return array if tuple(array.shape) == shape else np.asarray(array).reshape(shape, order="F")


def _object(kind: str, fields: Mapping[str, Any]) -> Any:
    from scipy.io import matlab

    record = np.empty((1, 1), [(name, object) for name in fields])
    record[0, 0] = tuple(fields.values())
    return matlab.MatlabObject(record, kind)


def _save(path: Path, variables: Mapping[str, Any]) -> None:
    from scipy.io import savemat

    with replacing(path) as file:
        savemat(file, variables)


def write(data: Any, path: Path) -> None:
    """The variable X: an array, or an ``sptensor``."""
    sparse = isinstance(data, SparseTensor)
    size = 8 * data.nnz * (data.ndim + 1) if sparse else Source(data).size * Source(data).dtype.itemsize
    if size >= MOST_BYTES or max(data.shape) > 2**53:
        raise ValueError("a .mat file holds at most 2 GB, and indices below 2^53: use .npy or .tcs")
    if not sparse:
        return _save(path, {"X": Source(data).whole()})
    fields = {
        "subs": data.coords + 1.0,
        "vals": data.values[:, None].astype(np.float64),
        "size": np.array([data.shape], np.float64),
    }
    if data.absent == "missing":
        fields["type"] = INCOMPLETE
    _save(path, {"X": _object("sptensor", fields)})


def write_ktensor(path: Path, weights: np.ndarray, factors: Sequence[np.ndarray], header: str) -> None:
    if max(8 * sum(factor.size for factor in factors), len(header)) >= MOST_BYTES:
        raise ValueError("a .mat file holds at most 2 GB: use .npz")
    matrices = np.empty((len(factors), 1), object)
    for mode, factor in enumerate(factors):
        matrices[mode, 0] = np.asarray(factor, np.float64)
    model = _object("ktensor", {"lambda": np.asarray(weights, np.float64)[:, None], "u": matrices})
    _save(path, {MODEL: model, HEADER: header})


def read_ktensor(path: Path) -> tuple[np.ndarray, list[np.ndarray], str | None]:
    """The weights and factors of a file's one ``ktensor``, and the header if we wrote it."""
    variables = contents(path)
    models = {name: item for name, item in _everything(variables).items() if _kind(item) == "ktensor"}
    if len(models) != 1:
        raise ValueError(f"{path} must hold one ktensor to be a model, and has {', '.join(models) or 'none'}")
    ((name, model),) = models.items()
    header = variables.get(HEADER) if name == MODEL else None
    return np.ravel(model["lambda"]), [np.asarray(factor) for factor in model["u"]], header


def holds_our_model(path: Path) -> bool:
    """From the variables' names alone, since the file may be large."""
    from scipy.io import whosmat

    return version(path) == V5 and [name for name, _, _ in whosmat(path, appendmat=False)] == [MODEL, HEADER]
