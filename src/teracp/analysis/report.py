"""One self-contained HTML page about a model. It has no script, and loads nothing."""

from __future__ import annotations

import dataclasses
import html
import io
import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ..core.axes import Axes
from ..core.model import Model
from ..core.scatter import named_mode
from ..io.atomic import replacing
from .consistency import core_consistency
from .kinds import kinds_of
from .outliers import scored
from .placing import Placed
from .plots import MOST_COMPONENTS, PANEL, plot_components, plot_fit, plot_maps, sized
from .summary import summary
from .validation_plots import ODD, draw_influence, draw_residuals, usual_leverage

LISTED = 5  # slices in each mode's table
CONSISTENT, INCONSISTENT = 80, 50  # where Bro and Kiers' examples put a sound model, and a doubtful one

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 75rem; margin: 2rem auto; padding: 0 1rem }}
h1 {{ font-size: 1.4rem }} h2 {{ font-size: 1.1rem; margin-top: 2rem }}
th {{ text-align: left; vertical-align: top; padding-right: 1.5rem; color: #666; font-weight: normal }}
td {{ padding-right: 1.5rem; font-variant-numeric: tabular-nums }}
.mode {{ display: flex; flex-wrap: wrap; gap: 0 2rem; align-items: center; margin-bottom: 1rem }}
svg {{ max-width: 100%; height: auto; display: block }}
</style>
<h1>{title}</h1>
<table>{facts}</table>
<h2>Fit</h2>
{fit}
<h2>Components</h2>
{more}
{components}
{checks}
</html>
"""


def _svg(figure: Any) -> str:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "teracp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure.get_layout_engine().execute(figure)
        figure.set_layout_engine(None)  # or savefig would draw it twice
        figure.savefig(text, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]


def write_report(model: Model, path: str | os.PathLike[str], slices: Mapping[int, Placed] | None = None) -> None:
    """``slices`` has the data to check the model against, by the modes that are to be shown."""
    title, facts = summary(model)
    if slices:
        facts.append(("core consistency", _consistency(next(iter(slices.values())))))
    components = _svg(plot_components(model, None, Figure()))
    emission, excitation = named_mode(model.axes, "emission"), named_mode(model.axes, "excitation")
    if emission is not None and excitation is not None:
        components += _svg(plot_maps(model, (emission, excitation), Figure()))
    more = f"<p>These are the first {MOST_COMPONENTS} of {model.rank} components.</p>"
    page = PAGE.format(
        title=html.escape(title),
        facts="".join(f"<tr><th>{key}<td>{html.escape(text)}" for key, text in facts),
        fit=_svg(plot_fit(model, Figure())),
        more=more if model.rank > MOST_COMPONENTS else "",
        components=components,
        checks=_checks(model, slices) if slices else "",
    )
    with replacing(path) as file:
        file.write(page.encode())


def _consistency(slices: Placed) -> str:
    bare = dataclasses.replace(slices.model, axes=Axes.of(slices.model.shape))
    value = core_consistency(bare, slices.data)
    if math.isnan(value):
        return "not computed: the core would be too large"
    if value >= CONSISTENT:
        return f"{value:.1f}: the components act alone, as the model says"
    verdict = (
        "the components interact somewhat" if value >= INCONSISTENT else "the components are too many or too alike"
    )
    shown = f"{value:.1f}" if value >= 0 else "below 0"
    return f"{shown}: {verdict}"


def _checks(model: Model, by_mode: Mapping[int, Placed]) -> str:
    parts = [
        "<h2>Residuals and outliers</h2>",
        "<p>The score is a slice's misfit against what its size would lead one to expect, in standard deviations: "
        f"above {ODD:g} is odd. Leverage is how much the slice steers the model.</p>",
    ]
    kinds = kinds_of(model)
    for mode, slices in by_mode.items():
        table = scored(model, mode, slices)
        figure = sized(Figure(), 2.6 * PANEL[0], 1.4 * PANEL[1])
        left, right = figure.subplots(1, 2)
        errors = table["residual"].to_numpy() / np.sqrt(np.maximum(slices.found.known, 1))
        draw_residuals(left, slices.model, slices.place, kinds[mode], errors)
        draw_influence(right, table, usual_leverage(model, mode))
        parts.append(f'<div class="mode">{_svg(figure)}{_table(table.dropna().nlargest(LISTED, "score"))}</div>')
    return "\n".join(parts)


def _table(table: Any) -> str:
    rows = [f"<tr><th>{html.escape(table.index.name)}<th>score<th>residual<th>leverage"]
    labels = table.index.map("{:.6g}".format) if table.index.dtype.kind == "f" else table.index.astype(str)
    for label, (score, residual, leverage) in zip(labels, table.to_numpy()):
        rows.append(f"<tr><td>{html.escape(label)}<td>{score:.1f}<td>{residual:.4g}<td>{leverage:.3f}")
    return f"<table>{''.join(rows)}</table>"
