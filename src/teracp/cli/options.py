"""Options and checks that several commands share."""

from __future__ import annotations

import functools
import json
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from ..api.losses import Huber, NegativeBinomial
from ..api.model import CPModel
from ..core.scatter import BELOW
from ..io.compressed import ending
from ..io.load import TABLE_ENDINGS
from ..io.samples import is_pattern, is_standard_input, matches
from ..objectives.losses.named import built_in


class _Input(click.Path):
    """A file, a folder, or a pattern that some files match."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return Path(value) if _matched(value) else super().convert(value, param, ctx)


def _matched(pattern: str | Path) -> list[Path]:
    return matches(pattern) + matches(pattern, folders=True) if is_pattern(pattern) else []


FILE = _Input(exists=True, path_type=Path)
DATA = _Input(exists=True, allow_dash=True, path_type=Path)  # a table may also come on standard input
OUTPUT = click.Path(path_type=Path)
Command = Callable[..., Any]
Data = Path | list[Path]


def one_or_list(paths: Sequence[Path]) -> Any:
    """A list of one matrix would be a stack of one."""
    return list(paths) if len(paths) > 1 else next(iter(paths), None)


def _gathered(_: click.Context, __: click.Parameter, paths: Sequence[Path]) -> Any:
    return one_or_list(paths)


data_argument = click.argument("file", type=DATA, nargs=-1, required=True, callback=_gathered)


def data_option(flag: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, type=DATA, multiple=True, callback=_gathered, help=f"{help} May be repeated.")


def data_among(words: Sequence[str]) -> Data | None:
    """The data that some arguments name, where they might also be labels."""
    paths = [Path(word) for word in words]
    if len(paths) == 1:
        is_label = "=" in paths[0].name and not os.path.isfile(words[0])  # user=ann may also be a partition's folder
        is_data = is_standard_input(words[0]) or (not is_label and (os.path.exists(words[0]) or _matched(words[0])))
        return paths[0] if is_data else None
    return paths if paths and all(os.path.isfile(path) and ending(path) in TABLE_ENDINGS for path in paths) else None


def check_not_one_of(data: Data, output: Path) -> None:
    """A shell's pattern with no output after it would have its last file replaced."""
    if isinstance(data, list) and output.exists() and output.suffix in {path.suffix for path in data}:
        raise ValueError(f"{output} exists, and may be one more input: name another file to write, or remove it")


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def integers(text: str) -> tuple[int, ...]:
    """Such as 10,20,30 or 10x20x30."""
    return tuple(int(part) for part in re.split("[,x]", text))


def two_numbers(text: str) -> tuple[float, float]:
    first, _, second = text.partition(",")
    return float(first), float(second)


def mode_list(text: str) -> list[int | str]:
    return [int(part) if part.strip().isdecimal() else part.strip() for part in text.split(",")]


def bundle(name: str, *options: tuple[str, dict[str, Any]]) -> Callable[[Command], Command]:
    """Several options that reach the command as one dict, ``name``, of those that were given."""

    def decorate(command: Command) -> Command:
        keys = [flag.split("/")[0].removeprefix("--").replace("-", "_") for flag, _ in options]

        @functools.wraps(command)
        def gathered(**given: Any) -> Any:
            chosen = {key: value for key in keys if (value := given.pop(key)) not in (None, ())}
            return command(**given, **{name: chosen})

        for flag, settings in reversed(options):
            click.option(flag, default=None, **settings)(gathered)
        return gathered

    return decorate


