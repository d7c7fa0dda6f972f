"""A model as labelled tables."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core import checks
from ..core.axes import TEXT
from ..core.model import Model
from ..io.atomic import replacing


def row_index(model: Model, mode: int, rows: Any = slice(None)) -> pd.Index:
    labels = model.axes.row_labels(mode)[rows]
    return pd.Index(labels.astype(object) if labels.dtype == TEXT else labels, name=model.axes.name(mode))


def to_frames(model: Model) -> dict[str, pd.DataFrame]:
    components = pd.RangeIndex(model.rank, name="component")
    return {
        model.axes.name(m): pd.DataFrame(f, row_index(model, m), components, copy=True)
        for m, f in enumerate(map(model.loadings, range(len(model.factors))))
    }


def largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest scores, descending."""
    places = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return places[np.lexsort([places, -scores[places]])]


def largest_loadings(model: Model, mode: int, component: int, count: int) -> np.ndarray:
    """The rows with the largest magnitudes, among those that are known."""
    sizes = np.abs(model.factors[mode][:, component])
    sizes[model.unknown_rows(mode)] = -1
    rows = largest(sizes, count)
    return rows[sizes[rows] >= 0]


def top(model: Model, count: int, mode: int | str | None) -> pd.DataFrame:
    count, records = checks.whole(count, "the number of rows"), list[Any]()
    for component in range(model.rank):
        for m in range(len(model.shape)) if mode is None else [model.axes.number(mode)]:
            loadings = model.factors[m][:, component]
            rows = largest_loadings(model, m, component, count)
            records += [
                (component, model.axes.name(m), *pair) for pair in zip(row_index(model, m, rows), loadings[rows])
            ]
    return pd.DataFrame(records, columns=["component", "mode", "label", "loading"])


def as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and re.match(r"\s*[-=+@]|[\t\r]", cell) and not re.fullmatch(r"-?\d+(\.\d+)?", cell)
    return f"'{cell}" if risky else cell


def to_csv(model: Model, path: str | os.PathLike[str]) -> None:
    """One table: the weights, and then a line for each row of each factor."""
    with replacing(Path(path)) as file:
        header = pd.DataFrame([["weights", "", *model.weights]], columns=["mode", "label", *range(model.rank)])
        header.to_csv(file, index=False, encoding="utf-8-sig")
        for name, frame in to_frames(model).items():
            frame.index = pd.MultiIndex.from_arrays([[as_text(name)] * len(frame), frame.index.map(as_text)])
            frame.to_csv(file, header=False)


def interval_frame(model: Model, lower: list[np.ndarray], upper: list[np.ndarray]) -> pd.DataFrame:
    parts = []
    for mode, length in enumerate(model.axes.kept):
        columns = {
            "mode": model.axes.name(mode),
            "label": row_index(model, mode).astype(object).repeat(model.rank),
            "component": np.tile(np.arange(model.rank), length),
            "loading": model.loadings(mode).ravel(),
            "lower": lower[mode].ravel(),
            "upper": upper[mode].ravel(),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def write_frame(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """As CSV, without the index, in which text stays text."""
    with replacing(Path(path)) as file:
        frame.map(as_text).rename(columns=as_text).to_csv(file, index=False, encoding="utf-8-sig")
