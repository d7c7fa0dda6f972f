"""netCDF files, with their groups."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ..core.decoded import Decoded
from ..core.stores import stored
from ..machine.extras import optional
from .labelled import coordinate, labelled, xarray
from .variables import choose, is_numeric


def read(path: Path, variable: str | None = None, missing: Sequence[float] | None = None) -> Any:
    optional("netCDF4", "files", "netCDF")
    groups = xarray.open_groups(
        path, engine="netcdf4", cache=False, mask_and_scale=False, decode_times=False, decode_timedelta=False
    )
    groups = {PurePosixPath("/", name): group for name, group in groups.items()}
    arrays = {
        str(place / name).lstrip("/"): array
        for place, group in groups.items()
        for name, array in group.data_vars.items()
        if is_numeric(array)
    }
    name = choose({name: array.ndim for name, array in arrays.items()}, variable, path)
    array = arrays[name]
    coords = dict(array.coords.variables)
    for place in PurePosixPath("/", name).parents:  # a group inherits the coordinates of those around it
        for dim, length in array.sizes.items():
            if dim in groups[place].coords and groups[place][dim].shape == (length,):
                coords.setdefault(dim, groups[place][dim].variable)
    coords = {key: coordinate(labels) for key, labels in coords.items()}
    return labelled(Decoded(stored(array.variable), missing), array.dims, coords, array.name, array.attrs)
