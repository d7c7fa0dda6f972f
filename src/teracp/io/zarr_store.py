"""Zarr stores: plain, written by xarray, or multiscale."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.decoded import Decoded, decoded
from ..core.source import Source
from ..core.stores import MARKS, stored
from ..machine.extras import optional
from .arrays import even_chunks
from .variables import choose, is_numeric

zarr = optional("zarr", "files", "Zarr")

XARRAY_DIMS = "_ARRAY_DIMENSIONS"  # the attribute that names the modes in Zarr 2


def read(path: Path, variable: str | None = None, missing: Sequence[float] | None = None) -> Any:
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return decoded(root, missing)
    members = {"": root} | dict(sorted(root.members(max_depth=None), key=lambda member: member[0]))
    orders = {name: item.ndim for name, item in members.items() if is_numeric(item)}
    derived = tuple(f"{place}/" for name, item in members.items() for place in _derived(name, item.attrs))
    name = choose(orders, variable, path, {name for name in orders if f"{name}/".startswith(derived)})
    if not _dims(members[name]):
        return decoded(members[name], missing)
    return _with_labels(members, name, missing)


def _derived(group: str, attrs: Mapping[str, Any]) -> Iterator[str]:
    """Where a multiscale image keeps its coarser copies and its segmentations. The finest level is listed first."""
    for image in attrs.get("ome", attrs).get("multiscales", []):
        if isinstance(image, dict):
            places = [level["path"] for level in image.get("datasets", [])[1:]]
            yield from (f"{group}/{place}".lstrip("/") for place in [*places, "labels"])


def _dims(array: Any) -> tuple[str, ...]:
    """The modes' names, if each has its own."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(XARRAY_DIMS, ())
    return tuple(names) if all(names) and len(set(names)) == array.ndim else ()


def _attrs(array: Any) -> dict[str, Any]:
    return {key: value for key, value in array.attrs.items() if key not in (XARRAY_DIMS, "coordinates", *MARKS)}


def _with_labels(members: Mapping[str, Any], name: str, missing: Sequence[float] | None) -> Any:
    """The coordinates are arrays beside this one, named after its modes or in its ``coordinates`` attribute."""
    from .labelled import coordinate, labelled, xarray

    array = members[name]
    group, _, short_name = name.rpartition("/")
    lengths = dict(zip(_dims(array), array.shape))
    coords = {}
    for key in (*lengths, *str(array.attrs.get("coordinates", "")).split()):
        labels = members.get(f"{group}/{key}".lstrip("/"))
        if isinstance(labels, zarr.Array) and labels is not array:
            dims = _dims(labels) or (key,)
            if labels.shape == tuple(map(lengths.get, dims)):
                coords[key] = coordinate(xarray.Variable(dims, labels[...], _attrs(labels)))
    return labelled(Decoded(stored(array), missing), tuple(lengths), coords, short_name, _attrs(array))


def write(data: Any, path: Path) -> None:
    source = Source(data)
    if path.exists():  # a folder cannot be replaced atomically, and may hold anything
        raise ValueError(f"{path} exists: remove it, or name another store")
    try:
        draft = Path(tempfile.mkdtemp(dir=path.parent, prefix=f".{path.name[:100]}."))
        try:
            chunks = even_chunks(source.shape)
            array = zarr.create_array(draft / "store", shape=source.shape, dtype=source.dtype, chunks=chunks)
            for box in source.boxes(chunks):
                array[box] = source.read(box)
            (draft / "store").rename(path)
        finally:
            shutil.rmtree(draft)
    except OSError as error:
        if error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
