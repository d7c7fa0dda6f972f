"""The verbs that check a model: ``outliers``, ``consistency``, ``match``, ``split-half`` and ``bootstrap``."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import click

from ..analysis.match import match as match_models
from ..analysis.split_half import SPLITS
from ..api.model import load_model
from ..api.split_half import split_half as compare_halves
from ..io.load import load
from . import options
from .figures import one_mode, plot_option, save_figure
from .fitting import cp_options, solving
from .options import FILE, OUTPUT, Data, check_outputs, mode_list

model_argument = click.argument("model_file", metavar="MODEL", type=FILE)
csv_option = click.option("--csv", "table", type=OUTPUT, help="Write the whole table here.")


def _write(frame: Any, path: Path | None) -> None:
    from ..analysis.frames import write_frame

    if path:
        write_frame(frame, path)


@click.command()
@model_argument
@options.data_argument
@click.option("--mode", type=one_mode, default="0", metavar="MODE", help="That of the slices. [default: the first]")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="How many to list.")
@click.option("--cells", is_flag=True, help="List the most surprising cells instead.")
@csv_option
@plot_option
@options.as_json
@options.reading
def outliers(
    model_file: Path,
    file: Data,
    mode: int | str,
    top: int,
    cells: bool,
    table: Path | None,
    plot: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """List the slices that a model fits worst for their size. They may be new. The figure shows influence."""
    check_outputs([model_file, file], [table, plot])
    model, X = load_model(model_file), load(file, **reading)
    found = model.odd_cells(X, top, mode) if cells else model.outliers(X, mode)
    found = found.sort_values("score", ascending=False, kind="stable")
    names, found = found.index.names, found.reset_index(allow_duplicates=True)
    _write(found, table)
    if plot:
        save_figure(functools.partial(model.plot_influence, X, mode), plot)
    if as_json:
        labels, numbers = found.iloc[:top, : len(names)], found.iloc[:top, len(names) :]
        labels = labels.astype({name: str for name, dtype in labels.dtypes.items() if dtype.kind in "Mm"})
        rows = [{"labels": own} | rest for own, rest in zip(labels.to_dict("records"), numbers.to_dict("records"))]
        options.print_json({"cells" if cells else "slices": rows})
    else:
        click.echo(options.printable(found.head(top).to_string(index=False, float_format="{:.5g}".format)))


@click.command()
@model_argument
@options.data_argument
@options.as_json
@options.reading
def consistency(model_file: Path, file: Data, as_json: bool, reading: dict[str, Any]) -> None:
    """Print a model's core consistency: 100 at best, and far less with too many components."""
    value = load_model(model_file).core_consistency(load(file, **reading))
    if as_json:
        options.print_json({"core_consistency": value})
    else:
        click.echo(f"{value:.6g}")


@click.command()
@model_argument
@click.argument("other", type=FILE)
@click.option("--skip", type=mode_list, metavar="A,B", help="Modes to leave out, such as the samples.")
@options.as_json
def match(model_file: Path, other: Path, skip: list[int | str] | None, as_json: bool) -> None:
    """Pair the components of two models, and score each pair from 0 to 1."""
    found = match_models(load_model(model_file), load_model(other), skip)
    if as_json:
        return options.print_json(
            {"score": found.score, "pairs": found.pairs.tolist(), "scores": found.scores.tolist()}
        )
    rows = (f"{first:5} {second:6} {score:7.4f}" for (first, second), score in zip(found.pairs, found.scores))
    click.echo("\n".join(["first second   score", *rows, f"The mean score is {found.score:.4f}."]))


@click.command("split-half")
@options.data_argument
@click.option("-r", "--rank", type=int, help="The number of components.")
@click.option("--like", type=FILE, metavar="MODEL", help="Use this model's rank, loss and constraints.")
@click.option("--mode", type=one_mode, default="0", metavar="MODE", help="The one to split. [default: the first]")
@click.option("--split", type=click.Choice(SPLITS), default="random", show_default=True)
@plot_option
@options.as_json
@options.reading_without_limits
@solving
def split_half(
    file: Data,
    rank: int | None,
    like: Path | None,
    mode: int | str,
    split: str,
    plot: Path | None,
    as_json: bool,
    reading: dict[str, Any],
    solving: dict[str, Any],
) -> None:
    """Fit two halves of the samples, and compare their components."""
    if (rank is None) == (like is None):
        raise click.UsageError("give either --rank or --like")
    check_outputs([file, like], [plot])
    given = {name: value for name, value in cp_options(solving).items() if value is not None}
    model: Any = load_model(like) if like else rank
    found = compare_halves(load(file, **reading, **options.limits_of(solving)), model, mode, split=split, **given)
    if as_json:
        congruence = found.to_frame().to_dict("list")
        options.print_json({"score": found.score, "validated": found.validated, "congruence": congruence})
    else:
        click.echo(options.printable(found))
    if plot:
        save_figure(found.plot, plot)


@click.command()
@model_argument
@options.data_argument
@click.option("--mode", type=one_mode, metavar="MODE", help="Resample this mode's slices. [default: each cell's noise]")
@click.option("--repeats", type=int, default=200, show_default=True)
@click.option("--level", type=float, default=0.95, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--threads", type=int, help="[default: all cores]")
@csv_option
@plot_option
@options.as_json
@options.reading
def bootstrap(
    model_file: Path,
    file: Data,
    table: Path | None,
    plot: Path | None,
    as_json: bool,
    reading: dict[str, Any],
    **settings: Any,
) -> None:
    """Put intervals on a model's loadings and weights."""
    check_outputs([model_file, file], [table, plot])
    found = load_model(model_file).bootstrap(load(file, **reading), **settings)
    _write(found.to_frame(), table)
    if as_json:
        ends = {name: [factor.tolist() for factor in getattr(found, name)] for name in ("lower", "upper")}
        own = {"level": found.level, "weights": found.weights.tolist(), "stability": found.stability.tolist()}
        options.print_json(own | ends)
    else:
        click.echo(found)
    if plot:
        save_figure(found.plot, plot)
