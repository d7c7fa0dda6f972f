"""What each mode is, for drawing: something continuous, a set of things, or a run of repeats."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.model import Model

KINDS = ("line", "bars", "points", "top")
BARS = 8  # rows that can each have their label, and that "top" shows
MOST_BARS = 500  # beyond this, a bar is thinner than a printed line
SMOOTH = 0.5  # the correlation between neighbouring rows above which a mode without labels is continuous
DAYS = 366  # a table's column with more whole numbers than a year has days holds ids

_REPEATS = re.compile(r"(trial|repeat|repetition|replicate|session|run|epoch)s?([ _]?(id|number))?", re.IGNORECASE)
_THINGS = re.compile(
    r"(neuron|unit|cell|roi|sample|subject|patient|channel|electrode|sensor|station|gene)s?([ _]?(id|number))?",
    re.IGNORECASE,
)
_CALENDAR = re.compile(r"(-?\d{4,})-(\d\d)-(\d\d)(?:[ T](\d\d):(\d\d):(\d\d)[.\d]*)?")


def kinds_of(model: Model, given: Mapping[Any, str] | None = None) -> list[str]:
    kinds = [_kind(model, mode) for mode in range(len(model.shape))]
    for key, kind in (given or {}).items():
        if kind not in KINDS:
            raise ValueError(f"a mode is drawn as {', '.join(map(repr, KINDS))}, not {kind!r}")
        kinds[model.axes.number(key)] = kind
    return kinds


def _kind(model: Model, mode: int) -> str:
    name, labels, length = model.axes.name(mode), model.labels[mode], model.axes.kept[mode]
    dense = model.info.nnz is None
    if _REPEATS.fullmatch(name):
        return "points"
    if _THINGS.fullmatch(name):
        return "bars" if length <= MOST_BARS else "points"
    if labels is None:
        if length > BARS and (dense or length <= DAYS) and _is_smooth(model.factors[mode]):
            return "line"
    elif model.axes.labelled(mode) and positions(labels) is not None and length > 2:
        ids = labels.dtype.kind in "biu" and not dense and not BARS < length <= DAYS
        if not ids:
            return "line"
    if length <= BARS or (dense and length <= MOST_BARS):
        return "bars"
    return "points" if dense else "top"


def _is_smooth(factor: np.ndarray) -> bool:
    centred = factor - factor.mean(axis=0, dtype=np.float64)
    return bool((centred[1:] * centred[:-1]).sum() >= SMOOTH * np.square(centred).sum())


def positions(labels: np.ndarray) -> np.ndarray | None:
    """Where the rows lie along an axis, or None for text. Dates of a climate model's calendar become years."""
    if labels.dtype.kind == "m":
        return labels / np.timedelta64(1, duration_unit(labels))
    if labels.dtype.kind in "biufM":
        return labels
    parts = []
    for label in labels.tolist():
        if not (match := _CALENDAR.fullmatch(label)):
            return None
        parts.append([float(part or 0) for part in match.groups()])
    year, month, day, hour, minute, second = np.transpose(parts)
    days = day - 1 + (hour + (minute + second / 60) / 60) / 24
    return year + (month - 1 + days / day.max().clip(min=30)) / 12


def duration_unit(labels: np.ndarray) -> Any:
    """The longest unit of which the durations span several."""
    longest = abs(labels[~np.isnat(labels)]).max(initial=np.timedelta64(0, "s"))
    return next((unit for unit in ("D", "h", "m", "s", "ms") if longest >= np.timedelta64(3, unit)), "us")


def map_modes(model: Model, given: Any) -> tuple[int, int] | None:
    """The modes up and across a map. By default only latitude and longitude make one."""
    if given is None:
        patterns = ("lat(itude)?", "lon(gitude)?")
        found = [[m for m, name in enumerate(model.modes or ()) if re.fullmatch(p, name, re.I)] for p in patterns]
        return (found[0][0], found[1][0]) if all(found) else None
    if given is False:
        return None
    if given is True:
        modes = [mode for mode, kind in enumerate(kinds_of(model)) if kind == "line"]
    else:
        modes = [model.axes.number(mode) for mode in given]
    if len(set(modes)) != 2 or len(modes) != 2:
        raise ValueError("a map needs two modes: name the one that goes up, and the one that goes across")
    return modes[0], modes[1]
