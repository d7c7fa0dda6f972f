"""Figures. Users' labels are always drawn as they are, never as mathematics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates, ticker

from ..core.model import Model
from .frames import largest_loadings

BLUE, ORANGE = "#2b6ca3", "#d9792b"
BARS = 8
MOST_COMPONENTS = 24
MOST_POINTS = 2000


def sized(figure: Any, width: float, height: float) -> Any:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    return figure


def tidy(panel: Any, title: str) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)
    panel.set_title(_short(title, 50), fontsize=9, loc="left", parse_math=False)


def _short(label: Any, most: int = 24) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(label)) or "(blank)"
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[1 - most // 2 :]}"


def is_ordered(model: Model, mode: int) -> bool:
    """Dates, dense axes and short runs of numbers are drawn as lines. Text and ids are categories."""
    labels, length = model.labels[mode], model.axes.kept[mode]
    if labels is not None and labels.dtype.kind not in "iuf":
        return labels.dtype.kind == "M" and length > 2
    return length > BARS and model.axes.ids(mode) is None and (model.info.nnz is None or length <= 366)


def _loadings(panel: Any, model: Model, mode: int, component: int) -> None:
    column, labels = model.factors[mode][:, component].copy(), model.axes.row_labels(mode)
    column[model.unknown_rows(mode)] = np.nan  # a gap in a line, and no bar
    if not is_ordered(model, mode):
        rows = np.arange(len(column)) if len(column) <= BARS else largest_loadings(model, mode, component, BARS)
        panel.barh(range(len(rows)), column[rows], color=np.where(column[rows] < 0, ORANGE, BLUE))
        panel.set_yticks(range(len(rows)), [_short(label) for label in labels[rows]], parse_math=False)
        panel.invert_yaxis()
        return
    rows = np.arange(len(column))
    if len(rows) > MOST_POINTS:  # keep each stretch's extremes
        rows = np.unique(
            [
                part[pick(np.nan_to_num(column[part]))]
                for part in np.array_split(rows, MOST_POINTS // 2)
                for pick in (np.argmin, np.argmax)
            ]
        )
    panel.axhline(0, color="0.8", linewidth=0.6)
    panel.plot(labels[rows], column[rows], color=BLUE, linewidth=1.3)
    if labels.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=2, maxticks=6)
        panel.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    else:
        panel.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=labels.dtype.kind != "f"))


def plot_components(model: Model, components: Sequence[int], figure: Any = None) -> Any:
    order = len(model.shape)
    figure = sized(figure, 2.9 * order, 1.7 * len(components))
    for panels, component in zip(figure.subplots(len(components), order, squeeze=False), components):
        for mode, panel in enumerate(panels):
            _loadings(panel, model, mode, component)
            tidy(panel, model.axes.name(mode))
        panels[0].set_ylabel(f"component {component}\nweight {model.weights[component]:.5g}", fontsize=9)
    return figure


def plot_fit(model: Model, figure: Any = None) -> Any:
    figure = sized(figure, 8, 2.4)
    convergence, weights = figure.subplots(1, 2)
    history = np.array(model.info.history)
    convergence.plot(np.arange(len(history)) + 1, history, color=BLUE, marker="." if len(history) < 40 else "")
    if len(history) and 0 < 10 * history.min() < history.max():
        convergence.set_yscale("log")
    elif len(history) and history.min() > 0.99 * history.max():  # already converged on a compressed copy
        convergence.set_ylim(0, 1.2 * history.max())
    weights.bar(range(model.rank), model.weights, color=BLUE)
    for panel, title in ((convergence, "relative error by iteration"), (weights, "weight by component")):
        panel.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        tidy(panel, title)
    return figure
