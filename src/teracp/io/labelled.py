"""A store's array with its modes' names and labels, as a lazy xarray."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..core.decoded import Decoded
from ..core.stores import ENCODING, file_of
from ..machine.extras import optional

xarray = optional("xarray", "files", "reading labelled arrays")
indexing = xarray.core.indexing


class _Backend(xarray.backends.BackendArray):  # type: ignore[name-defined]
    """Over a Zarr array or an xarray variable, either of which takes a list of rows for each mode."""

    def __init__(self, array: Decoded) -> None:
        self._array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        raw = self._array.stored.array
        return self._array.decode(getattr(raw, "oindex", raw)[key])


def labelled(
    array: Decoded, dims: Sequence[Hashable], coords: Mapping[Any, Any], name: Hashable, attrs: Mapping[str, Any]
) -> Any:
    """The result keeps nothing of the store's encoding but its layout, so that it is not decoded twice."""
    values = indexing.LazilyIndexedArray(_Backend(array))
    values = indexing.CopyOnWriteArray(values)
    attrs = {key: value for key, value in attrs.items() if key not in ENCODING}
    result = xarray.DataArray(xarray.Variable(dims, values), coords, name=name, attrs=attrs)
    result.encoding["preferred_chunks"] = {dims[mode]: array.chunks[mode] for mode in array.storage_order}
    if source := file_of(array.stored.array):
        result.encoding["source"] = source
    return result


def coordinate(variable: Any) -> Any:
    """A coordinate as stored, decoded. Times that name no date, such as "months since", stay numbers."""
    dataset = xarray.Dataset({"coordinate": variable.to_base_variable()})
    try:
        return xarray.decode_cf(dataset)["coordinate"].variable
    except (ValueError, OverflowError):
        return xarray.decode_cf(dataset, decode_times=False)["coordinate"].variable
