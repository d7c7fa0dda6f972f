"""Colours for a mode's rows, from a coordinate such as each trial's cue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import cm, colors, lines

from ..core.lookup import indices_of
from ..core.model import Model
from .panels import PALETTE, short

UNKNOWN = "0.75"


class Coloring:
    """A few distinct values are categories, and more numbers are a scale."""

    def __init__(self, model: Model, mode: int, given: Any) -> None:
        self.name = short(getattr(given, "name", None) or model.axes.name(mode))
        values = _by_row(model, mode, given)
        codes, self.categories = pd.factorize(values, sort=True)
        self.scale = None
        if len(self.categories) <= len(PALETTE):
            self.colors = colors.to_rgba_array([*PALETTE, UNKNOWN])[codes]
        elif values.dtype.kind in "iuf":
            self.scale = cm.ScalarMappable(colors.Normalize(values.min(), values.max()), "viridis")
            self.colors = self.scale.to_rgba(values.to_numpy(float))
            self.colors[codes < 0] = colors.to_rgba(UNKNOWN)
        else:
            raise ValueError(f"{self.name} has {len(self.categories)} categories, and {len(PALETTE)} can be coloured")

    def explain(self, panel: Any) -> None:
        if self.scale is not None:
            bar = panel.figure.colorbar(self.scale, ax=panel, pad=0.02, aspect=14)
            bar.set_label(self.name, fontsize=8, parse_math=False)
            bar.ax.tick_params(labelsize=7)
            return
        marks = [lines.Line2D([], [], color=color, marker="o", markersize=4, linestyle="") for color in PALETTE]
        legend(panel, marks[: len(self.categories)], list(self.categories), self.name)


def legend(panel: Any, marks: list[Any], texts: list[Any], title: str | None = None) -> None:
    """Beside the panel, so that it hides nothing."""
    box = panel.legend(
        marks, [""] * len(marks), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8, handlelength=1.4
    )
    box.set_title(title, {"size": 8})
    box.get_title().set_parse_math(False)
    for entry, text in zip(box.get_texts(), texts):
        entry.set(text=short(text), parse_math=False)


def _by_row(model: Model, mode: int, given: Any) -> pd.Series:
    """A dict, or a series or xarray with labels, goes by label. Anything else goes by position."""
    length, name = model.axes.kept[mode], model.axes.name(mode)
    given = given.to_series() if hasattr(given, "dims") else pd.Series(given) if isinstance(given, Mapping) else given
    if isinstance(given, pd.Series) and not given.index.equals(pd.RangeIndex(length)):
        rows = model.axes.rows_of_indices(mode, indices_of(model.axes, mode, given.index))
        if (rows < 0).all() or pd.Index(rows[rows >= 0]).has_duplicates:
            raise ValueError(f"the colours must name rows of {name}, and each only once")
        return given[rows >= 0].set_axis(rows[rows >= 0]).reindex(range(length))
    if np.shape(given) != (length,):
        raise ValueError(f"{name} has {length} rows, so its colours need as many values, not {np.size(given)}")
    return pd.Series(np.asarray(given))
