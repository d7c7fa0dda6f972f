"""Axes as JSON, for our own formats."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import TEXT, Axes


def encode(axes: Axes) -> dict[str, Any]:
    def labels(array: np.ndarray) -> dict[str, Any]:
        plain = array.astype(np.int64) if array.dtype.kind in "Mm" else array
        return {"type": "text" if array.dtype == TEXT else array.dtype.name, "values": plain.tolist()}

    stored = [None if array is None else labels(array) for array in axes.labels]
    return {"shape": axes.shape, "names": axes.names, "labels": stored, "base": axes.base}


def decode(stored: dict[str, Any]) -> Axes:
    labels = tuple(
        item and np.array(item["values"], TEXT if item["type"] == "text" else item["type"]) for item in stored["labels"]
    )
    return Axes(
        checks.tensor_shape(stored["shape"]), stored["names"] and tuple(stored["names"]), labels, stored["base"]
    )
