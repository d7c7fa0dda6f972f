"""One column of numbers along one mode, in one panel. Users' labels are drawn as they are, never as mathematics."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import collections, dates, ticker

from ..core.axes import Axes
from .frames import largest
from .kinds import BARS, duration_unit, positions

BLUE, ORANGE = "#2b6ca3", "#d9792b"
PALETTE = (BLUE, ORANGE, "#2f9e77", "#b8475f", "#7b62ad", "#8c6d46", "#4fb0d1", "#666666", "#c2a722", "#d884bd")
MOST_POINTS = 2000
BAR_WIDTH = 0.8  # of a row's, as matplotlib's own
UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "s", "ms": "ms", "us": "\u00b5s"}


def short(label: Any, most: int = 24) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(label)) or "(blank)"
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[1 - most // 2 :]}"


class Ruler:
    """Where a mode's rows go in a panel. ``column`` chooses the rows that are shown, if not all can be."""

    def __init__(self, axes: Axes, mode: int, kind: str, column: np.ndarray) -> None:
        self.kind, self.labels, self.title = kind, axes.row_labels(mode), axes.name(mode)
        along = positions(self.labels)
        #: Whether the labels are written out one by one, down the side.
        self.sideways = kind == "top" or (kind == "bars" and len(column) <= BARS)
        numbered = self.labels.dtype.kind in "iu" and bool((np.diff(self.labels) == 1).all())
        self.scaled = along is not None and not self.sideways and (kind != "bars" or numbered)
        if self.labels.dtype.kind == "m" and self.scaled:
            self.title += f" ({UNITS[duration_unit(self.labels)]})"
        self.rows = np.argsort(along, kind="stable") if along is not None and self.scaled else np.arange(len(column))
        if kind == "top" and len(column) > BARS:
            self.rows = largest(np.nan_to_num(abs(column), nan=-1), BARS)
            self.rows = self.rows[~np.isnan(column[self.rows])]
            self.title += f" (largest {len(self.rows)})"
        places = along[self.rows] if along is not None and self.scaled else np.arange(len(self.rows))
        kept = _extremes(column[self.rows])
        self.rows, self.places = self.rows[kept], places[kept]

    def draw(self, panel: Any, column: np.ndarray, color: Any = None, **style: Any) -> Any:
        """``color`` is one for all the rows. By default bars are coloured by their sign."""
        values = column[self.rows]
        if self.kind == "line":
            return panel.plot(self.places, values, color=color or BLUE, linewidth=1.3, **style)[0]
        if self.kind == "points":
            return self.dots(panel, column, color=color or BLUE, **style)
        colors = color or np.where(values < 0, ORANGE, BLUE)
        if self.sideways:
            return panel.barh(self.places, values, color=colors, linewidth=0, snap=False, **style)
        return _bars(panel, self.places, values, facecolors=colors, linewidths=0, snap=False, **style)

    def dots(self, panel: Any, column: np.ndarray, **style: Any) -> Any:
        size = 22 if len(self.rows) < 40 else 9
        return panel.scatter(*self._across(self.places, column[self.rows]), **{"s": size, "linewidths": 0, **style})

    def band(self, panel: Any, lower: np.ndarray, upper: np.ndarray, color: str | None = None) -> None:
        ends = self.places, lower[self.rows], upper[self.rows]
        if self.kind == "line":
            panel.fill_between(*ends, color=color or BLUE, alpha=0.3, linewidth=0)
        else:
            shade = "0.2" if self.kind != "points" else (BLUE, 0.45)
            (panel.hlines if self.sideways else panel.vlines)(*ends, color=color or shade, linewidth=0.7)

    def _across(self, places: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (values, places) if self.sideways else (places, values)

    def finish(self, panel: Any) -> None:
        if self.sideways:
            panel.set_yticks(self.places, [short(label) for label in self.labels[self.rows]], parse_math=False)
            panel.invert_yaxis()
            panel.xaxis.set_major_locator(ticker.MaxNLocator(5))
            return
        if self.kind != "bars":
            panel.axhline(0, color="0.8", linewidth=0.6, zorder=0)
        self.ticks(panel.xaxis)

    def ticks(self, axis: Any) -> None:
        if not self.scaled:
            texts = [short(label, 12) for label in self.labels[self.rows]]
            count = min(len(texts), max(36 // (max(map(len, texts)) + 3), 2), 6)  # a panel is about 36 letters wide
            shown = np.unique(np.linspace(0, len(texts) - 1, count).round().astype(int))
            axis.set_ticks(self.places[shown], [texts[place] for place in shown], parse_math=False)
        elif self.places.dtype.kind == "M":
            locator = dates.AutoDateLocator(minticks=2, maxticks=6)
            axis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        else:
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=self.places.dtype.kind != "f"))
            axis.get_major_formatter().set_useOffset(False)


def _bars(panel: Any, places: np.ndarray, values: np.ndarray, **style: Any) -> Any:
    """As one artist. ``bar`` would make one for each, and take a millisecond over it."""
    across = places[:, None] + BAR_WIDTH * np.array([-0.5, -0.5, 0.5, 0.5])
    up = np.nan_to_num(values)[:, None] * np.array([0, 1, 1, 0])
    bars = collections.PolyCollection(list(np.stack([across, up], axis=2)), **style)
    bars.sticky_edges.y.append(0)
    panel.add_collection(bars)
    panel.autoscale_view()
    return bars


def _extremes(values: np.ndarray) -> np.ndarray:
    """Every place or, of more than can be seen, each stretch's lowest and highest."""
    places = np.arange(len(values))
    if len(values) <= MOST_POINTS:
        return places
    stretches = np.array_split(places, MOST_POINTS // 2)
    return np.unique([part[pick(np.nan_to_num(values[part]))] for part in stretches for pick in (np.argmin, np.argmax)])


def draw_map(panel: Any, up: Ruler, across: Ruler, first: np.ndarray, second: np.ndarray) -> None:
    """The outer product of two columns. A diverging scale is for one that has both signs."""
    values = np.outer(first[up.rows], second[across.rows])
    low, high = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    scale: dict[str, Any] = {"cmap": "viridis", "vmin": 0}
    if low < -0.05 * high:
        scale = {"cmap": "RdBu_r", "vmin": -max(high, -low), "vmax": max(high, -low)}
    mesh = panel.pcolormesh(across.places, up.places, values, shading="nearest", rasterized=True, **scale)
    bar = panel.figure.colorbar(mesh, ax=panel, pad=0.02, aspect=14)
    bar.ax.tick_params(labelsize=7)
    bar.outline.set_visible(False)
    up.ticks(panel.yaxis)
    across.ticks(panel.xaxis)
