"""``teracp info``, ``teracp convert`` and ``teracp generate``."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import click
import numpy as np

from .. import gallery
from ..api.fit import plan
from ..api.model import load_model
from ..api.options import Options
from ..core import checks
from ..core.foreign import as_tensor
from ..core.tensor import SparseTensor
from ..engines.distributed import partition as partitions
from ..engines.distributed.partitioners import PARTITIONERS
from ..engines.sparse.plan import SCHEMES
from ..io.convert import convert as convert_file
from ..io.load import load
from ..io.model_file import check_model_path, is_model
from ..io.save import save
from ..machine import memory as memories
from ..objectives.losses.named import built_in
from ..strategies.methods import ALS
from . import options
from .options import OUTPUT, Data, check_outputs, integers

sorting_memory = click.option(
    "--memory", metavar="SIZE", help="Such as 2GB. Entries that do not fit are sorted on disk."
)
shows_progress = click.option("--progress/--no-progress", default=None, help="[default: on a terminal]")


@click.command()
@options.data_argument
@click.option("-r", "--rank", type=int, default=16, show_default=True, help="The rank to plan for.")
@click.option("--memory", metavar="SIZE", help="The budget to plan for, such as 2GB.")
@click.option("--engine", type=click.Choice(SCHEMES), default="auto", help="The sparse scheme to plan for.")
@click.option("--loss", type=click.Choice(sorted(built_in())), default="squared", help="The loss to plan for.")
@options.as_json
@options.reading_without_limits
def info(
    file: Data, rank: int, memory: str | None, engine: str, loss: str, as_json: bool, reading: dict[str, Any]
) -> None:
    """Describe a tensor, and the plan that a fit would follow."""
    if _is_model(file):
        raise ValueError(f"{file} holds a model: use `teracp show`")
    data, axes = as_tensor(load(file, **reading, memory=memory))
    fields: dict[str, Any] = {"shape": axes.shape, "modes": axes.names, "dtype": str(data.dtype), "kind": "dense"}
    if isinstance(data, SparseTensor):
        fields |= {"kind": "sparse", "nnz": data.nnz, "density": data.nnz / math.prod(data.shape), "norm": data.norm()}
        fields |= {"absent": data.absent, "base": None if axes.names else axes.base}
    fields["rank"] = checks.whole(rank, "rank", 1, checks.MAX_RANK)
    try:
        planned = plan(data, rank, Options(loss=loss, method=None if engine == "auto" else ALS(engine), memory=memory))
        fields["plan"], fields["memory"] = str(planned), planned.memory
    except memories.NotEnoughMemory as refusal:
        fields["plan"] = f"none: {refusal}"
    if as_json:
        return options.print_json(fields)
    fields["shape"], fields["modes"] = (" x ".join(f"{n:,}" for n in axes.shape), axes.names and ", ".join(axes.names))
    if "memory" in fields:
        fields["memory"] = f"about {memories.describe(fields['memory'])} beyond the input"
    for key, value in fields.items():
        if value is not None:
            style = {float: ",.7g", int: ","}.get(type(value), "")
            click.echo(options.printable(f"{key:8} {value:{style}}"))


@click.command()
@click.argument("files", metavar="FILE... [TARGET]", nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT, help="The same as TARGET.")
@sorting_memory
@shows_progress
@options.reading_without_limits
def convert(
    files: tuple[str, ...], output: Path | None, memory: str | None, progress: bool | None, reading: dict[str, Any]
) -> None:
    """Write a tensor, a table or a model in the format that TARGET ends with."""
    sources, target = (files, None) if output or len(files) == 1 else (files[:-1], Path(files[-1]))
    path = _one_target(target, output)
    file = options.one_or_list([options.DATA.convert(name, None, None) for name in sources])
    check_outputs([file], [path])
    if target:
        options.check_not_one_of(file, target)
    if _is_model(file):
        load_model(file).save(path)
    else:
        convert_file(file, path, memory=memory, progress=progress, **reading)


def _is_model(file: Data) -> bool:
    return isinstance(file, Path) and file.is_file() and is_model(file)


def _one_target(target: Path | None, output: Path | None) -> Path:
    if (path := target or output) is None or (target and output):
        raise click.UsageError("name one file to write")
    return path


@click.command()
@click.argument("target", type=OUTPUT, required=False)
@click.option("-o", "--output", type=OUTPUT, help="The same as TARGET.")
@click.option("--shape", type=integers, metavar="I,J,K")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("-r", "--rank", type=int, help="Of a dense tensor.")
@options.bundle(
    "dense",
    ("--noise", {"type": float, "help": "The standard deviation of each entry's noise. [default: 0]"}),
    ("--collinearity", {"type": float, "help": "The cosine between a factor's columns."}),
    ("--dtype", {"type": click.Choice(["float32", "float64"]), "help": "[default: float64]"}),
    ("--truth", {"type": OUTPUT, "help": "Save the planted model here."}),
)
@options.bundle(
    "sparse",
    ("--workload", {"type": click.Choice(list(gallery.WORKLOADS)), "help": "A sparse tensor of the benchmarks."}),
    ("--entries", {"type": int, "help": "The events that a sparse tensor counts."}),
    ("--skew", {"type": float, "help": "Zipf's exponent for their indices. [default: 0.9]"}),
    ("--communities", {"type": int, "help": "The hidden groups that they fall in. [default: 8]"}),
)
@sorting_memory
@shows_progress
def generate(
    target: Path | None,
    output: Path | None,
    shape: tuple[int, ...] | None,
    seed: int,
    rank: int | None,
    dense: dict[str, Any],
    sparse: dict[str, Any],
    **limits: Any,
) -> None:
    """Write a tensor of any size.

    With --shape and --rank it is dense, with known factors (.npy, .zarr, .h5 and others). With --shape
    and --entries, or with --workload, it is sparse counts of random events (.tcs, .tns and others).
    """
    path, truth = _one_target(target, output), dense.pop("truth", None)
    check_outputs([], [path, truth])
    if sparse and (rank is not None or dense or truth):
        raise click.UsageError(f"--{next(iter(sparse))} is for a sparse tensor, which has no planted factors")
    if sparse:
        save(_events(shape, seed, **sparse), path, **limits)
        return
    if shape is None or rank is None:
        raise click.UsageError("give --shape with --rank or --entries, or else --workload")
    if truth:
        check_model_path(truth)
    tensor = gallery.planted(shape, rank, seed=seed, **dense)
    save(tensor, path, **limits)
    if truth:
        tensor.model().save(truth)


def _events(
    shape: tuple[int, ...] | None, seed: int, workload: str | None = None, entries: int | None = None, **law: Any
) -> gallery.Events:
    if workload and not (shape or law):
        return gallery.workload(workload, entries=entries, seed=seed)
    if workload:
        raise click.UsageError("a workload has its own shape, skew and communities")
    if shape is None or entries is None:
        raise click.UsageError("a sparse tensor needs --shape and --entries, or else --workload")
    return gallery.Events(shape, entries, seed=seed, **law)


@click.command()
@options.data_argument
@click.option("--parts", type=int, required=True, help="The number of processes.")
@click.option("--method", type=click.Choice(list(PARTITIONERS)), default="grid", show_default=True)
@click.option("--seed", type=int, default=0, show_default=True, help="Of every random choice.")
@click.option("-o", "--output", type=OUTPUT, help="Save it here, for `teracp fit --partition`.")
@options.as_json
@options.reading
def partition(
    file: Data, parts: int, method: str, seed: int, output: Path | None, as_json: bool, reading: dict[str, Any]
) -> None:
    """Divide a sparse tensor among MPI processes, and report the traffic and the balance."""
    check_outputs([file], [output])
    found = partitions.partition(load(file, **reading), parts, method, seed)
    if output:
        found.save(output)
    if as_json:
        options.print_json(found.report)
    else:
        click.echo(
            "\n".join(
                f"{key:14} {value if isinstance(value, str) else np.round(value, 4).tolist()}"
                for key, value in found.report.items()
            )
        )
