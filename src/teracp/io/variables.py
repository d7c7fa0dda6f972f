"""Which of a file's arrays is the tensor."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

MOST_LISTED = 30  # names in one message


def is_numeric(item: Any) -> bool:
    return hasattr(item, "ndim") and item.dtype.kind in "biufc"


def _listed(names: Collection[str]) -> str:
    rest = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(list(names)[:MOST_LISTED]) + rest


def choose(orders: Mapping[str, int], variable: str | None, path: Path, secondary: Collection[str] = ()) -> str:
    """The variable that was asked for, or else the one of highest order. ``secondary`` ones must be asked for."""
    if variable is not None:
        if not isinstance(variable, str):
            raise TypeError(f"variable must be a name, not {variable!r}")
        if variable.strip("/") not in orders:
            raise ValueError(f"{path} has no array {variable!r}: it has {_listed(orders) or 'none'}")
        return variable.strip("/")
    orders = {name: order for name, order in orders.items() if name not in secondary}
    if not orders:
        raise ValueError(f"{path} holds no array of numbers")
    most = max(orders.values())
    highest = [name for name, order in orders.items() if order == most]
    if len(highest) > 1:
        raise ValueError(
            f"{path} holds several arrays of the same order ({_listed(highest)}): pick one with `variable`"
        )
    return highest[0]
