"""Dense arrays on disk. Each is opened lazily, and written block by block."""

from __future__ import annotations

import math
import shutil
import tempfile
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.source import Source
from ..machine.extras import optional
from .atomic import replacing

CHUNK_ENTRIES = 1 << 20


def choose(orders: Mapping[str, int], variable: str | None, path: Path) -> str:
    """The variable that was asked for, or else the one of highest order."""
    if variable is not None:
        if variable.strip("/") not in orders:
            raise ValueError(f"{path} has no array {variable!r}: it has {', '.join(orders) or 'none'}")
        return variable.strip("/")
    highest = [name for name, order in orders.items() if order == max(orders.values())]
    if len(highest) != 1:
        found = f"several arrays of the same order ({', '.join(highest)}): pick one with `variable`"
        raise ValueError(f"{path} holds {found if highest else 'no array of numbers'}")
    return highest[0]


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


def open_hdf5(path: Path) -> Any:
    try:
        return optional("h5py", "files", "HDF5").File(path, "r")
    except OSError as error:
        raise ValueError(f"cannot read {path} as HDF5: {error}") from None


def read_hdf5(path: Path, variable: str | None = None) -> Any:
    file, orders = open_hdf5(path), dict[str, int]()
    file.visititems(lambda name, item: orders.update({name: item.ndim} if _numeric(item) else {}))
    return file[choose(orders, variable, path)]


def _numeric(item: Any) -> bool:
    return hasattr(item, "ndim") and item.dtype.kind in "biufc"


def read_zarr(path: Path, variable: str | None = None) -> Any:
    store = optional("zarr", "files", "Zarr").open(path, mode="r")
    if _numeric(store):
        return store
    members = {name: item for name, item in store.members(max_depth=None) if _numeric(item)}
    name = choose({name: item.ndim for name, item in members.items()}, variable, path)
    array = members[name]
    if "_ARRAY_DIMENSIONS" not in array.attrs and not getattr(array.metadata, "dimension_names", None):
        return array
    group, _, name = name.rpartition("/")  # xarray wrote it, and knows its labels and fill value
    xarray = optional("xarray", "files", "Zarr")
    return xarray.open_zarr(path, group=group or None, chunks=None, consolidated=False)[name]


def read_netcdf(path: Path, variable: str | None = None) -> Any:
    optional("netCDF4", "files", "netCDF")
    dataset = optional("xarray", "files", "netCDF").open_dataset(path, engine="netcdf4", cache=False)
    return dataset[
        choose({name: item.ndim for name, item in dataset.data_vars.items() if _numeric(item)}, variable, path)
    ]


def _blocks(source: Source, chunks: Sequence[int]) -> Iterator[tuple[Any, np.ndarray]]:
    for box in source.boxes(chunks):
        yield box, source.read(box)


def _even_chunks(shape: Sequence[int]) -> tuple[int, ...]:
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


def write_hdf5(data: Any, path: Path) -> None:
    source, h5py = Source(data), optional("h5py", "files", "HDF5")
    with replacing(path) as file, h5py.File(file, "w") as target:
        array = target.create_dataset("tensor", source.shape, source.dtype, chunks=_even_chunks(source.shape))
        for box, block in _blocks(source, array.chunks):
            array[box] = block


def write_zarr(data: Any, path: Path) -> None:
    source, zarr = Source(data), optional("zarr", "files", "Zarr")
    if path.exists():  # a folder cannot be replaced atomically, and may hold anything
        raise ValueError(f"{path} exists: remove it, or name another store")
    draft = Path(tempfile.mkdtemp(dir=path.parent, prefix=f".{path.name}."))
    try:
        array = zarr.create_array(
            draft / "store", shape=source.shape, dtype=source.dtype, chunks=_even_chunks(source.shape)
        )
        for box, block in _blocks(source, array.chunks):
            array[box] = block
        (draft / "store").rename(path)
    finally:
        shutil.rmtree(draft)
