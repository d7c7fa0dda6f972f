"""The verbs that put a model to work: ``recommend``, ``update``, ``split`` and ``evaluate``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..analysis.holdout import split as split_tensor
from ..api.model import CPModel, load_model
from ..io.compressed import ending
from ..io.load import load
from ..io.model_file import check_model_path
from ..io.save import save
from . import options
from .checking import csv_option, model_argument
from .figures import one_mode
from .options import OUTPUT, Data, check_outputs

count_option = click.option(
    "-n", "count", type=click.IntRange(1), default=10, show_default=True, help="Places in a list."
)


def _known(path: Data | None, reading: dict[str, Any]) -> Any:
    """A .tcs file says for itself how it is read."""
    return path and load(path, **({} if isinstance(path, Path) and ending(path) == ".tcs" else reading))


@click.command()
@model_argument
@click.argument("given", nargs=-1)
@click.option("--mode", type=one_mode, metavar="MODE", help="The one to recommend from. [default: the one left]")
@click.option("--for-each", type=one_mode, metavar="MODE", help="Recommend for every row of this mode.")
@count_option
@options.data_option("--known", "Leave out the cells that this data lists.")
@click.option("--unseen", type=click.Choice(["error", "typical"]), default="error", show_default=True)
@csv_option
@options.as_json
@options.reading
def recommend(
    model_file: Path,
    given: tuple[str, ...],
    mode: int | str | None,
    for_each: int | str | None,
    count: int,
    known: Data | None,
    unseen: str,
    table: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """List the best rows of a mode.

    GIVEN is labels, such as user=ann day=2024-05-01, or a table with a header and a column for each given mode.
    """
    from ..analysis.frames import row_index, write_frame
    from ..analysis.ranking import known_rows

    if reading and not known:
        raise click.UsageError(f"--{next(iter(reading))} says how to read --known, which was not given")
    file = options.data_among(given)
    check_outputs([model_file, file, known], [table])
    model = load_model(model_file)
    labels = _columns(file, model, mode) if file else _labels(given)
    if for_each is not None:
        each = model.axes.number(for_each)
        if file or each in map(model.axes.number, labels):
            raise click.UsageError("--for-each goes with neither a table nor a label of its own mode")
        labels[each] = row_index(model, each, known_rows(model, each))
    elif not file:
        if not labels:
            raise click.UsageError("give labels such as user=ann, a table of them, or --for-each")
        labels = {key: [label] for key, label in labels.items()}
    found = model.recommend(labels, mode, count, _known(known, reading), unseen)
    if table:
        write_frame(found, table)
    if as_json:
        options.print_json({"recommendations": found.to_dict("records")})
    elif not table:
        click.echo(options.printable(found.to_string(index=False, float_format="{:.5g}".format)))


def _labels(given: tuple[str, ...]) -> dict[Any, Any]:
    if bad := [text for text in given if "=" not in text]:
        raise ValueError(f"{bad[0]!r} is neither a file nor MODE=LABEL")
    return {one_mode(key): label for key, _, label in (text.partition("=") for text in given)}


def _columns(path: Data, model: CPModel, target: int | str | None) -> dict[Any, Any]:
    """A table's columns for the modes that it has, but for the one to recommend from."""
    from ..io.tables.sources import whole_columns

    axes, names = model.axes, {}
    for mode in range(len(axes.shape)):
        if target is None or mode != axes.number(target):
            source = axes.reading(mode).column
            names[mode] = source if isinstance(source, str) else axes.name(mode)
    try:
        columns, cells, _ = whole_columns(path, list(dict.fromkeys(names.values())), header=True, optional=True)
    except ValueError as error:
        if "has no column" not in str(error):
            raise
        raise ValueError(f"the table has no column for a mode of the model: {error}") from None
    found = {column.asked: own for column, own in zip(columns, cells)}
    return {mode: found[name] for mode, name in names.items() if name in found}


@click.command()
@model_argument
@options.data_argument
@click.option("-o", "--output", type=OUTPUT, required=True, help="The new model.")
@click.option("--mode", type=one_mode, metavar="MODE", help="That of the new slices, for data without labels.")
@click.option("--half-life", type=float, help="Slices after which an old one counts half. [default: none is forgotten]")
@options.as_json
@options.reading
def update(
    model_file: Path,
    file: Data,
    output: Path,
    mode: int | str | None,
    half_life: float | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Take new data, whose labels may be new, into a model. The old data is not needed."""
    check_outputs([model_file, file], [output])
    check_model_path(output)
    model = load_model(model_file).update(load(file, **reading), mode, half_life=half_life)
    model.save(output)
    if as_json:
        options.print_json(options.model_fields(model))
    else:
        click.echo(options.printable(model))


@click.command()
@options.data_argument
@click.argument("train", type=OUTPUT)
@click.argument("test", type=OUTPUT)
@click.option("--share", type=float, default=0.2, show_default=True, help="Of the cells, to hold out.")
@click.option("--by", type=one_mode, metavar="MODE", help="Hold out this mode's last slices. [default: random cells]")
@click.option("--seed", type=int, default=0, show_default=True)
@options.reading
def split(
    file: Data, train: Path, test: Path, share: float, by: int | str | None, seed: int, reading: dict[str, Any]
) -> None:
    """Write a tensor as two with shared labels: one to fit, and one to evaluate on."""
    check_outputs([file], [train, test])
    options.check_not_one_of(file, train)
    options.check_not_one_of(file, test)
    parts = split_tensor(load(file, **reading), share, by=by, seed=seed)
    labelled = any(own is not None for own in getattr(parts[0], "labels", ()))
    if labelled and not ending(train) == ending(test) == ".tcs":
        raise ValueError("only .tcs files keep the labels by which the parts line up: end both names in .tcs")
    for part, path in zip(parts, (train, test)):
        save(part, path)
        click.echo(path)


@click.command()
@model_argument
@options.data_argument
@click.option("--mode", type=one_mode, metavar="MODE", help="Also score the ranking of this mode's rows.")
@count_option
@options.data_option("--known", "The data that was fitted: for the baselines, and to leave out of rankings.")
@options.as_json
@options.reading
def evaluate(
    model_file: Path,
    file: Data,
    mode: int | str | None,
    count: int,
    known: Data | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Score a model on held-out data, beside the mean and popularity."""
    scores = load_model(model_file).evaluate(load(file, **reading), mode, count, _known(known, reading))
    if as_json:
        return options.print_json(scores.to_dict() | scores.attrs)
    click.echo(scores.rename_axis(None).to_string(float_format="{:.5g}".format))
    if unseen := scores.attrs["unseen"]:
        click.echo(f"{unseen:,} of {scores.attrs['cells']:,} cells have a label that the model knows nothing of.")
