"""From the distinct cells of a mode to its labels, and the index of each cell."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core import cells, dates
from ...core.axes import Axes, Reading, label_array
from ...core.columns import BadCell, as_series, distinct_cells
from ...core.lookup import indices_of
from .values import Where
from .vocabulary import Specimens, first_places


class Labelling(NamedTuple):
    labels: np.ndarray | None
    indices: np.ndarray  #: of each specimen, or -1 where the given labels lack it
    reading: Reading


class _Pool(NamedTuple):
    """The specimens of one type and dialect, which are read by one rule."""

    numbers: np.ndarray  #: among all the specimens
    cells: pd.Series
    codes: np.ndarray  #: of each among the distinct
    distinct: pd.Series
    semicolons: bool

    def reading(self, given: Reading) -> Reading:
        is_open = self.semicolons and not given.decimal
        return given._replace(decimal=_decimal_mark(self.distinct)) if is_open else given


class Cells:
    """All the specimens of an axis."""

    def __init__(self, specimens: Sequence[Specimens], where: Where) -> None:
        self._specimens, self._where = specimens, where
        self._starts = np.cumsum([0, *(len(some.cells) for some in specimens)])
        kinds: dict[Any, list[int]] = {}
        for number, some in enumerate(specimens):
            kinds.setdefault((some.semicolons, some.cells.dtype), []).append(number)
        self._pools = [self._pool(members, semicolons) for (semicolons, _), members in kinds.items()]

    def _pool(self, members: list[int], semicolons: bool) -> _Pool:
        numbers = np.concatenate([np.arange(self._starts[member], self._starts[member + 1]) for member in members])
        joined = as_series(pd.concat([self._specimens[member].cells for member in members], ignore_index=True))
        return _Pool(numbers, joined, *distinct_cells(joined), semicolons)

    def first_of(self, numbers: np.ndarray) -> tuple[str, Any]:
        """Of some specimens, the one that comes first in the table: its row and column in words, and its cell."""
        places = np.concatenate([some.places for some in self._specimens])
        number = numbers[places[numbers].argmin()]
        member = self._starts.searchsorted(number, "right") - 1
        some = self._specimens[member]
        return f"{self._where(places[number])}, {some.column}", some.cells.iloc[number - self._starts[member]]

    @contextlib.contextmanager
    def _naming_rows(self, numbers: np.ndarray, codes: np.ndarray) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            raise ValueError(f"{self.first_of(numbers[codes == bad.args[0]])[0]}: {bad.args[1]}") from None

    def _by_specimen(self, found: Sequence[np.ndarray]) -> np.ndarray:
        """From an item for each of each pool's distinct cells."""
        whole = np.empty(self._starts[-1], np.result_type(*found))
        for pool, items in zip(self._pools, found):
            whole[pool.numbers] = items[pool.codes]
        return whole

    def among(self, axes: Axes, mode: int, reading: Reading) -> Labelling:
        """The labels are those of another tensor's mode."""
        found = []
        for pool in self._pools:
            own = pool.reading(reading)._replace(column=axes.reading(mode).column)
            if own.unit:
                with self._naming_rows(pool.numbers, pool.codes):
                    dates.dates(pool.distinct, own, strict=False)
            found.append(indices_of(dataclasses.replace(axes, readings=(own,) * len(axes.shape)), mode, pool.distinct))
        return Labelling(axes.labels[mode] if axes.labelled(mode) else None, self._by_specimen(found), reading)

    def labelled(self, reading: Reading, name: str) -> Labelling:
        """The labels are the cells' own."""
        found, reading = self._meanings(reading)
        if found.dtype == object and reading.ignore_case is not False:
            found = _with_case_settled(found, reading, name)
        labels, indices = cells.in_order(found)
        ranks = self._ranks(found, reading)
        if ranks is not None:
            by_label = np.empty(len(labels), np.int64)
            by_label[indices] = ranks
            order = np.argsort(by_label)
            labels, indices = labels[order], np.argsort(order)[indices]
        return Labelling(label_array(labels), indices, reading)

    def _meanings(self, given: Reading) -> tuple[np.ndarray, Reading]:
        """Each specimen's label, and what the cells settled of how they are read."""
        zones = {str(zone) for pool in self._pools if (zone := getattr(pool.distinct.dtype, "tz", None))}
        given = given._replace(zone="UTC") if len(zones) > 1 else given  # several clocks have only UTC in common
        found, settled = [], given
        for pool in sorted(self._pools, key=lambda pool: not hasattr(pool.distinct.dtype, "tz")):
            with self._naming_rows(pool.numbers, pool.codes):
                meaning = dates.dates if given.unit else cells.labels
                labels, reading = meaning(pool.distinct, pool.reading(given._replace(zone=settled.zone)))
            found.append((pool.numbers[0], labels))
            settled = reading.overridden_by(settled)
        by_pool = [labels for _, labels in sorted(found, key=lambda item: item[0])]
        if given.unit:
            return dates.binned(self._by_specimen(by_pool), given.unit), settled
        if _agree(by_pool):
            return self._by_specimen(by_pool), settled
        # One file's 7 is text beside another's 007, as it would be in one file.
        codes, text = distinct_cells(
            pd.Series(self._by_specimen([cells.as_text(pool.distinct).to_numpy(object) for pool in self._pools]))
        )
        with self._naming_rows(np.arange(len(codes)), codes):
            labels, settled = cells.labels(text, given)
        return labels[codes], settled

    def _ranks(self, found: np.ndarray, reading: Reading) -> np.ndarray | None:
        """Each specimen's place in an order of the labels' own. A blank's is -1, as it comes first in text too."""
        if reading.unit == "weekday":
            return pd.Index(dates.WEEKDAYS).get_indexer(found)
        if reading.unit or not all(getattr(pool.cells.dtype, "ordered", False) for pool in self._pools):
            return None
        longest_first = sorted((pool.cells.cat.categories for pool in self._pools), key=len, reverse=True)
        categories = longest_first[0].append(longest_first[1:]).unique()
        ranks = np.empty(len(found), np.int64)
        for pool in self._pools:
            ranks[pool.numbers] = pool.cells.cat.set_categories(categories).cat.codes
        return ranks


def _agree(labels: Sequence[np.ndarray]) -> bool:
    """Whether they can be joined without changing any."""
    kinds = {some.dtype.kind for some in labels}
    if len(kinds) > 1 and kinds <= set("iuf"):
        return "f" in kinds and all(abs(some).max() < 2**53 for some in labels)
    return len(kinds) == 1


def _with_case_settled(labels: np.ndarray, reading: Reading, name: str) -> np.ndarray:
    """With ``ignore_case``, each label is spelled as it first was."""
    codes, folded = pd.factorize(cells.folded(pd.Series(labels, dtype=str)))
    if len(folded) == len(labels):
        return labels
    first = labels[first_places(codes, 0, len(folded))][codes]
    if reading.ignore_case:
        return first
    if (differ := first != labels).any():
        pair = f"{first[differ][0]!r} and {labels[differ][0]!r}"
        warnings.warn(f"{name} has both {pair}: they are kept apart unless you set `ignore_case`", stacklevel=2)
    return labels


def _decimal_mark(text: pd.Series) -> str:
    """Among semicolons a comma is a decimal mark. So is a point that cannot be a thousands separator."""
    grouped = text.str.fullmatch(r"\s*-?[1-9]\d{0,2}\.\d{3}\s*")
    points = text.str.contains(r"\.[^,]*$") & ~grouped
    return "." if points.any() else ","
