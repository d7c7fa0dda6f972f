"""One self-contained HTML page about a model. It has no script, and loads nothing."""

from __future__ import annotations

import html
import io
import os
import warnings
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..core.model import Model
from ..io.atomic import replacing
from .plots import BARS, MOST_COMPONENTS, plot_components, plot_fit
from .summary import summary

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
svg {{ max-width: 100%; height: auto; display: block }}
</style>
<h1>{title}</h1>
<table>{facts}</table>
<h2>Fit</h2>
{fit}
<h2>Components</h2>
<p>Lines show ordered modes whole. Bars show a category's {bars} largest loadings.{more}</p>
{components}
</html>
"""


def _svg(figure: Any) -> str:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "teracp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]


def write_report(model: Model, path: str | os.PathLike[str]) -> None:
    title, facts = summary(model)
    shown = range(min(model.rank, MOST_COMPONENTS))
    page = PAGE.format(
        title=html.escape(title),
        facts="".join(f"<tr><th>{key}<td>{html.escape(text)}" for key, text in facts),
        fit=_svg(plot_fit(model, Figure())),
        bars=BARS,
        more=f" These are the first {len(shown)} of {model.rank} components." * (len(shown) < model.rank),
        components=_svg(plot_components(model, shown, Figure())),
    )
    with replacing(path) as file:
        file.write(page.encode())
