"""What a table's cells mean as labels, however they are spelled."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .axes import Reading
from .dates import DATE, dates
from .numerals import NUMBER, cast, ungrouped

_WHOLE = r"0|-?[1-9][0-9]{0,19}"
_FRACTION = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2})?"
_DURATION = r"-?\d+ days?(?:,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?)?"


def as_text(cells: pd.Series) -> pd.Series:
    """Cells without blanks around them, and with one spelling of each accent. A missing cell is ""."""
    if cells.dtype.kind == "f" and (cells.dropna() % 1 == 0).all():  # pandas makes floats of whole numbers with blanks
        cells = cells.map("{:.0f}".format, na_action="ignore")
    text = cells.astype(str).str.strip().where(cells.notna(), "")
    return text if _is_ascii(text) else text.str.normalize("NFC")


def folded(text: pd.Series) -> pd.Series:
    """Text in the form that ``ignore_case`` compares."""
    return text.str.lower() if _is_ascii(text) else text.str.normalize("NFKC").str.casefold()


def _is_ascii(text: pd.Series) -> bool:
    """Unicode's forms are made a cell at a time, which is slow for a million labels."""
    return bool(pc.all(pc.string_is_ascii(pa.array(text, pa.large_string()))).as_py())


def labels(cells: pd.Series, reading: Reading) -> tuple[np.ndarray, Reading]:
    """Distinct cells as labels: numbers, dates or durations if they all are, and else text, with blanks as ""."""
    if cells.dtype.kind in "biuf" and cells.notna().all():
        return _whole_if_all_are(cells.to_numpy()), reading
    if cells.dtype.kind == "m":
        return _shortest(cells.to_numpy()), reading
    if cells.dtype.kind != "M":
        cells = as_text(cells)
        if (found := _numerals(cells, reading.decimal)) is not None:
            return found, reading
        if _all_are(cells, _DURATION):
            return _shortest(pd.to_timedelta(cells).to_numpy()), reading
        if not _all_are(cells, DATE):
            return cells.to_numpy(object), reading
    times, reading = dates(cells, reading)
    return _shortest(times), reading


def _all_are(text: pd.Series, pattern: str) -> bool:
    filled = text[text != ""]
    return len(filled) > 0 and bool(re.fullmatch(pattern, filled.iloc[0]) and filled.str.fullmatch(pattern).all())


def _whole_if_all_are(array: np.ndarray) -> np.ndarray:
    whole = array.dtype.kind == "f" and (abs(array) < 2**53).all() and (array % 1 == 0).all()
    return array.astype(np.int64) if whole else array


def _numerals(text: pd.Series, decimal: str | None) -> np.ndarray | None:
    """Text as numbers, unless its spelling may mean more than the value does: 007, or the versions 3.9 and 3.10."""
    if (text == "").any():
        return None
    if _all_are(text, _WHOLE):
        short = cast(pa.array(text, pa.large_string()), pa.int64())
        whole = pd.to_numeric(text).to_numpy() if short is None else np.asarray(short)
        return whole if whole.dtype.kind in "iu" else None
    if not text.iloc[0].lstrip("-")[:1].isdecimal():
        return None
    if decimal == ",":
        text = text.str.translate(str.maketrans(",.", ".,"))
    text = text.map(ungrouped)
    if not _all_are(text, _FRACTION):
        return None
    decimals = text.str.extract(r"\.(\d+)")[0].fillna("")
    padded_unevenly = decimals.str.fullmatch(r"\d+0").any() and decimals.str.len().nunique() > 1
    values = np.array(text.tolist(), np.float64)
    if padded_unevenly or len(np.unique(values)) < text.nunique():
        return None
    return _whole_if_all_are(values)


def _shortest(times: np.ndarray) -> np.ndarray:
    """Times or durations in a coarse unit that holds them all, whichever library they came from."""
    known = times[~np.isnat(times)]
    units = ("M8[D]", "M8[s]") if times.dtype.kind == "M" else ("m8[s]", "m8[us]")
    return next((times.astype(unit) for unit in units if (known.astype(unit) == known).all()), times)


def in_order(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, sorted, and each one's place among them. Numerals sort by their value."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    places = np.asarray(pc.rank(pa.array(labels, pa.large_string()), tiebreaker="dense")).astype(np.int64) - 1
    distinct = np.empty(places.max(initial=-1) + 1, object)
    distinct[places] = labels
    if len(distinct) and NUMBER.fullmatch(distinct[-1]):
        order = np.argsort(
            pd.to_numeric(pd.Series(distinct).str.replace(",", "."), errors="coerce").fillna(-np.inf).to_numpy(),
            kind="stable",
        )
        return distinct[order], np.argsort(order)[places]
    return distinct, places
