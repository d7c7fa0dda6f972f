"""Finds labels among a mode's rows, however they are typed or spelled."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from . import cells, dates
from .axes import TEXT, Axes, Reading
from .columns import BadCell, as_series, distinct_cells
from .numerals import NUMBER, ungrouped


def indices_of(axes: Axes, mode: int, wanted: Any, binned: bool = True) -> np.ndarray:
    """The index along a mode of each label, or -1. A mode without labels goes by the numbers that its file used.

    Cells are read as ``load`` read the mode's column. So times fall into its bins, unless ``binned`` is False.
    """
    codes, distinct = distinct_cells(as_series(wanted))
    labels, reading = axes.labels[mode], axes.reading(mode)
    if labels is None or not axes.labelled(mode):
        numbers, whole = _whole_numbers(distinct, np.dtype(np.int64), None)
        within = whole & (numbers >= axes.base) & (numbers - axes.base < axes.shape[mode])
        return np.where(within, numbers - axes.base, -1)[codes]
    try:
        return _find(labels, distinct, reading if binned else reading._replace(unit=None))[codes]
    except BadCell as bad:
        raise ValueError(f"{axes.name(mode)}: {bad.args[1]}") from None
    except pd.errors.InvalidIndexError:
        raise ValueError(f"{axes.name(mode)} has repeated labels, so give its rows by index") from None


def _find(labels: np.ndarray, asked: pd.Series, reading: Reading) -> np.ndarray:
    kind = labels.dtype.kind
    if reading.unit in dates.CYCLES:
        asked = _in_cycle(asked, reading, reading.unit)
    if kind in "iu":
        keys, sound = _whole_numbers(asked, labels.dtype, reading.decimal)
    elif kind in "fMm":
        keys = {"f": _fractions, "M": _times, "m": _durations}[kind](asked, reading)
        # What could not be read is NaN or NaT, as a blank is, and must not be taken for the blank label.
        sound = ~np.isnan(keys)
        if not sound.all():
            sound[~sound] = cells.as_text(asked[~sound]).isin(["", "NaT"])
        common = labels.dtype if kind == "f" else np.result_type(labels, keys)
        labels, keys = labels.astype(common, copy=False), keys.astype(common)
    else:
        return _find_text(labels.astype(TEXT, copy=False).astype(object), asked, reading.ignore_case or kind == "b")
    return np.where(sound, pd.Index(labels).get_indexer(keys), -1)


def _number(cell: Any, decimal: str | None) -> int | float:
    """A cell's value, exact if it is whole, or NaN."""
    text = str(cell).strip()
    if decimal == "," and "," in text:
        text = text.replace(".", " ").replace(",", ".")
    text = ungrouped(text)
    if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|-?inf", text) else np.nan


def _whole_numbers(asked: pd.Series, dtype: np.dtype, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The cells as integers of a type, and which of them are such."""
    if asked.dtype.kind in "iuf" and not asked.hasnans:
        numbers = asked.to_numpy()
    else:
        numbers = np.array([_number(cell, decimal) for cell in asked.tolist()], object)
    with np.errstate(invalid="ignore"):
        sound = (numbers >= np.iinfo(dtype).min) & (numbers <= np.iinfo(dtype).max) & (numbers % 1 == 0)
    return np.where(sound, numbers, 0).astype(dtype), sound


def _fractions(asked: pd.Series, reading: Reading) -> np.ndarray:
    if asked.dtype == np.float64:
        return asked.to_numpy()
    # By way of text, a float32's 290.1 is 290.1, and not 290.100006.
    return np.array([_number(cell, reading.decimal) for cell in asked.array], np.float64)


def _times(asked: pd.Series, reading: Reading) -> np.ndarray:
    times, settled = dates.dates(asked, reading, strict=False)
    if reading.column is None and (settled.zone or isinstance(asked.dtype, pd.DatetimeTZDtype)):
        # With no table behind them, the labels may show UTC, as xarray's do, or a local clock.
        raise BadCell(0, "the model's times have no time zone, so give yours without one, on the same clock")
    return dates.binned(times, reading.unit) if reading.unit else times


def _in_cycle(asked: pd.Series, reading: Reading, unit: str) -> pd.Series:
    """Times as their weekdays or hours of the day. Cells that are such labels already, or are no times, stay."""
    text = cells.as_text(asked)
    times = dates.dates(asked, reading, strict=False)[0]
    is_time = ~np.isnat(times) & (text.str.len() > len("23")).to_numpy()
    return text.mask(is_time, dates.binned(times, unit).astype(str))


def _durations(asked: pd.Series, reading: Reading) -> np.ndarray:
    if asked.dtype.kind == "m":
        return asked.to_numpy()
    text = cells.as_text(asked)
    bare = text.str.fullmatch(NUMBER.pattern)  # pandas would take a number for nanoseconds
    return pd.to_timedelta(text.mask(bare, ""), errors="coerce").to_numpy()


def _find_text(labels: np.ndarray, asked: pd.Series, ignore_case: bool) -> np.ndarray:
    """Each cell as it is or, failing that, tidied as ``load`` tidies it."""
    known = pd.Index(labels, object)
    exact = [str(cell) for cell in asked.tolist()]
    rows = np.where(asked.isna(), -1, known.get_indexer(pd.Index(exact, object)))
    if (left := rows < 0).any():
        text = cells.as_text(asked[left])
        if ignore_case:
            known, text = pd.Index(cells.folded(pd.Series(labels))), cells.folded(text)
        rows[left] = known.get_indexer(text)
    return rows
