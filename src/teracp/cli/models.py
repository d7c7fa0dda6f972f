"""``teracp show``, ``teracp predict`` and ``teracp report``."""

from __future__ import annotations

import contextlib
import csv
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..api.model import CPModel, load_model
from ..core.prediction import UNSEEN
from ..io.compressed import ending
from ..io.load import TABLE_ENDINGS, load
from ..io.samples import is_standard_input
from . import options
from .figures import one_mode
from .options import FILE, OUTPUT, Data, check_outputs


@click.command()
@click.argument("file", metavar="MODEL", type=FILE)
@click.option(
    "--top", type=click.IntRange(0), default=5, show_default=True, help="Rows to list for each component and mode."
)
@click.option("--csv", "table", type=OUTPUT, help="Write the weights and factors here, with their labels.")
@options.as_json
def show(file: Path, top: int, table: Path | None, as_json: bool) -> None:
    """Summarise a model, with each component's largest loadings."""
    check_outputs([file], [table])
    model = load_model(file)
    if table:
        model.to_csv(table)
    if as_json:
        return options.print_json(options.model_fields(model))
    lines = [repr(model)]
    for component, rows in model.top(top).groupby("component") if top else ():
        lines.append(f"\ncomponent {component}, weight {model.weights[component]:.5g}")
        width = rows["mode"].str.len().max()
        for mode, items in rows.groupby("mode", sort=False):
            lines.append(
                f"  {mode:{width}}  "
                + ", ".join(f"{label} ({x:.2f})" for label, x in zip(items["label"], items["loading"]))
            )
    click.echo(options.printable("\n".join(lines)))


@click.command()
@click.argument("file", metavar="MODEL", type=FILE)
@click.argument("cells", nargs=-1, required=True)
@click.option(
    "--unseen",
    type=click.Choice(UNSEEN),
    default="error",
    show_default=True,
    help="For a label that the model knows nothing of: stop, give NaN, or use the mode's mean row.",
)
@options.as_json
def predict(file: Path, cells: tuple[str, ...], unseen: str, as_json: bool) -> None:
    """Print the model's value in some cells, one to a line.

    A cell is a label for each mode, such as UA,ORD,7,1. A mode without labels takes an index, counted
    as in the file that was fitted. CELLS may also be a file: a .tns of indices, or a table with the
    columns that were fitted, which may be several files or - for standard input.
    """
    model = load_model(file)
    order = len(model.shape)
    if data := options.data_among(cells):
        columns = _columns_of(data, model)
    else:
        rows = (
            [list(cells)]
            if len(cells) == order and "," not in "".join(cells)
            else list(csv.reader(cells, skipinitialspace=True))
        )
        if bad := [",".join(row) for row in rows if len(row) != order]:
            raise ValueError(f"{bad[0]!r} is neither a file nor {order} labels with commas between them")
        columns = list(zip(*rows))
    values = model.predict(dict(enumerate(columns)), unseen).tolist()
    if as_json:
        options.print_json({"predictions": values})
    else:
        click.echo("\n".join(map(repr, values)))


def _columns_of(path: Data, model: CPModel) -> list[Any]:
    order = len(model.shape)
    if isinstance(path, list) or not path.is_file() or ending(path) in TABLE_ENDINGS:
        return _table_columns(path, model)
    if model.axes.readings and ending(path) != ".tns":  # a .txt or .dat may be either
        with contextlib.suppress(ValueError):
            return _table_columns(path, model)
    try:
        return list(np.loadtxt(path, np.int64, usecols=range(order), ndmin=2, encoding="utf-8-sig").T)
    except ValueError as error:
        raise ValueError(f"{path} has neither the model's columns nor {order} indices to a line: {error}") from None


def _table_columns(path: Data, model: CPModel) -> list[Any]:
    from ..io.tables.sources import whole_columns

    fitted: list[Any] = [reading.column for reading in model.axes.readings or ()]
    header = None
    if fitted and isinstance(fitted[0], int):  # the file had no header, and its modes were named for their positions
        header = False
        if model.modes and not is_standard_input(path):  # which can be read only once
            with contextlib.suppress(ValueError):
                return whole_columns(path, model.modes, True)[1]
    return whole_columns(path, fitted or model.modes or range(len(model.shape)), header)[1]


@click.command()
@click.argument("file", metavar="MODEL", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help="[default: the model's name, ending in .html]")
@options.data_option("--data", "Add residuals, outliers and core consistency against this data.")
@click.option("--mode", type=one_mode, metavar="MODE", help="Look for outliers only along this mode.")
@options.reading
def report(file: Path, output: Path | None, data: Data | None, mode: int | str | None, reading: dict[str, Any]) -> None:
    """Write one self-contained HTML page about a model."""
    output = output or file.with_suffix(".html")
    check_outputs([file, data], [output])
    if reading and not data:
        raise click.UsageError(f"--{next(iter(reading))} says how to read --data, which was not given")
    load_model(file).report(output, load(data, **reading) if data else None, mode)
    click.echo(output)
