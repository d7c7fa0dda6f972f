"""The means and scales that were taken out of the data before a fit."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .algebra import Factors
from .axes import Axes

#: Some cells: a box, or an (entries, order) array of factor rows.
Where = tuple[slice, ...] | np.ndarray


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The factors model the data less every array of ``means``, and then divided by every array of ``scales``.

    All of them are float64, and broadcast against the data.
    """

    #: By the mode that was centred across, in which they have length 1. NaN for a fiber with no known cell.
    means: dict[int, np.ndarray] = field(default_factory=dict)
    #: By the mode that was scaled within. They have length 1 in every other.
    scales: dict[int, np.ndarray] = field(default_factory=dict)
    #: Where several modes were scaled: the root mean square that each one's slices were given.
    sizes: dict[int, float] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in (*self.means.values(), *self.scales.values()))

    def applied(self, values: np.ndarray, where: Where) -> np.ndarray:
        """Values in the data's units as the fit saw them, in a new array of float64."""
        values = values.astype(np.float64)
        for means in self.means.values():
            values -= _at(means, where)
        for scales in self.scales.values():
            values /= _at(scales, where)
        return values

    def undo(self, values: np.ndarray, where: Where) -> np.ndarray:
        """Put values in the data's units, in place, and return them."""
        for scales in self.scales.values():
            values *= _at(scales, where)
        for means in self.means.values():
            values += _at(means, where)
        return values

    def unscaled(self, factors: Factors) -> Factors:
        """The factors of the data less its means."""
        return [f * self.scales[mode].reshape(-1, 1) if mode in self.scales else f for mode, f in enumerate(factors)]

    def shared_along(self, mode: int) -> Preprocessing:
        """The part that is the same for every slice along ``mode``, and so holds for new ones."""
        means = {across: table for across, table in self.means.items() if across == mode}
        return Preprocessing(means, {within: table for within, table in self.scales.items() if within != mode})

    def arranged(self, places: Sequence[int], rows: Sequence[np.ndarray | None]) -> Preprocessing:
        """For data that has each mode at ``places[mode]``, with our ``rows[mode]`` of it, or with all if None."""

        def moved(table: np.ndarray) -> np.ndarray:
            for mode, taken in enumerate(rows):
                if taken is not None and table.shape[mode] > 1:
                    table = table.take(taken, mode)
            return table.transpose(np.argsort(places))

        means = {places[mode]: moved(table) for mode, table in self.means.items()}
        return Preprocessing(means, {places[mode]: moved(table) for mode, table in self.scales.items()})

    @functools.cached_property
    def typical(self) -> Preprocessing:
        """With the mean of the known fibers for the unknown ones, and with each mode's mean row as its row -1."""

        def extended(table: np.ndarray) -> np.ndarray:
            table = np.where(np.isnan(table), np.nanmean(table), table)
            for mode in np.flatnonzero(np.array(table.shape) > 1).tolist():
                table = np.concatenate([table, table.mean(axis=mode, keepdims=True)], axis=mode)
            return table

        means = {mode: extended(table) for mode, table in self.means.items()}
        return Preprocessing(means, {mode: extended(table) for mode, table in self.scales.items()})

    def describe(self, axes: Axes) -> str:
        steps = (("centred across", self.means), ("scaled within", self.scales))
        return ", and ".join(f"{verb} {' and '.join(map(axes.name, modes))}" for verb, modes in steps if modes)


def fiber_shape(shape: Sequence[int], mode: int) -> tuple[int, ...]:
    """Of an array with a number for each fiber along ``mode``."""
    return tuple(1 if other == mode else length for other, length in enumerate(shape))


def slice_shape(shape: Sequence[int], mode: int) -> tuple[int, ...]:
    """Of an array with a number for each slice of ``mode``."""
    return tuple(length if other == mode else 1 for other, length in enumerate(shape))


def part_of(shape: Sequence[int], box: tuple[slice, ...]) -> tuple[slice, ...]:
    """The part of a broadcast array that a box meets."""
    return tuple(part if length > 1 else slice(None) for part, length in zip(box, shape))


def _at(table: np.ndarray, where: Where) -> np.ndarray:
    if isinstance(where, tuple):
        return table[part_of(table.shape, where)]
    return table[tuple(rows if length > 1 else 0 for rows, length in zip(where.T, table.shape))]
