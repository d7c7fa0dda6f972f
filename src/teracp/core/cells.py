"""What a table's cells mean: labels, numbers and dates, however they are spelled."""

from __future__ import annotations

import datetime
import re
import warnings

import numpy as np
import pandas as pd

from .axes import Reading

BINS = {"hour": "h", "day": "D", "week": "W", "month": "M"}
NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?")
UNKNOWN = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-")
_WHOLE = r"0|-?[1-9][0-9]{0,19}"
_FRACTION = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2})?"
_GROUPED = re.compile("-?[1-9][0-9]{0,2}(?:[, \u00a0\u202f'][0-9]{3})+[.][0-9]+")
_DURATION = r"-?\d+ days?(?:,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?)?"
_OFFSET = r":\d\d[.\d]*\s*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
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
    if (unknown | text.str.lower().isin(["true", "false"])).all():
        return np.where(unknown, np.nan, text.str.lower() == "true")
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


def as_text(cells: pd.Series) -> pd.Series:
    """Cells without blanks around them, and with one spelling of each accent. A missing cell is ""."""
    if cells.dtype.kind == "f" and (cells.dropna() % 1 == 0).all():  # pandas makes floats of whole numbers with blanks
        cells = cells.map("{:.0f}".format, na_action="ignore")
    return cells.astype(str).str.strip().where(cells.notna(), "").str.normalize("NFC")


def folded(text: pd.Series) -> pd.Series:
    """Text in the form that ``ignore_case`` compares."""
    return text.str.normalize("NFKC").str.casefold()


def dates(cells: pd.Series, reading: Reading, strict: bool = True) -> tuple[np.ndarray, Reading]:
    """Distinct cells as times, and the reading with what they settled of its zone and of the day's place.

    Without a zone to go by, zoned times keep their own clock, and text with an offset becomes UTC.
    A blank is NaT. So is what does not look like a date, unless ``strict``.
    """
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        cells = cells.dt.tz_convert(reading.zone or cells.dt.tz)
        reading = reading._replace(zone=reading.zone or _zone_name(cells.dt.tz))
    if cells.dtype.kind == "M":
        return cells.dt.tz_localize(None).to_numpy(), reading
    text = cells.astype(str).str.strip().where(cells.notna(), "")
    parsed = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us").copy()
    others = parsed.isna() & (text != "" if strict else text.str.match(_DATE))
    if others.any():
        reading = reading._replace(dayfirst=_day_first(text[others], reading.dayfirst))
        parsed[others] = _spelled_dates(text[others], bool(reading.dayfirst))
    times = parsed.dt.tz_localize(None)
    if reading.zone not in (None, "UTC"):
        times = times.mask(text.str.contains(_OFFSET), parsed.dt.tz_convert(reading.zone).dt.tz_localize(None))
    elif text[text != ""].head(1).str.contains(_OFFSET).any():
        reading = reading._replace(zone="UTC")
    return times.to_numpy(), reading


def _zone_name(zone: datetime.tzinfo) -> str | None:
    """A name by which pandas finds the zone again. Those of dateutil have none."""
    if isinstance(zone, datetime.timezone):
        return str(datetime.timezone(zone.utcoffset(None)))
    return getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo, pytz


def _day_first(text: pd.Series, given: bool | None) -> bool | None:
    """Whether the day comes before the month, or None if no date depends on it."""
    if given is not None:
        return given
    parts = text.str.extract(_DAY_AND_MONTH)
    first, second = parts[0].astype(float), parts[2].astype(float)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).any())
    if (parts[1] == ".").any():
        return True
    if (open_ := first.notna() & (first != second)).any():
        raise _first(open_, text, "may have the day or the month first: set `dayfirst`")
    return None


def _spelled_dates(text: pd.Series, dayfirst: bool) -> pd.Series:
    parts = text.str.extract(_DAY_AND_MONTH)
    first, second = parts[0].astype(float), parts[2].astype(float)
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


def labels(cells: pd.Series, reading: Reading) -> tuple[np.ndarray, Reading]:
    """Distinct cells as labels: numbers, dates or durations if they all are, and else text, with blanks as ""."""
    if unit := reading.unit:
        times, reading = dates(cells, reading)
        return binned(times, unit), reading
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
        if not _all_are(cells, _DATE):
            return cells.to_numpy(object), reading
    times, reading = dates(cells, reading)
    return _shortest(times), reading


def _all_are(text: pd.Series, pattern: str) -> bool:
    filled = text[text != ""]
    return len(filled) > 0 and bool(re.fullmatch(pattern, filled.iloc[0]) and filled.str.fullmatch(pattern).all())


def _whole_if_all_are(array: np.ndarray) -> np.ndarray:
    whole = array.dtype.kind == "f" and (abs(array) < 2**53).all() and (array % 1 == 0).all()
    return array.astype(np.int64) if whole else array


def ungrouped(text: str) -> str:
    """1,000.25 as 1000.25. Only the decimal point shows what the other marks are, so 1,000 stays."""
    return re.sub("[, \u00a0\u202f']", "", text) if _GROUPED.fullmatch(text) else text


def _numerals(text: pd.Series, decimal: str | None) -> np.ndarray | None:
    """Text as numbers, unless its spelling may mean more than the value does: 007, or the versions 3.9 and 3.10."""
    if (text == "").any():
        return None
    if _all_are(text, _WHOLE):
        whole = pd.to_numeric(text).to_numpy()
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
    distinct, places = np.unique(labels, return_inverse=True)
    if distinct.dtype == object and len(distinct) and NUMBER.fullmatch(distinct[-1]):
        order = np.argsort(
            pd.to_numeric(pd.Series(distinct).str.replace(",", "."), errors="coerce").fillna(-np.inf).to_numpy(),
            kind="stable",
        )
        return distinct[order], np.argsort(order)[places]
    return distinct, places
