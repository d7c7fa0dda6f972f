"""Numbers as tables spell them: with a decimal point or comma, and perhaps thousands separators."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .columns import BadCell

NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?")
UNKNOWN = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-")
MARKS = ".,"
_GAP = "[ \u00a0\u202f']"  # between thousands
_MINUS = "\u2212"
_GROUPED = re.compile("-?[1-9][0-9]{0,2}(?:[, \u00a0\u202f'][0-9]{3})+[.][0-9]+")
PROBE = 64  # cells that are tried first, since Arrow is slow to fail on many


class Numerals:
    """What some cells say under each of the decimal ``marks``."""

    def __init__(self, cells: pd.Series, marks: str) -> None:
        self.text = pc.utf8_trim_whitespace(pa.array(cells.astype(str), pa.large_string()))
        self.readings = {mark: _values(self.text, mark) for mark in marks}  #: NaN for what is no finite number
        self.is_number = np.any([~np.isnan(values) for values in self.readings.values()], axis=0)
        words = pc.utf8_lower(self.text.filter(~self.is_number)).to_pandas().str.replace(_MINUS, "-")
        self.unknown, self.is_truth, self.truth = np.zeros((3, len(cells)), bool)
        self.unknown[~self.is_number] = words.isin(UNKNOWN)
        self.is_truth[~self.is_number] = words.isin(["true", "false"])
        self.truth[~self.is_number] = words == "true"

    def faults(self, mark: str) -> np.ndarray:
        return np.isnan(self.readings[mark]) & ~self.unknown

    def differ(self) -> np.ndarray:
        """Which cells are one number under one mark, and another under the other."""
        readings = list(self.readings.values())
        return abs(readings[0] - readings[-1]) > 0

    def has_comma(self) -> np.ndarray:
        return np.asarray(pc.match_substring(self.text, ","))

    def values(self, mark: str) -> np.ndarray:
        return np.where(self.is_truth, self.truth, self.readings[mark])

    def mark(self, semicolons: bool) -> str:
        """The one that serves every cell. A table with ``semicolons`` is from where 1.234 may be over a thousand."""
        marks = list(self.readings)
        if (self.unknown | self.is_truth).all():
            return marks[0]
        sound = [mark for mark in marks if not self.faults(mark).any()]
        if not sound:
            raise self._first(min(map(self.faults, marks), key=np.count_nonzero), "is not a finite number")
        if len(sound) > 1 and self.differ().any() and (semicolons or self.has_comma().any()):
            problem = "may have a decimal mark or a thousands separator: set `decimal` to '.' or ','"
            raise self._first(self.differ(), problem)
        return sound[0]

    def _first(self, bad: np.ndarray, problem: str) -> BadCell:
        place = int(bad.argmax())
        return BadCell(place, f"{self.text[place].as_py()!r} {problem}")


def numbers(cells: pd.Series, decimal: str | None, semicolons: bool) -> np.ndarray:
    """Cells as floats, NaN where unknown. One decimal mark must serve them all."""
    numerals = Numerals(cells, decimal or MARKS)
    return numerals.values(numerals.mark(semicolons))


def cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Text as another type, if every cell is of it."""
    try:
        text[:PROBE].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _values(text: pa.Array, mark: str) -> np.ndarray:
    values = cast(text, pa.float64()) if mark == "." else None
    if values is None:
        text = _without_gaps(text)
        other = MARKS.replace(mark, "")
        grouped = rf"[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?"
        plain = rf"(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        valid = pc.match_substring_regex(text, f"^[-+]?(?:{grouped}|{plain})$")
        pointed = pc.replace_substring(pc.replace_substring(text, other, ""), mark, ".")
        values = pc.if_else(valid, pointed, None).cast(pa.float64())
    found = values.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(found), found, np.nan)


def _without_gaps(text: pa.Array) -> pa.Array:
    """Also with a plain minus sign."""
    odd = pc.match_substring_regex(text, f"{_GAP}|{_MINUS}")
    if not odd.true_count:
        return text
    gap = re.compile(rf"(?<=\d){_GAP}(?=\d{{3}}(?:\D|$))")
    tidied = [gap.sub("", cell.replace(_MINUS, "-")) for cell in text.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, odd, pa.array(tidied, text.type))


def ungrouped(text: str) -> str:
    """1,000.25 as 1000.25. Only the decimal point shows what the other marks are, so 1,000 stays."""
    return re.sub("[, \u00a0\u202f']", "", text) if _GROUPED.fullmatch(text) else text