READING: tuple[tuple[str, dict[str, Any]], ...] = (
    (
        "--modes",
        {
            "metavar": "A,B,C",
            "help": "A table's index columns, by name or position from 0. TIME:day bins times: "
            "also hour, week, month, year, weekday and hour_of_day.",
        },
    ),
    ("--labels", {"type": FILE, "help": "A model or a .tcs file, whose modes and labels a table takes."}),
    ("--new-labels", {"type": click.Choice(["error", "drop"]), "help": "For rows that --labels has no place for."}),
    ("--shared", {"multiple": True, "metavar": "A,B", "help": "A table's modes that have one set of labels."}),
    ("--epoch", {"type": click.Choice(["s", "ms", "us", "ns"]), "help": "The unit of times that count from 1970."}),
    ("--value", {"metavar": "COLUMN", "help": "A table's column to add up. Without it, rows are counted."}),
    ("--aggregate", {"type": click.Choice(["sum", "mean"]), "help": "How to combine the rows of one cell."}),
    ("--log1p", {"is_flag": True, "help": "Take log(1 + x) of a table's cells."}),
    ("--header/--no-header", {"help": "Whether a table or a matrix has a header, where that is unclear."}),
    ("--decimal", {"type": click.Choice([".", ","]), "help": "The decimal mark, where that is unclear."}),
    ("--dayfirst/--monthfirst", {"help": "How to read 01/02/2024, where that is unclear."}),
    ("--ignore-case/--match-case", {"help": "Whether labels that differ only in letter case are one."}),
    ("--absent", {"type": click.Choice(["zero", "missing"]), "help": "What an unlisted cell is. [default: zero]"}),
    ("--missing", {"metavar": "VALUES", "help": "The stored values that mean unknown, such as -9999,-1; or none."}),
    ("--base", {"type": click.IntRange(0, 1), "help": "The first index in a .tns file."}),
    ("--variable", {"metavar": "NAME", "help": "Which array of a .mat, HDF5, Zarr or netCDF file, such as DS.X."}),
    ("--names", {"metavar": "A,B,C", "help": "A name for each mode of dense data."}),
    ("--axes", {"metavar": "A,B", "help": "The vectors of a .mat file that label its modes, such as EmAx,ExAx."}),
    ("--mask-scatter", {"is_flag": True, "help": "Make the Rayleigh and Raman bands of fluorescence data unknown."}),
    ("--scatter-widths", {"type": two_numbers, "metavar": "A,B", "help": "Their half-widths in nm. [default: 15,10]"}),
    ("--scatter-below", {"type": click.Choice(BELOW), "help": "For emission below excitation. [default: keep]"}),
    ("--shape", {"type": integers, "metavar": "I,J,K", "help": "Of raw binary, or of a .tns file."}),
    ("--dtype", {"metavar": "TYPE", "help": "Of raw binary, such as float32."}),
    ("--order", {"type": click.Choice(["C", "F"]), "help": "Of raw binary."}),
)
LIMITS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("--memory", {"metavar": "SIZE", "help": "The most memory to use in reading, such as 2GB."}),
    ("--progress/--no-progress", {"help": "Of reading. [default: on a terminal]"}),
)
reading = bundle("reading", *READING, *LIMITS)
reading_without_limits = bundle("reading", *READING)  # for a command that has those options itself


def limits_of(given: dict[str, Any]) -> dict[str, Any]:
    """Of a fit's options, those that hold for reading too."""
    return {name: given[name] for name in ("memory", "progress") if name in given}


LOSS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("--loss", {"type": click.Choice(sorted(built_in())), "help": "poisson suits counts. [default: squared]"}),
    ("--threshold", {"type": float, "help": "Of the huber loss. [default: estimated]"}),
    ("--dispersion", {"type": float, "help": "Of the negative_binomial loss. [default: estimated]"}),
)


def with_loss(given: dict[str, Any]) -> dict[str, Any]:
    """The same options, with a loss's own settings moved into it."""
    rest = dict(given)
    for setting, kind in (("threshold", Huber), ("dispersion", NegativeBinomial)):
        if setting in rest:
            if given.get("loss") != kind.name:
                raise ValueError(f"--{setting} is for --loss {kind.name}")
            rest["loss"] = kind(rest.pop(setting))
    return rest


def check_outputs(inputs: list[Data | None], outputs: list[Path | None]) -> None:
    """Before any work is done: every output can be written, and replaces no input and no other output."""
    context = click.get_current_context(silent=True)
    given = [*inputs, context.params.get("labels") if context else None]
    named = [path for item in filter(None, given) for path in (item if isinstance(item, list) else [item])]
    taken = [path.resolve() for name in named for path in _matched(name) or [name]]
    for path in filter(None, outputs):
        target = path.resolve()
        if any(
            other == target
            or other in target.parents
            or (other.exists() and target.exists() and other.samefile(target))
            for other in taken
        ):
            raise ValueError(f"{path} is also an input or another output: name another file")
        if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
            raise ValueError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")
        taken.append(target)


def printable(text: object) -> str:
    """Labels come from users' files, and must not steer the terminal."""
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text))


def print_json(fields: dict[str, Any]) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    click.echo(json.dumps(plain(fields), default=str))


def model_fields(model: CPModel) -> dict[str, Any]:
    info = {
        key: value
        for key, value in vars(model.info).items()
        if value is not None and key not in ("history", "times", "lead_in", "objectives")
    }
    own = {"shape": model.shape, "modes": model.modes, "rank": model.rank, "weights": model.weights.tolist()}
    if model.info.deviance is not None:
        own["deviance_explained"] = model.info.deviance_explained
    if model.preprocessing:
        own |= {"center": list(model.preprocessing.means), "scale": list(model.preprocessing.scales)}
    return own | {"fit": model.info.fit, "iterations": model.info.iterations} | info
