"""Figures of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import lines, ticker

from ..core import checks
from ..core.algebra import Factors
from ..core.model import Model
from .coloring import Coloring, legend
from .kinds import kinds_of, map_modes
from .panels import BLUE, ORANGE, PALETTE, Ruler, draw_map, short

__all__ = ["BLUE", "MOST_COMPONENTS", "ORANGE", "PANEL", "plot_components", "plot_fit", "plot_maps", "sized", "tidy"]

MOST_COMPONENTS = 24
PANEL = 2.9, 1.7  # inches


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
    panel.set_title(short(title, 50), fontsize=9, loc="left", parse_math=False)


def plot_components(
    model: Model,
    components: Sequence[int] | None = None,
    figure: Any = None,
    ends: tuple[Factors, Factors] | None = None,
    *,
    kinds: Mapping[Any, str] | None = None,
    overlay: bool = False,
    color: Mapping[Any, Any] | None = None,
    map: Any = None,
) -> Any:
    """``ends`` are each loading's interval. ``CPModel.plot`` says what the others mean."""
    if components is None:
        components = range(min(model.rank, len(PALETTE) if overlay else MOST_COMPONENTS))
    components = [checks.whole(component, "a component", 0, model.rank - 1) for component in components]
    if not components:
        raise ValueError("components is empty")
    if not all(isinstance(given, Mapping | None) for given in (kinds, color)):
        raise TypeError("kinds and color are dicts by mode, such as {'trial': cues}")
    colorings = {(m := model.axes.number(key)): Coloring(model, m, values) for key, values in (color or {}).items()}
    chosen = kinds_of(model, kinds)
    for mode in colorings:
        chosen[mode] = "points" if chosen[mode] == "line" else chosen[mode]
    if overlay:
        if colorings or map:
            raise ValueError("overlay colours by component, so it cannot go with color or map")
        return _overlaid(model, components, chosen, ends, figure)
    mapped = map_modes(model, False if ends and map is None else map)
    modes = [mode for mode in range(len(chosen)) if not mapped or mode != mapped[1]]
    widths = [1.3 if mode in colorings or (mapped and mode == mapped[0]) else 1 for mode in modes]
    figure = sized(figure, PANEL[0] * sum(widths), (PANEL[1] + 0.3 * bool(mapped)) * len(components))
    grid = figure.subplots(len(components), len(modes), squeeze=False, width_ratios=widths)
    for mode, panels in zip(modes, grid.T):
        for component, panel in zip(components, panels):
            if mapped and mode == mapped[0]:
                _map(panel, model, mapped, component)
            else:
                _loadings(panel, model, mode, component, chosen[mode], colorings.get(mode), ends)
        if mode in colorings:
            colorings[mode].explain(panels[0])
    for component, panel in zip(components, grid[:, 0]):
        panel.set_ylabel(f"component {component}\nweight {model.weights[component]:.5g}", fontsize=9)
    return figure


def _column(model: Model, mode: int, component: int) -> np.ndarray:
    column = model.factors[mode][:, component].copy()
    column[model.unknown_rows(mode)] = np.nan  # a gap in a line, and no bar
    return column


def _loadings(
    panel: Any, model: Model, mode: int, component: int, kind: str, coloring: Coloring | None, ends: Any
) -> None:
    column = _column(model, mode, component)
    ruler = Ruler(model.axes, mode, kind, column)
    ruler.draw(panel, column, None if coloring is None else coloring.colors[ruler.rows].tolist())
    if ends:
        ruler.band(panel, *(end[mode][:, component] for end in ends))
    ruler.finish(panel)
    tidy(panel, ruler.title)


def _map(panel: Any, model: Model, modes: tuple[int, int], component: int) -> None:
    columns = [_column(model, mode, component) for mode in modes]
    up, across = (Ruler(model.axes, mode, "line", column) for mode, column in zip(modes, columns))
    draw_map(panel, up, across, *columns)
    tidy(panel, f"{up.title} (up) by {across.title}")


def plot_maps(model: Model, modes: tuple[int, int], figure: Any = None) -> Any:
    """Only the maps, three to a row."""
    count = min(model.rank, MOST_COMPONENTS)
    rows, columns = -(-count // 3), min(count, 3)
    figure = sized(figure, PANEL[0] * columns, 1.3 * PANEL[1] * rows)
    for component in range(count):
        panel = figure.add_subplot(rows, columns, component + 1)
        _map(panel, model, modes, component)
        tidy(panel, f"component {component}")
        panel.set_ylabel(short(model.axes.name(modes[0])), fontsize=8, parse_math=False)
        panel.set_xlabel(short(model.axes.name(modes[1])), fontsize=8, parse_math=False)
    return figure


def _overlaid(model: Model, components: list[int], kinds: list[str], ends: Any, figure: Any) -> Any:
    """Bars would hide each other, so they become points."""
    if len(components) > len(PALETTE):
        raise ValueError(f"at most {len(PALETTE)} components can be overlaid")
    figure = sized(figure, 1.1 * PANEL[0] * len(kinds) + 0.8, 1.5 * PANEL[1])
    for mode, panel in enumerate(figure.subplots(1, len(kinds))):
        loadings = model.loadings(mode)[:, components]
        ruler = Ruler(model.axes, mode, kinds[mode], abs(loadings).max(axis=1))
        for component, column, color in zip(components, loadings.T, PALETTE):
            (ruler.draw if kinds[mode] == "line" else ruler.dots)(panel, column, color=color)
            if ends:
                ruler.band(panel, ends[0][mode][:, component], ends[1][mode][:, component], color)
        ruler.finish(panel)
        tidy(panel, ruler.title)
    legend(panel, [lines.Line2D([], [], color=color) for color in PALETTE[: len(components)]], components, "component")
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
