"""Axes as JSON, for our own formats."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import TEXT, Axes, Reading


def encode(axes: Axes) -> dict[str, Any]:
    def labels(array: np.ndarray) -> dict[str, Any]:
        plain = array.astype(np.int64) if array.dtype.kind in "Mm" else array
        return {"type": "text" if array.dtype == TEXT else array.dtype.name, "values": plain.tolist()}

    stored = [None if array is None else labels(array) for array in axes.labels]
    # Fields that are not set are left out, since a release refuses a file with one that it does not know.
    readings = axes.readings and [reading.given() for reading in axes.readings]
    return {"shape": axes.shape, "names": axes.names, "labels": stored, "base": axes.base, "readings": readings}


def decode(stored: dict[str, Any]) -> Axes:
    labels = tuple(
        item and np.array(item["values"], TEXT if item["type"] == "text" else item["type"]) for item in stored["labels"]
    )
    names = stored["names"] and tuple(stored["names"])
    readings = tuple(Reading(**fields) for fields in stored.get("readings") or ())
    return Axes(checks.tensor_shape(stored["shape"]), names, labels, stored["base"], readings or None)
