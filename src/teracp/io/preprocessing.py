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
    scales = {f"scales_{mode}": table for mode, table in preprocessing.scales.items()}
    return means | scales | {f"size_{mode}": np.array([size]) for mode, size in preprocessing.sizes.items()}


def decode(arrays: Mapping[str, Any], shape: tuple[int, ...]) -> Preprocessing | None:
    means, scales, sizes = {}, {}, {}
    for mode in range(len(shape)):
        if f"means_{mode}" in arrays:
            means[mode] = np.asarray(arrays[f"means_{mode}"], np.float64).reshape(fiber_shape(shape, mode))
        if f"scales_{mode}" in arrays:
            scales[mode] = np.asarray(arrays[f"scales_{mode}"], np.float64).reshape(slice_shape(shape, mode))
        if f"size_{mode}" in arrays:
            sizes[mode] = float(arrays[f"size_{mode}"][0])
    return Preprocessing(means, scales, sizes) if means or scales else None
