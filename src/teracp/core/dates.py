"""Dates and times as tables spell them, and the bins that they fall into."""

from __future__ import annotations

import datetime
import warnings

import numpy as np
import pandas as pd

from .axes import Reading
from .columns import first_bad

PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "year": "Y"}
CYCLES = ("weekday", "hour_of_day")
BINS = (*PERIODS, *CYCLES)
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
EPOCHS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # ticks in a second
#: The numbers that are times since 1970 without being called so: seconds from 1973 on, and milliseconds from 2001.
#: 20240131, 202401311200 and 20240131120000 lie outside.
EVIDENT_EPOCHS = {"s": (1e8, 1e10), "ms": (1e12, 1e13)}
LAST_SECOND = 9e9  # either side of 1970: as far as pandas' times reach in every version
_COMPACT_HOUR = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])"
_OFFSET = r":\d\d[.\d]*\s*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]\d{2,4}\b"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
DATE = (
    r"(?i)(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}([-/])\d{1,2}\1(?:\d{4}|\d\d)|\d{1,2}\.\d{1,2}\.\d{4}"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})(?:[ T]\d{{1,2}}:\d\d.*)?"
)


def dates(cells: pd.Series, reading: Reading, strict: bool = True) -> tuple[np.ndarray, Reading]:
    """Distinct cells as times, and the reading with what they settled of its zone and of the day's place.

    Without a zone to go by, zoned times keep their own clock, and text with an offset becomes UTC.
    Numbers that are to be binned may count from 1970, in UTC.
    A blank is NaT. So is what does not look like a date, unless ``strict``.
    """
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        cells = cells.dt.tz_convert(reading.zone or cells.dt.tz)
        reading = reading._replace(zone=reading.zone or _zone_name(cells.dt.tz))
    if cells.dtype.kind == "M":
        return cells.dt.tz_localize(None).to_numpy(), reading
    text = cells.astype(str).str.strip().where(cells.notna(), "")
    if (seconds := _epoch_seconds(text, reading, strict)) is not None:
        reading = reading._replace(zone=reading.zone or "UTC")
        counted = pd.Series(np.floor(seconds).to_numpy().astype("M8[s]")).dt.tz_localize("UTC")
        others, reading = dates(text.mask(seconds.notna(), ""), reading, strict)
        return np.where(seconds.notna(), dates(counted, reading)[0], others), reading
    parsed = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us").copy()
    others = parsed.isna() & (text != "" if strict else text.str.match(DATE))
    if others.any():
        reading = reading._replace(dayfirst=_day_first(text[others], reading.dayfirst))
        parsed[others] = _spelled_dates(text[others], bool(reading.dayfirst))
    times = parsed.dt.tz_localize(None)
    if reading.zone not in (None, "UTC"):
        times = times.mask(text.str.contains(_OFFSET), parsed.dt.tz_convert(reading.zone).dt.tz_localize(None))
    elif text[text != ""].head(1).str.contains(_OFFSET).any():
        reading = reading._replace(zone="UTC")
    return times.to_numpy(), reading


def _epoch_seconds(text: pd.Series, reading: Reading, strict: bool) -> pd.Series | None:
    """The seconds since 1970 of the cells that count them, and NaN for the others. None if no cell does."""
    if not reading.unit:
        return None
    counts = text.str.fullmatch(r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE]\+?[0-9]+)?")
    if reading.unit == "year" and not strict:
        counts &= text.str.len() != len("2024")  # that is a label
    if not counts.any():
        return None
    # A float would round a day's last nanosecond into the next day, so the digits that it cannot hold are dropped.
    numbers = text.where(counts, "nan").str.replace(r"^([0-9]{16})[0-9]{3}$", r"\1e3", regex=True).astype(np.float64)
    if reading.epoch:
        seconds = numbers / EPOCHS[reading.epoch]
    else:
        seconds = pd.Series(np.nan, text.index)
        for epoch, (low, high) in EVIDENT_EPOCHS.items():
            seconds = seconds.mask(numbers.between(low, high, "left"), numbers / EPOCHS[epoch])
        if seconds.isna().all():
            return None
        if text[counts].str.fullmatch(_COMPACT_HOUR).all():
            raise first_bad(counts, text, "may be a date and an hour: set `epoch` if it counts seconds since 1970")
        if strict and (unlike := counts & seconds.isna()).any():
            raise first_bad(unlike, text, "is unlike the column's other times since 1970: set `epoch` to their unit")
    if (far := seconds.abs() > LAST_SECOND).any():
        raise first_bad(far, text, "is too far from 1970 to be a time: set `epoch` to the right unit")
    return seconds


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
        raise first_bad(open_, text, "may have the day or the month first: set `dayfirst`")
    return None


def _spelled_dates(text: pd.Series, dayfirst: bool) -> pd.Series:
    parts = text.str.extract(_DAY_AND_MONTH)
    first, second = parts[0].astype(float), parts[2].astype(float)
    if (impossible := (second if dayfirst else first) > 12).any():
        raise first_bad(
            impossible, text, f"does not have the {'day' if dayfirst else 'month'} first, as other dates do"
        )
    parsed, plausible = pd.Series(pd.NaT, text.index, "datetime64[us, UTC]"), text.str.match(DATE)
    with warnings.catch_warnings(action="ignore"):
        for some, swap in ((plausible & first.notna(), dayfirst), (plausible & first.isna(), False)):
            if some.any():
                found = pd.to_datetime(text[some], format="mixed", dayfirst=swap, errors="coerce", utc=True)
                parsed[some] = found.dt.as_unit("us")
    if parsed.isna().any():
        is_count = text[parsed.isna().idxmax()].lstrip("-")[:18].replace(".", "", 1).isdecimal()
        hint = ": set `epoch` if it counts seconds, or their fractions, since 1970" if is_count else ""
        raise first_bad(parsed.isna(), text, f"is not a date{hint}")
    return parsed


def binned(times: np.ndarray, unit: str) -> np.ndarray:
    """Each time's label: its hour, day, month or year, the Monday of its week, "Mon" to "Sun", or 0 to 23."""
    three_days = np.timedelta64(3, "D")  # NumPy's weeks start on a Thursday
    blank = np.isnat(times)
    if unit == "weekday":
        days = (times + three_days).astype("M8[D]").astype(np.int64) % len(WEEKDAYS)
        return np.where(blank, "", np.array(WEEKDAYS, object)[days])
    if unit == "hour_of_day":
        hours = times.astype("M8[h]").astype(np.int64) % 24
        return np.where(blank, "", hours.astype(str)).astype(object) if blank.any() else hours
    if unit != "week":
        return times.astype(f"M8[{PERIODS[unit]}]")
    return (times + three_days).astype("M8[W]").astype("M8[D]") - three_days
