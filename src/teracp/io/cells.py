"""What a table's cells mean: labels, numbers and dates, however they are spelled."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd

BINS = {"hour": "h", "day": "D", "week": "W", "month": "M"}
NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?")
UNKNOWN = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-")
_WHOLE = r"0|-?[1-9]\d{0,17}"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]\d{2,4}\b"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_DATE = (
    r"(?i)(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}([-/])\d{1,2}\1(?:\d{4}|\d\d)|\d{1,2}\.\d{1,2}\.\d{4}"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})(?:[ T]\d{{1,2}}:\d\d.*)?"
)


class BadCell(ValueError):
    """The arguments are the place of a cell among the distinct ones, and what is wrong with it."""


def _first(bad: pd.Series, cells: pd.Series, problem: str) -> BadCell:
    place = int(bad.idxmax())
    return BadCell(place, f"{cells[place]!r} {problem}")


def numbers(cells: pd.Series, decimal: str | None, semicolons: bool) -> np.ndarray:
    """Distinct cells as floats, NaN where unknown. One decimal mark must serve them all."""
    cells = cells.astype(str).str.strip()
    text = cells.str.replace("\u2212", "-").str.replace("(?<=\\d)[ \u00a0\u202f'](?=\\d{3}(?:\\D|$))", "", regex=True)
    unknown = text.str.lower().isin(UNKNOWN)
    readings = {}
    for mark in decimal or ".,":
        other = "," if mark == "." else "."
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?")
        plain = text.mask(grouped, text.str.replace(other, "")).mask(
            ~grouped & text.str.contains(other, regex=False), "?"
        )
        plain = plain.str.replace(mark, ".")
        valid = plain.str.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
        readings[mark] = np.array(plain.where(valid, "nan").tolist(), np.float64)
    faults = {mark: ~unknown & ~np.isfinite(reading) for mark, reading in readings.items()}
    sound = [reading for mark, reading in readings.items() if not faults[mark].any()]
    if not sound:
        raise _first(min(faults.values(), key=sum), cells, "is not a finite number")
    differ = pd.Series(sound[0] != sound[-1]) & ~unknown.to_numpy()
    if differ.any() and (semicolons or text.str.contains(",").any()):
        raise _first(differ, cells, "may have a decimal mark or a thousands separator: set `decimal` to '.' or ','")
    return sound[0]


def dates(cells: pd.Series, dayfirst: bool | None) -> np.ndarray:
    """Distinct cells as times, NaT where blank. Times with an offset become UTC."""
    if cells.dtype.kind == "M":
        return pd.to_datetime(cells).dt.tz_localize(None).to_numpy()
    text = cells.astype(str).str.strip().where(cells.notna(), "")
    parsed = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us").copy()
    if (others := parsed.isna() & (text != "")).any():
        parsed[others] = _spelled_dates(text[others], dayfirst)
    return parsed.dt.tz_localize(None).to_numpy()


def _spelled_dates(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    parts = text.str.extract(_DAY_AND_MONTH)
    first, second = parts[0].astype(float), parts[2].astype(float)
    if dayfirst is None:
        dayfirst = bool((first > 12).any() or (not (second > 12).any() and (parts[1] == ".").any()))
        if not dayfirst and not (second > 12).any() and (open_ := first.notna() & (first != second)).any():
            raise _first(open_, text, "may have the day or the month first: set `dayfirst`")
    if (impossible := (second if dayfirst else first) > 12).any():
        raise _first(impossible, text, f"does not have the {'day' if dayfirst else 'month'} first, as other dates do")
    parsed, plausible = pd.Series(pd.NaT, text.index, "datetime64[us, UTC]"), text.str.match(_DATE)
    with warnings.catch_warnings(action="ignore"):
        for some, swap in ((plausible & first.notna(), dayfirst), (plausible & first.isna(), False)):
            if some.any():
                found = pd.to_datetime(text[some], format="mixed", dayfirst=swap, errors="coerce", utc=True)
                parsed[some] = found.dt.as_unit("us")
    if parsed.isna().any():
        raise _first(parsed.isna(), text, "is not a date")
    return parsed


def binned(times: np.ndarray, unit: str) -> np.ndarray:
    """Each time's hour, day or month, or the Monday of its week."""
    if unit != "week":
        return times.astype(f"M8[{BINS[unit]}]")
    three_days = np.timedelta64(3, "D")  # NumPy's weeks start on a Thursday
    return (times + three_days).astype("M8[W]").astype("M8[D]") - three_days


def labels(cells: pd.Series, dayfirst: bool | None) -> np.ndarray:
    """Distinct cells as labels: whole numbers or dates if they all are, and else text, with blanks as ""."""
    if cells.dtype.kind in "biuf" and cells.notna().all():
        array = cells.to_numpy()
        return (
            array.astype(np.int64)
            if array.dtype.kind == "f" and (array % 1 == 0).all() and (abs(array) < 2**53).all()
            else array
        )
    if cells.dtype.kind == "f" and (cells.dropna() % 1 == 0).all():  # pandas makes floats of whole numbers with blanks
        cells = cells.map("{:.0f}".format, na_action="ignore")
    if cells.dtype.kind == "M":
        return _shortest(dates(cells, dayfirst))
    text = cells.astype(str).str.strip().where(cells.notna(), "").str.normalize("NFC")  # one spelling of an accent
    if text.str.fullmatch(_WHOLE).all():
        return np.array(text.tolist(), np.int64)
    if (text != "").any() and text[text != ""].str.fullmatch(_DATE).all():
        return _shortest(dates(text, dayfirst))
    return text.to_numpy(object)


def _shortest(times: np.ndarray) -> np.ndarray:
    known = times[~np.isnat(times)]
    return next((times.astype(unit) for unit in ("M8[D]", "M8[s]") if (known.astype(unit) == known).all()), times)


def in_order(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, sorted, and each one's place among them. Numerals sort by their value."""
    distinct, places = np.unique(labels, return_inverse=True)
    if distinct.dtype == object and len(distinct) and NUMBER.fullmatch(distinct[-1]):
        order = np.argsort(
            pd.to_numeric(pd.Series(distinct).str.replace(",", "."), errors="coerce").fillna(-np.inf).to_numpy(),
            kind="stable",
        )
        return distinct[order], np.argsort(order)[places]
    return distinct, places
