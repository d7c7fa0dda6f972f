"""Finds the means across some modes, and then the scales within others (Bro and Smilde).

In that order both stay true: a fiber lies inside one slice of any other mode, so scaling keeps its mean at zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..core.axes import Axes
from ..core.preprocessing import Preprocessing, fiber_shape
from ..engines.tallies import Tallied, Tally

SETTLED = 1e-6  # the relative change at which modes that disturb each other are left
MOST_ROUNDS = 200  # over those modes. Complete data takes about ten
ROUNDING = 1e-12  # of a mean: what summing a long fiber in float64 may leave
STEPS_LEFT = 100  # times the last change of the means: as much as all the later ones might add up to
TABLES = 4  # beside those that are kept: sums, counts, a step, and a temporary


def working_bytes(shape: Sequence[int], center: Sequence[int], scale: Sequence[int]) -> int:
    sizes = [math.prod(fiber_shape(shape, mode)) for mode in center] + [shape[mode] for mode in scale]
    return 8 * (sum(sizes) + TABLES * max(sizes, default=0))


def measure(
    tally: Tally, axes: Axes, center: Sequence[int], scale: Sequence[int], given: Preprocessing | None = None
) -> Preprocessing:
    """``given``, with the means and scales that the data still has after it."""
    given = given or Preprocessing()
    means, step = _means(tally, center, given.means)
    doubts = [max(ROUNDING, float(np.finfo(tally.dtype).eps)) * abs(means[mode]) for mode in center if scale]
    doubts += [STEPS_LEFT * abs(step)] if scale and step is not None else []
    scales, flat = _scales(tally, scale, Preprocessing(means, given.scales), doubts)
    found = Preprocessing(means, scales)
    return _balanced(tally, axes, found, flat) if len(scale) > 1 else found


def _means(
    tally: Tally, modes: Sequence[int], given: dict[int, np.ndarray]
) -> tuple[dict[int, np.ndarray], np.ndarray | None]:
    """With gaps, centring across one mode disturbs another, so they take turns. The last change then comes too."""
    means, complete, first = dict(given), True, 0.0
    for mode in modes:
        means[mode], counts = _averaged(tally.sums(mode, Preprocessing(means)))
        complete = complete and bool(np.isin(counts, (0, tally.shape[mode])).all())
        first = _peak(means[mode])
    if complete or len(modes) < 2:
        return means, None
    rounding = ROUNDING * _peak(means[modes[0]])
    for mode in list(modes) * MOST_ROUNDS:
        step = _averaged(tally.sums(mode, Preprocessing(means)))[0]
        means[mode] = means[mode] + step
        if mode == modes[-1] and _peak(step) <= max(SETTLED * first, rounding):
            break
    return means, step


def _averaged(tallied: Tallied) -> Tallied:
    sums, counts = _finite(tallied)
    with np.errstate(invalid="ignore"):
        return np.divide(sums, counts, out=sums), counts


def _scales(
    tally: Tally, modes: Sequence[int], given: Preprocessing, doubts: list[np.ndarray]
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
    """With them, which slices are flat: no larger than the means' error, so that there is nothing to scale."""
    scales, flat = dict(given.scales), dict[int, np.ndarray]()
    for mode in modes:
        sizes = _sizes(tally, mode, Preprocessing(given.means, scales))[0]
        doubt = _by_slice(doubts, mode, sizes.shape) / math.prod(float(np.median(other)) for other in scales.values())
        flat[mode] = ~(sizes > doubt)
        typical = 1.0 if flat[mode].all() else np.median(sizes[~flat[mode]])
        # What rounding leaves of a constant slice must stay small beside the other slices.
        scales[mode] = np.where(flat[mode], np.maximum(typical, STEPS_LEFT * doubt), sizes)
    return scales, flat


def _balanced(tally: Tally, axes: Axes, first: Preprocessing, flat: dict[int, np.ndarray]) -> Preprocessing:
    """Scaling one mode disturbs another, so they take turns until none changes.

    A flat slice lowers every size in the other modes. Each mode's sizes can then be made equal, but not all to 1.
    """
    if any(slices.all() for slices in flat.values()):
        return first
    modes, scales, targets, calm = list(flat), dict(first.scales), {}, 0
    for mode in modes * MOST_ROUNDS:
        sizes, counts = _sizes(tally, mode, Preprocessing(first.means, scales))
        targets[mode] = math.sqrt(np.average(np.square(sizes), weights=counts * ~flat[mode]))
        changes = np.where(flat[mode], 1.0, sizes / targets[mode])
        scales[mode] = scales[mode] * changes
        calm = calm + 1 if _peak(changes - 1) <= SETTLED else 0
        if calm >= len(modes) - 1 and len(targets) == len(modes):
            return Preprocessing(first.means, scales, targets)
    names = " and ".join(map(axes.name, modes))
    raise ValueError(f"scale finds no way to give the slices of {names} one size at once: scale within one mode")


def _sizes(tally: Tally, mode: int, preprocessing: Preprocessing) -> Tallied:
    """Each slice's root mean square, or 0 if it has no known cell."""
    norms, counts = _finite(tally.norms(mode, preprocessing))
    return norms / np.sqrt(np.maximum(counts, 1)), counts


def _by_slice(tables: list[np.ndarray], mode: int, shape: tuple[int, ...]) -> np.ndarray:
    """The largest entry that each slice has in any of them."""
    largest, others = np.zeros(shape), tuple(other for other in range(len(shape)) if other != mode)
    for table in tables:
        largest = np.fmax(largest, np.fmax.reduce(table, axis=others, keepdims=True))
    return largest


def _finite(tallied: Tallied) -> Tallied:
    if not np.isfinite(tallied[0]).all():
        raise ValueError("center and scale need finite data, but some cells are infinite or too large to add up")
    return tallied


def _peak(table: np.ndarray) -> float:
    return float(np.nanmax(abs(table), initial=0))
