"""The best rows of one mode, for one set of labels or for a table of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..core import checks
from ..core.alignment import listed_rows
from ..core.columns import Table, as_series, places_of
from ..core.foreign import is_table
from ..core.lookup import indices_of
from ..core.model import Model
from ..core.prediction import row_of
from ..core.tensor import SparseTensor
from ..machine import memory
from ..machine.threads import spans
from .frames import largest, row_index
from .ranking import SCORES, Exclusions, Queries, cells_on_rows, is_centred

LONG_LIST = 256  # places from which sorting a whole line of scores beats keeping a list in order
RESULT_BYTES = 64  # for each line of the result, with the arrays that it is made from


def recommend(model: Model, given: Any, mode: int | str | None, count: int, known: Any, unseen: str) -> Any:
    count = checks.whole(count, "the number of items")
    if unseen not in ("error", "typical"):
        raise ValueError(f"unseen must be 'error' or 'typical', not {unseen!r}")
    if known is not None and not isinstance(known, SparseTensor):
        raise TypeError("known must be a SparseTensor, whose listed cells are then left out")
    shown, labels, outside = _read(model, given)
    target = _target(model, mode, {*labels, *outside})
    count = min(count, model.axes.kept[target])
    if shown is None and not outside and unseen == "error":
        return _for_one(model, {m: row_of(model, m, label[0]) for m, label in labels.items()}, target, count, known)
    rows = {m: _rows(model, m, column, unseen) for m, column in labels.items()}
    rows |= {m: np.arange(len(factor)) for m, factor in outside.items()}
    queries = Queries(model, target, dict(zip(rows, np.broadcast_arrays(*rows.values()))), outside)
    memory.require(queries.count * count * RESULT_BYTES, memory.budget(None), "the recommendations")
    listed = np.empty((0, len(model.shape)), np.int64)
    if known is not None:
        listed = cells_on_rows(model, known, [target, *rows], outside)
    scores, best = _best(queries, Exclusions.of(queries, listed), count)
    lines, places = np.nonzero(np.isfinite(scores))
    index, expected = row_index(model, target).take(best[lines, places]), model.expected(scores[lines, places])
    if shown is None:
        return pd.Series(expected, index, name="score")
    found = shown.take(lines).reset_index(drop=True)
    for name, column in ((index.name, index), ("place", places + 1), ("score", expected)):
        while name in found:
            name += "_"
        found[name] = column
    return found


def _for_one(model: Model, rows: dict[int, int], target: int, count: int, known: SparseTensor | None) -> pd.Series:
    """It looks up only this query's part of ``known``."""
    (scores,) = Queries(model, target, {mode: np.array([row]) for mode, row in rows.items()}).scores(slice(0, 1))
    if known is not None:
        scores[listed_rows(model.axes, known, rows, target)] = -np.inf
    best = largest(scores, count)
    best = best[np.isfinite(scores[best])]
    return pd.Series(model.expected(scores[best]), row_index(model, target, best), name="score")


def _best(queries: Queries, exclusions: Exclusions, count: int) -> tuple[np.ndarray, np.ndarray]:
    if count < LONG_LIST and not is_centred(queries.model):
        from .best_rows import best_rows

        return best_rows(queries, exclusions, count)
    scores, rows = np.empty((queries.count, count)), np.empty((queries.count, count), np.int64)
    for part in spans(queries.count, SCORES // queries.model.axes.kept[queries.target]):
        lines = queries.scores(part)
        lines[exclusions.pairs(part)] = -np.inf
        rows[part] = [largest(line, count) for line in lines]
        scores[part] = np.take_along_axis(lines, rows[part], axis=1)
    return scores, rows


def _target(model: Model, mode: int | str | None, given: set[int]) -> int:
    open_modes = [m for m in range(len(model.shape)) if m not in given]
    asked = open_modes if mode is None else [model.axes.number(mode)]
    if len(asked) != 1 or asked[0] in given:
        raise ValueError("name the one mode to recommend from, and do not give a label for it")
    return asked[0]


def _rows(model: Model, mode: int, labels: Any, unseen: str) -> np.ndarray:
    rows = model.axes.rows_of_indices(mode, indices_of(model.axes, mode, labels))
    rows = np.where(np.isin(rows, model.unknown_rows(mode)), -1, rows)
    if unseen == "error" and (rows < 0).any():
        label = str(as_series(labels).iloc[np.argmin(rows)])
        raise ValueError(f"nothing is known of the {model.axes.name(mode)} {label!r}: set `unseen` to 'typical'")
    return rows


def _read(model: Model, given: Any) -> tuple[pd.DataFrame | None, dict[int, Any], dict[int, np.ndarray]]:
    """The columns to repeat in the result, or None for one query; and by mode, labels and factor rows."""
    if isinstance(given, Mapping):
        return _read_dict(model, given)
    if not is_table(given):
        raise TypeError("given must be a dict from modes to labels, or a table with a column for each of those modes")
    table, axes, labels = Table(given), model.axes, {}
    columns = [as_series(table.column(place)).reset_index(drop=True) for place in range(len(table.header))]
    for mode in range(len(model.shape)):
        names = (axes.name(mode), axes.reading(mode).column, *([] if axes.names else [mode]))
        places = next(filter(None, (places_of(name, table.header) for name in names if name is not None)), [])
        if len(places) > 1:
            raise ValueError(f"several columns are named {axes.name(mode)!r}")
        if places:
            labels[mode] = columns[places[0]]
    if not labels:
        raise ValueError(f"no column is named for a mode: {', '.join(map(axes.name, range(len(model.shape))))}")
    return pd.concat(columns, axis=1, keys=table.header), labels, {}


def _read_dict(model: Model, given: Mapping) -> tuple[pd.DataFrame | None, dict[int, Any], dict[int, np.ndarray]]:
    shown, labels, outside = {}, {}, {}
    for key, value in given.items():
        mode = model.axes.number(key)
        name = model.axes.name(mode)
        if np.ndim(value) == 2 or _is_factor_row(model, mode, value):
            outside[mode] = checks.real_array(np.atleast_2d(value), f"the rows of {name}")
            if outside[mode].shape[1] != model.rank:
                raise ValueError(f"a row of {name} needs {model.rank} numbers, as transform gives them")
            if np.ndim(value) == 2:
                shown[name] = pd.Series(value.index if is_table(value) else np.arange(len(value)))
        elif np.ndim(value):
            labels[mode] = shown[name] = as_series(value).reset_index(drop=True)
        else:
            labels[mode], shown[name] = [value], value
    lengths = {len(column) for column in shown.values() if isinstance(column, pd.Series)}
    if len(lengths) > 1:
        raise ValueError(f"the modes were given different numbers of labels: {sorted(lengths)}")
    return pd.DataFrame(shown) if lengths else None, labels, outside


def _is_factor_row(model: Model, mode: int, value: Any) -> bool:
    """What ``transform`` gives for one slice. Fractions are labels only in a mode that has such labels."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or value.shape != (model.rank,):
        return False
    return bool((indices_of(model.axes, mode, value) < 0).all()) or not value.any()
