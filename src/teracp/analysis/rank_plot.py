"""The figure of a rank selection."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import ticker

from .ensemble import start_scores
from .plots import BLUE, ORANGE, sized, tidy

WIDE = 10  # ratio of the largest error to the least, beyond which the axis is logarithmic
SPREAD = 0.12  # of the step between ranks, by which the starts are set apart


def plot_ranks(selection: Any, figure: Any = None) -> Any:
    figure = sized(figure, 10, 2.8)
    ranks = [score.rank for score in selection.scores]
    errors, similarities, consistencies = panels = figure.subplots(1, 3, sharex=True)
    _draw_errors(errors, ranks, selection.scores)
    step = min(np.diff(ranks), default=1)
    for rank, models in selection.ensemble.items():
        others = start_scores(models)[1:]
        places = rank + SPREAD * step * (np.linspace(-1, 1, len(others)) if len(others) > 1 else np.zeros(len(others)))
        faces = ["0.45" if start.converged else "none" for start in others]
        for panel, field in ((errors, "error"), (similarities, "similarity")):
            panel.scatter(places, [getattr(start, field) for start in others], 14, faces, edgecolors="0.45", lw=0.7)
    similarities.set_ylim(-0.04, 1.04)
    consistencies.plot(
        ranks, np.clip([score.consistency for score in selection.scores], 0, None), "o-", color=BLUE, ms=4
    )
    consistencies.set_ylim(-4, 104)
    titles = ("relative error", "other starts' similarity to the best", "core consistency (cut off at 0)")
    for panel, title in zip(panels, titles):
        panel.set_xlabel("rank")
        panel.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        if selection.best is not None:
            panel.axvline(selection.best, color="0.8", zorder=0)
        tidy(panel, title)
    return figure


def _draw_errors(panel: Any, ranks: list[int], scores: Any) -> None:
    """The axis spans the fits' errors. A held-out error far above them all runs off the top."""
    errors, held_out = np.array([(score.error, score.held_out) for score in scores]).T
    panel.plot(ranks, errors, "o-", color=BLUE, ms=4, label="all cells")
    panel.plot(ranks, held_out, "o-", color=ORANGE, ms=4, label="held out")
    panel.scatter([], [], 14, "0.45", label="other starts (hollow: stopped short)")
    stalled = [not score.converged for score in scores]
    panel.plot(np.array(ranks)[stalled], errors[stalled], "o", color=BLUE, ms=4, markerfacecolor="white")
    panel.legend(frameon=False, fontsize=8)
    low, high = errors.min(), errors.max()
    if low > 0 and high > WIDE * low:
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < WIDE**3 * low else (1,)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
    elif np.nanmax(held_out, initial=0) > (ceiling := max(2 * high - low, 1.1 * np.nanmin(held_out, initial=np.inf))):
        panel.set_ylim(low - 0.05 * (ceiling - low), ceiling)
