"""The figure of a rank selection."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import ticker

from .plots import BLUE, ORANGE, sized, tidy


def plot_ranks(selection: Any, figure: Any = None) -> Any:
    figure = sized(figure, 10, 2.8)
    ranks, errors, held_out, agreement, consistency = np.array(selection.scores).T
    panels = figure.subplots(1, 3)
    panels[0].plot(ranks, errors, "o-", color=BLUE, label="all cells")
    panels[0].plot(ranks, held_out, "o-", color=ORANGE, label="held out")
    panels[0].legend(frameon=False, fontsize=8)
    panels[1].plot(ranks, 100 * agreement, "o-", color=BLUE)
    panels[2].plot(ranks, consistency.clip(min=0), "o-", color=BLUE)
    for panel, title in zip(panels, ("relative error", "starts that agree, %", "core consistency (cut off at 0)")):
        panel.set(xlabel="rank", ylim=(0, None))
        panel.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        if selection.best is not None:
            panel.axvline(selection.best, color="0.8", zorder=0)
        tidy(panel, title)
    return figure
