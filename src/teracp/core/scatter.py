"""The light that a solvent scatters into an excitation-emission matrix, which no CP component describes."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from . import checks
from .axes import Axes
from .foreign import as_tensor
from .labelled import labelled
from .source import Source
from .tensor import SparseTensor

WATER_SHIFT = 3400e-7  # per nm: the Raman shift of water's O-H stretch, 3400 per cm
WAVELENGTHS = (150, 2500)  # nm. Labels outside what a spectrometer covers are something else
BELOW = ("keep", "zero", "missing")
NAMES = {"emission": r"em(ission|ax|wl)?(?![a-z])", "excitation": r"ex(c|citation|ax|wl)?(?![a-z])"}


def mask_scatter(
    X: Any,
    rayleigh: float = 15.0,
    raman: float = 10.0,
    *,
    below: str = "keep",
    emission: int | str | None = None,
    excitation: int | str | None = None,
) -> Any:
    """A copy of labelled fluorescence data, with NaN in the scatter bands.

    Args:
        X: dense data with two modes that are labelled by wavelength, in nm.
        rayleigh: the half-width in nm of the bands at the excitation wavelength and at twice it. 0 keeps them.
        raman: the same for water's Raman band and its second order.
        below: for the cells past the Rayleigh band, where emission is below excitation: "keep", "zero" or
            "missing". Without them, nothing stops a component from growing a second peak there.
        emission, excitation: those modes. By default they go by their names, such as "Em" and "Ex", and failing
            that, emission is the one with the longer wavelengths.
    """
    rayleigh, raman = checks.amount(rayleigh, "rayleigh"), checks.amount(raman, "raman")
    if below not in BELOW:
        raise ValueError(f"below must be 'keep', 'zero' or 'missing', not {below!r}")
    data, axes = as_tensor(X)
    if isinstance(data, SparseTensor):
        raise TypeError("mask_scatter takes dense data, not a SparseTensor")
    modes = wavelength_modes(axes, emission, excitation)
    emitted, exciting = (_along(axes, mode) for mode in modes)
    scattered = np.zeros((emitted - exciting).shape, bool)
    for centre, width in ((exciting, rayleigh), (raman_line(exciting), raman)):
        for order in (1, 2):
            scattered |= abs(emitted - order * centre) < width
    values = Source(data).whole()
    if below != "keep":
        np.copyto(values, 0 if below == "zero" else np.nan, where=(emitted < exciting) & ~np.isnan(values))
    np.copyto(values, np.nan, where=scattered)
    return X.drop_encoding().copy(data=values) if hasattr(X, "dims") else labelled(values, axes)


def raman_line(excitation: np.ndarray) -> np.ndarray:
    return 1 / (1 / excitation - WATER_SHIFT)


def _along(axes: Axes, mode: int) -> np.ndarray:
    """A mode's wavelengths, shaped to broadcast against the data."""
    return np.expand_dims(axes.row_labels(mode).astype(float), [m for m in range(len(axes.shape)) if m != mode])


def _in_nanometres(labels: np.ndarray | None) -> bool:
    if labels is None or labels.dtype.kind not in "iuf":
        return False
    return bool(WAVELENGTHS[0] <= labels.min() and labels.max() <= WAVELENGTHS[1])


def named_mode(axes: Axes, role: str) -> int | None:
    """The one mode whose name says "emission", or "excitation"."""
    modes = [mode for mode, name in enumerate(axes.names or ()) if re.match(NAMES[role], name, re.IGNORECASE)]
    return modes[0] if len(modes) == 1 else None


def wavelength_modes(axes: Axes, emission: int | str | None, excitation: int | str | None) -> tuple[int, int]:
    """The emission mode and the excitation mode."""
    spectral = [mode for mode, labels in enumerate(axes.labels) if _in_nanometres(labels)]
    if len(spectral) < 2:
        raise ValueError(
            "masking scatter needs two modes that are labelled by wavelength, in nm: give `axes` when loading the data"
        )
    first = named_mode(axes, "emission") if emission is None else axes.number(emission)
    second = named_mode(axes, "excitation") if excitation is None else axes.number(excitation)
    for mode in (first, second):
        if mode is not None and mode not in spectral:
            raise ValueError(f"the labels of {axes.name(mode)} are not wavelengths in nm")
    others = [mode for mode in spectral if mode not in (first, second)]
    if len(spectral) == 2 and len(others) == 1:
        first, second = (others[0] if mode is None else mode for mode in (first, second))
    elif len(spectral) == 2 and len(others) == 2:
        ends = np.array([[axes.row_labels(mode).min(), axes.row_labels(mode).max()] for mode in others], float)
        longer = np.sign(ends[0] - ends[1]).sum()
        if longer:
            first, second = others if longer > 0 else others[::-1]
    if first is None or second is None or first == second:
        raise ValueError("cannot tell which mode is emission and which is excitation: name them so")
    return first, second
