"""``teracp plot``, and the saving of any command's figure."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..api.model import CPModel, load_model
from ..io.atomic import replacing
from .options import FILE, check_outputs, integers, mode_list

ENDINGS = (".png", ".svg", ".pdf", ".eps", ".tif", ".tiff", ".jpg")
DPI = 300  # what journals ask for


def one_mode(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text


def figure_path(text: str) -> Path:
    if Path(text).suffix.lower() not in ENDINGS:
        raise ValueError(f"a figure's name must end in one of {' '.join(ENDINGS)}")
    return Path(text)


plot_option = click.option("--plot", type=figure_path, metavar="FILE", help="Save a figure here (.png, .svg or .pdf).")


def save_figure(draw: Callable[..., Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = draw(figure=Figure())
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=DPI)


def _kind(text: str) -> tuple[int | str, str]:
    mode, colon, kind = text.rpartition(":")
    if not colon:
        raise ValueError(f"{text!r} must be a mode and a kind, such as trial:points")
    return one_mode(mode), kind


def _colors(path: Path, columns: str, model: CPModel) -> dict[int, Any]:
    import pandas as pd

    from ..core import numerals
    from ..core.columns import BadCell
    from ..io.tables.sources import whole_columns

    if columns.count(",") != 1:
        raise ValueError("--color takes a table and two of its columns, such as: trials.csv trial,cue")
    keys = [name.strip() for name in columns.split(",")]
    (mode, value), (labels, values), semicolons = whole_columns(path, keys, header=True)
    text = values.astype(str).str.strip().where(values.notna(), "")
    try:
        numbers = numerals.numbers(text, None, semicolons)
    except BadCell:
        numbers = text.mask(text == "").to_numpy()
    return {model.axes.number(mode.name): pd.Series(numbers, labels.astype(str).to_numpy(), name=value.name)}


@click.command()
@click.argument("file", metavar="MODEL", type=FILE)
@click.option("-o", "--output", type=figure_path, metavar="FILE", help="[default: the model's name, ending in .png]")
@click.option("--components", type=integers, metavar="0,1,2", help="[default: the first 24]")
@click.option("--overlay", is_flag=True, help="Draw the components in one row.")
@click.option("--map", "mapped", type=mode_list, metavar="UP,ACROSS", help="Draw two modes as one map.")
@click.option("--no-map", is_flag=True, help="Draw latitude and longitude as lines.")
@click.option(
    "--kind", type=_kind, multiple=True, metavar="MODE:KIND", help="line, bars, points or top. May be repeated."
)
@click.option(
    "--color", type=(FILE, str), metavar="TABLE MODE,COLUMN", help="Colour a mode's rows by a table's column."
)
def plot(
    file: Path,
    output: Path | None,
    components: tuple[int, ...] | None,
    overlay: bool,
    mapped: list[int | str] | None,
    no_map: bool,
    kind: tuple[tuple[int | str, str], ...],
    color: tuple[Path, str] | None,
) -> None:
    """Draw a model's components."""
    output = output or file.with_suffix(".png")
    check_outputs([file, color[0] if color else None], [output])
    model = load_model(file)
    colors = _colors(*color, model) if color else None
    style: dict[str, Any] = {
        "kinds": dict(kind),
        "overlay": overlay,
        "color": colors,
        "map": False if no_map else mapped,
    }
    save_figure(lambda figure: model.plot(components, figure, **style), output)
    click.echo(output)
