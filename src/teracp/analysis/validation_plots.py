"""Figures that check a model: two halves' loadings, influence, and residuals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import lines

from ..core.alignment import row_map
from ..core.model import Model
from .coloring import legend
from .frames import largest
from .kinds import kinds_of
from .panels import BLUE, MOST_POINTS, ORANGE, Ruler, short
from .plots import MOST_COMPONENTS, PANEL, sized, tidy

ODD = 4.0  # the score that chance gives to about one slice in 30,000
HEAVY = 3.0  # times the mean leverage: the usual mark for a slice that steers a regression
MOST_NAMED = 4  # slices that get their label, for score and for leverage


def plot_split_half(
    models: Sequence[Model], pairs: np.ndarray, modes: list[int], congruence: np.ndarray, figure: Any
) -> Any:
    first, second = models
    pairs, kinds = pairs[:MOST_COMPONENTS], kinds_of(first)
    figure = sized(figure, 1.1 * PANEL[0] * len(modes) + 1.2, PANEL[1] * len(pairs))
    grid = figure.subplots(len(pairs), len(modes), squeeze=False)
    for place, mode in enumerate(modes):
        ours, theirs = first.loadings(mode), second.loadings(mode)
        if (rows := row_map(second.axes, mode, first.axes, mode)) is not None:
            theirs = np.where(rows[:, None] >= 0, theirs[rows], np.nan)
        for panel, (own, partner), cosine in zip(grid[:, place], pairs, congruence[:, place]):
            column, other = ours[:, own], theirs[:, partner]
            other = other if np.nansum(column * other) >= 0 else -other
            ruler = Ruler(first.axes, mode, kinds[mode], column)
            ruler.draw(panel, column, BLUE)
            if kinds[mode] == "line":
                ruler.draw(panel, other, ORANGE, linestyle="--")
            else:
                ruler.dots(panel, other, color=ORANGE, zorder=3)
            ruler.finish(panel)
            tidy(panel, f"{short(ruler.title)}: congruence {cosine:.4f}")
    for panel, component in zip(grid[:, 0], pairs[:, 0]):
        panel.set_ylabel(f"component {component}", fontsize=9)
    legend(grid[0, -1], [lines.Line2D([], [], color=color) for color in (BLUE, ORANGE)], ["first half", "second half"])
    return figure


def draw_influence(panel: Any, table: Any, usual_leverage: float) -> None:
    """Slices at the top fit badly, and those at the right steer the model. The worst are named."""
    table = table.dropna()
    leverage, score = table["leverage"].to_numpy(), table["score"].to_numpy()
    odd, heavy = score > ODD, leverage > HEAVY * usual_leverage
    panel.axhline(ODD, color="0.7", linewidth=0.8, linestyle=":")
    if HEAVY * usual_leverage < 1:
        panel.axvline(HEAVY * usual_leverage, color="0.7", linewidth=0.8, linestyle=":")
    for chosen, color in ((~(odd | heavy), BLUE), (odd | heavy, ORANGE)):
        panel.scatter(leverage[chosen], score[chosen], 14, color, linewidths=0, rasterized=len(score) > MOST_POINTS)
    panel.margins(0.08)
    panel.set_xlim(left=0)
    named = [row for row in largest(score, MOST_NAMED) if odd[row]]
    named += [row for row in largest(leverage, MOST_NAMED) if heavy[row]]
    _name(panel, np.column_stack([leverage, score])[named], table.index[named].astype(str))
    panel.set_xlabel("leverage", fontsize=8)
    panel.set_ylabel("residual score", fontsize=8)
    tidy(panel, f"influence by {table.index.name}")


def _name(panel: Any, points: np.ndarray, texts: Sequence[str]) -> None:
    """A label that would lie on an earlier one is left out."""
    low, high = np.transpose([panel.get_xlim(), panel.get_ylim()])
    taken: list[np.ndarray] = []
    for point, text in zip(points, texts):
        share = (point - low) / (high - low)
        if not any((abs(share - other) < (0.25, 0.05)).all() for other in taken):
            taken.append(share)
            side, offset = ("right", -4) if share[0] > 0.7 else ("left", 4)
            place = {"xytext": (offset, 0), "textcoords": "offset points", "ha": side, "va": "center"}
            panel.annotate(short(text), point, fontsize=7, parse_math=False, **place)


def usual_leverage(model: Model, mode: int) -> float:
    return min(model.rank / (model.axes.kept[mode] - len(model.unknown_rows(mode))), 1)


def plot_influence(model: Model, mode: int, table: Any, figure: Any) -> Any:
    figure = sized(figure, 4.2, 3.2)
    draw_influence(figure.subplots(), table, usual_leverage(model, mode))
    return figure


def draw_residuals(panel: Any, model: Model, mode: int, kind: str, errors: np.ndarray) -> None:
    ruler = Ruler(model.axes, mode, kind, errors)
    ruler.draw(panel, errors)
    ruler.finish(panel)
    tidy(panel, f"RMS {'residual' if model.info.loss == 'squared' else 'deviance residual'} by {ruler.title}")
