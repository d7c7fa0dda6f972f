"""Labelled data of the kinds that laboratories measure, with the model that made it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..api.model import CPModel
from ..core import checks
from ..core.algebra import Factors, reconstruct
from ..core.axes import Axes
from ..core.canonical import canonical
from ..core.labelled import labelled
from ..core.scatter import raman_line


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """It unpacks as ``data, truth``."""

    data: Any  #: a LabelledArray
    truth: CPModel
    conditions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  #: what is known of each trial

    def __iter__(self) -> Iterator[Any]:
        return iter((self.data, self.truth))


def _example(values: np.ndarray, factors: Factors, labels: dict[str, Any], **conditions: np.ndarray) -> Example:
    axes = Axes.of(values.shape, list(labels), list(labels.values()))
    found = canonical(factors, 1.0, values.dtype, {})
    truth = dataclasses.replace(CPModel.of(found.weights, found.factors), axes=axes)
    return Example(labelled(values, axes), truth, conditions)


def _peaks(length: int, centres: np.ndarray, widths: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * ((np.arange(length)[:, None] - centres) / widths) ** 2)


def fluorescence(seed: int = 0, samples: int = 60, noise: float = 0.02, *, scatter: bool = False) -> Example:
    """Sample x emission x excitation, of rank 6: smooth, overlapping, single peaks, with wavelengths in nm.

    Args:
        noise: its standard deviation, as a share of the signal's root mean square.
        scatter: add the Rayleigh and Raman bands, as an instrument sees them. Otherwise the cells that Rayleigh
            scatter would spoil are NaN.
    """
    rng = np.random.default_rng(checks.whole(seed, "seed", 0))
    samples, noise = checks.whole(samples, "samples"), checks.amount(noise, "noise")
    emission, excitation = np.arange(300, 600, 2), np.arange(240, 455, 5)
    factors = [
        rng.lognormal(0, 0.6, (samples, 6)),
        _peaks(len(emission), np.linspace(30, 105, 6) + rng.normal(0, 3, 6), rng.uniform(12, 20, 6)),
        _peaks(len(excitation), np.linspace(6, 28, 6) + rng.normal(0, 1.5, 6), rng.uniform(4, 7, 6)),
    ]
    values = reconstruct(factors)
    signal = np.sqrt(np.mean(values**2))
    values += noise * signal * rng.standard_normal(values.shape)
    emitted = emission[:, None]
    if scatter:
        bands = ((excitation, 20, 3.5), (2 * excitation, 6, 3.5), (raman_line(excitation), 1.5, 2.5))  # nm, height, nm
        light = sum(height * np.exp(-0.5 * ((emitted - centre) / width) ** 2) for centre, height, width in bands)
        values += signal * rng.uniform(0.7, 1.3, (samples, 1, 1)) * light
    else:
        values[:, (emitted < excitation + 15) | (abs(emitted - 2 * excitation) < 15)] = np.nan
    names = [f"s{number:02}" for number in range(1, samples + 1)]
    return _example(values, factors, {"sample": names, "emission": emission, "excitation": excitation})


def spikes(seed: int = 0, rate: float = 0.25) -> Example:
    """Poisson counts, neuron x time x trial, of rank 5, with times in ms. Most of their norm is noise.

    One component is in every trial, two follow ``conditions["cue"]``, and two drift. ``rate`` scales the counts.
    """
    rng = np.random.default_rng(checks.whole(seed, "seed", 0))
    if not checks.amount(rate, "rate"):
        raise ValueError("rate must be above 0")
    neurons, bins, trials = 120, 100, 150
    cue, drift = rng.integers(2, size=trials), np.linspace(0, 1, trials)
    by_trial = np.column_stack([np.ones(trials), cue, 1 - cue, drift, 1 - drift]) + 0.1 * rng.random((trials, 5))
    factors = [rate * rng.gamma(0.4, size=(neurons, 5)), _peaks(bins, np.linspace(15, 85, 5), 7), by_trial]
    labels = {"neuron": np.arange(neurons), "time": 20 * np.arange(bins), "trial": np.arange(trials)}
    counts = rng.poisson(reconstruct(factors)).astype(float)
    return _example(counts, factors, labels, cue=np.where(cue, "right", "left"))
