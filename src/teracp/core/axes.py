"""What a tensor's rows are called. It travels from the input to the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import checks

TEXT = np.dtypes.StringDType()


def label_array(labels: Any) -> np.ndarray:
    """A copy of labels as numbers, dates or text."""
    array = np.array(labels)
    return array if array.dtype.kind in "biufMm" else array.astype(TEXT)


def same_labels(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the same labels come in the same order. 1 and 1.0 are the same."""
    if a.dtype.kind == b.dtype.kind or {a.dtype.kind, b.dtype.kind} <= set("biuf"):
        return a is b or np.array_equal(a, b, equal_nan=a.dtype.kind in "fMm")
    return False


class Reading(NamedTuple):
    """How a table's column became a mode's labels, so that more cells can be read in the same way."""

    column: str | int | None = None  #: its name, or its position in a file without a header
    unit: str | None = None  #: of the bins for its dates
    zone: str | None = None  #: the time zone whose clock the labels show
    dayfirst: bool | None = None
    decimal: str | None = None
    ignore_case: bool | None = None
    epoch: str | None = None  #: the unit of numbers that count from 1970, if it was given

    def given(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in self._asdict().items() if value is not None}

    def overridden_by(self, other: Reading) -> Reading:
        return self._replace(**other.given())


@dataclass(frozen=True, eq=False)
class Axes:
    """Per mode: the length, a name, and a label for each row that is kept.

    A mode of raw ids keeps only the rows in use. It then has fewer labels than its length, and they
    are those rows' indices plus ``base``, the number that the input file gave to its first row.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    labels: tuple[np.ndarray | None, ...]
    base: int = 0
    readings: tuple[Reading, ...] | None = None  #: by mode, for a tensor that was made from a table

    @classmethod
    def of(cls, shape: tuple[int, ...], names: Any = None, labels: Sequence[Any] | None = None, base: int = 0) -> Axes:
        """Checked axes."""
        if names is not None and not len(names) == len(set(names)) == len(shape):
            raise ValueError(f"the {len(shape)} modes need one distinct name each, not {list(names)}")
        labels = [None] * len(shape) if labels is None else labels
        if len(labels) != len(shape):
            raise ValueError(f"labels must have one item (a list, or None) for each of {len(shape)} modes")
        arrays = tuple(None if given is None else label_array(given) for given in labels)
        for mode, array in enumerate(arrays):
            if array is not None and array.shape != (shape[mode],):
                raise ValueError(f"mode {mode} has {shape[mode]} rows, but {array.size} labels")
        return cls(shape, None if names is None else tuple(map(str, names)), arrays, base)

    @property
    def kept(self) -> tuple[int, ...]:
        """The number of factor rows in each mode."""
        return tuple(n if labels is None else len(labels) for n, labels in zip(self.shape, self.labels))

    def number(self, mode: int | str) -> int:
        return checks.mode_number(mode, len(self.shape), self.names)

    def name(self, mode: int) -> str:
        return self.names[mode] if self.names else f"mode {mode}"

    def reading(self, mode: int) -> Reading:
        """Without a table to go by, labels that are whole years, months or hours still show their bins."""
        if self.readings:
            return self.readings[mode]
        bins = {"datetime64[Y]": "year", "datetime64[M]": "month", "datetime64[h]": "hour"}
        return Reading(unit=None if (labels := self.labels[mode]) is None else bins.get(labels.dtype.name))

    def labelled(self, mode: int) -> bool:
        """Whether the rows have labels of their own, rather than none or raw ids."""
        return self.labels[mode] is not None and self.kept[mode] == self.shape[mode]

    def row_labels(self, mode: int) -> np.ndarray:
        """The labels, or else the rows' numbers as the input counted them."""
        labels = self.labels[mode]
        return np.arange(self.shape[mode]) + self.base if labels is None else labels

    def ids(self, mode: int) -> np.ndarray | None:
        """The indices that the factor rows stand for, or None where every index has its row."""
        return None if self.kept[mode] == self.shape[mode] else self.row_labels(mode) - self.base

    def rows_of_indices(self, mode: int, indices: np.ndarray) -> np.ndarray:
        """The factor row of each index, or -1 for an id that was not in use."""
        ids = self.ids(mode)
        if ids is None:
            return indices
        rows = np.searchsorted(ids, indices.astype(np.int64)).clip(max=len(ids) - 1)
        return np.where(ids[rows] == indices, rows, -1)
