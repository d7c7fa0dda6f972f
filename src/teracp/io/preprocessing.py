"""A model's means and scales as named arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.preprocessing import Preprocessing, fiber_shape, slice_shape


def encode(preprocessing: Preprocessing | None) -> dict[str, np.ndarray]:
    if preprocessing is None:
        return {}
    means = {f"means_{mode}": table for mode, table in preprocessing.means.items()}
    return means | {f"scales_{mode}": table for mode, table in preprocessing.scales.items()}


def decode(arrays: Mapping[str, Any], shape: tuple[int, ...]) -> Preprocessing | None:
    means, scales = {}, {}
    for mode in range(len(shape)):
        if f"means_{mode}" in arrays:
            means[mode] = np.asarray(arrays[f"means_{mode}"], np.float64).reshape(fiber_shape(shape, mode))
        if f"scales_{mode}" in arrays:
            scales[mode] = np.asarray(arrays[f"scales_{mode}"], np.float64).reshape(slice_shape(shape, mode))
    return Preprocessing(means, scales) if means or scales else None
