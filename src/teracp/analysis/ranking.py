"""Scores for every row of one mode, for many queries at once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..core import prediction
from ..core.algebra import hadamard
from ..core.alignment import lacking, mode_order, row_map
from ..core.axes import Axes
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use

SCORES = 1 << 19  # that are held at once, where whole lines of them are needed


def has_gaps(model: Model) -> bool:
    """Whether some cells of the fitted data were unknown, as with ratings."""
    info = model.info
    if info.absent is not None:
        return info.absent == "missing"
    return info.known is not None and info.known < math.prod(model.axes.kept)


def is_preprocessed(model: Model) -> bool:
    return bool(model.preprocessing)


def is_centred(model: Model) -> bool:
    """If so, its values are no product of factors."""
    return bool(model.preprocessing and model.preprocessing.means)


def known_rows(model: Model, mode: int) -> np.ndarray:
    return np.delete(np.arange(model.axes.kept[mode]), model.unknown_rows(mode))


def with_typical(model: Model, mode: int) -> np.ndarray:
    """A factor with its mean row appended, which row -1 then is, and with the mode's scales put back."""
    factor = model.factors[mode]
    rows = np.vstack([factor, factor[known_rows(model, mode)].mean(axis=0, dtype=np.float64)])
    scales = model.preprocessing.typical.scales if model.preprocessing else {}
    return rows * scales[mode].reshape(-1, 1) if mode in scales else rows


def expected_in(model: Model, rows: np.ndarray) -> np.ndarray:
    """What ``predict`` gives for cells by their factor rows, where -1 is a typical row."""
    indices = rows.astype(np.int64)
    for mode, length in enumerate(model.shape):
        ids = model.axes.ids(mode)
        indices[:, mode] = np.where(rows[:, mode] < 0, length, rows[:, mode] if ids is None else ids[rows[:, mode]])
    return prediction.predict(model, indices, "typical")


class Queries:
    """Each query has a row of some modes, and asks for a score for every row of ``target``.

    Modes that are left out are averaged where the data had gaps, and else summed.
    """

    def __init__(
        self, model: Model, target: int, rows: Mapping[int, np.ndarray], outside: Mapping[int, np.ndarray] | None = None
    ) -> None:
        """``outside`` has, by mode, a factor that takes the place of the model's."""
        self.model, self.target, self.rows, self.outside = model, target, rows, outside or {}
        self.count = max(map(len, rows.values()), default=1)
        self._omitted = [mode for mode in range(len(model.shape)) if mode != target and mode not in rows]
        self._averaged = has_gaps(model) or model.info.link in ("log", "logit")
        factors = model.preprocessing.unscaled(model.factors) if model.preprocessing else model.factors
        self.factor = factors[target]  #: in the data's units
        self._factors = {
            mode: with_typical(model, mode) if (own < 0).any() else factors[mode] for mode, own in rows.items()
        }
        self._factors.update(self.outside)
        self._weights = model.weights.astype(np.float64)
        for mode in self._omitted:
            factor, unknown = factors[mode], model.unknown_rows(mode)
            self._weights *= factor.sum(axis=0, dtype=np.float64) - factor[unknown].sum(axis=0, dtype=np.float64)
            if self._averaged:
                self._weights /= len(factor) - len(unknown)
        if self.outside and is_preprocessed(model):
            raise ValueError("a model that was fitted with center or scale ranks only for the labels that it has")
        means = model.preprocessing.typical.means if model.preprocessing else {}
        self._means = [self._without_omitted(table) for table in means.values()]

    def _without_omitted(self, table: np.ndarray) -> np.ndarray:
        """A table of means, summed or averaged over the modes that are left out."""
        for mode in self._omitted:
            rows = known_rows(self.model, mode)
            if table.shape[mode] > 1:
                table = table.take(rows, mode).mean(axis=mode, keepdims=True)
            if not self._averaged:
                table = table * len(rows)
        return table

    def vectors(self, part: slice) -> np.ndarray:
        """Whose products with the rows of ``factor`` are the CP tensor's entries."""
        return hadamard([self._weights[None], *(self._factors[mode][rows[part]] for mode, rows in self.rows.items())])

    def scores(self, part: slice) -> np.ndarray:
        """A line for each query, which ``model.expected`` turns into expected values without changing its order."""
        scores = self.vectors(part).astype(self.factor.dtype) @ self.factor.T
        for table in self._means:
            scores = scores + self._lines_of(table, part)
        scores[:, self.model.unknown_rows(self.target)] = -np.inf
        return scores

    def _lines_of(self, table: np.ndarray, part: slice) -> np.ndarray:
        """What a table of means adds to some queries' scores."""
        places = {mode: rows[part, None] for mode, rows in self.rows.items()}
        places[self.target] = np.arange(len(self.factor))
        return table[tuple(places[mode] if length > 1 else 0 for mode, length in enumerate(table.shape))]


class Exclusions(NamedTuple):
    """The target's rows that each query leaves out: ``rows[starts[query] : stops[query]]``, ascending."""

    starts: np.ndarray
    stops: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, queries: Queries, cells: np.ndarray) -> Exclusions:
        """``cells`` are rows of every mode. Each is left out of the queries that it agrees with."""
        cells = cells[(cells[:, [queries.target, *queries.rows]] >= 0).all(axis=1)]
        groups = np.zeros(queries.count + len(cells), np.int64)
        for place, (mode, rows) in enumerate(queries.rows.items()):
            column = np.concatenate([rows, cells[:, mode]]) + 1
            groups = (
                np.unique(groups * (column.max(initial=0) + 1) + column, return_inverse=True)[1] if place else column
            )
        length = queries.model.axes.kept[queries.target]
        keys, own = np.sort(groups[queries.count :] * length + cells[:, queries.target]), groups[: queries.count]
        keys = keys[np.diff(keys, prepend=-1) > 0]
        return cls(np.searchsorted(keys, own * length), np.searchsorted(keys, (own + 1) * length), keys % length)

    def pairs(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """As an index into the scores of some queries."""
        counts = self.stops[part] - self.starts[part]
        lines = np.repeat(np.arange(len(counts)), counts)
        return lines, self.rows[np.arange(len(lines)) + (self.stops[part] - counts.cumsum())[lines]]


def own_rows(ours: Axes, mode: int, theirs: Axes, place: int, rows: np.ndarray) -> np.ndarray:
    """Our row, or -1, for some rows of their mode ``place``."""
    if theirs.labelled(place) and ours.labels[mode] is not None:
        bins = ours.reading(mode).unit, theirs.reading(place).unit
        if all(bins) and bins[0] != bins[1]:
            raise ValueError(f"{ours.name(mode)} {lacking(ours, mode, theirs, place, 0)}")
        found = row_map(ours, mode, theirs, place)
        return rows if found is None else found[rows]
    ids = theirs.ids(place)
    indices = rows if ids is None else ids[rows]
    return np.where(indices < ours.shape[mode], ours.rows_of_indices(mode, indices), -1)


def cells_on_rows(
    model: Model, data: SparseTensor, used: Iterable[int], outside: Mapping[int, np.ndarray] | None = None
) -> np.ndarray:
    """The model's rows, or -1, of a sparse tensor's listed cells in the modes ``used``.

    A mode of ``outside`` has a row for each of the data's slices, as ``transform`` gives them.
    """
    places, cells = mode_order(model.axes, data.axes), np.full(data.coords.shape, -1, np.int64)
    for mode in used:
        if outside and mode in outside:
            in_use, axes = rows_in_use(data)
            if axes.kept[places[mode]] != len(outside[mode]):
                raise ValueError(f"known must have a slice for each of the new rows of {model.axes.name(mode)}")
            cells[:, mode] = in_use.coords[:, places[mode]]
        else:
            column = data.coords[:, places[mode]].astype(np.int64)
            cells[:, mode] = own_rows(model.axes, mode, data.axes, places[mode], column)
    return cells
