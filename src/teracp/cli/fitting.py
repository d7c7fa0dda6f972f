"""``teracp fit``."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..api.cp import Interrupted, cp
from ..api.fit import together
from ..api.model import load_model
from ..core import checks
from ..core.seams import Layout
from ..engines.sparse.plan import SCHEMES
from ..io.load import reads_table
from ..io.model_file import check_holds_preprocessing, check_model_path
from ..io.samples import is_standard_input
from ..strategies.methods import ALS, GaussNewton, Method, Paracomp, Streamed
from . import constraints, launcher, options
from .options import FILE, OUTPUT, Data, bundle, check_outputs, mode_list

METHODS = {"als": ALS, "gauss-newton": GaussNewton, "streamed": Streamed, "paracomp": Paracomp}

solving = bundle(
    "solving",
    *options.LOSS,
    ("--center", {"type": mode_list, "metavar": "A,B", "help": "Subtract each fiber's mean along these modes."}),
    ("--scale", {"type": mode_list, "metavar": "A,B", "help": "Divide each slice of these modes by its RMS."}),
    ("--starts", {"type": int, "help": "Keep the best of this many starts."}),
    ("--seed", {"type": int, "help": "Of every random choice. [default: 0]"}),
    ("--tol", {"type": float, "help": "Stop when the error falls by less than this share. 0 never stops early."}),
    ("--max-iter", {"type": int, "help": "The most iterations."}),
    ("--nonneg", {"is_flag": True, "help": "Keep every factor non-negative."}),
    ("--nonneg-modes", {"type": mode_list, "metavar": "A,B", "help": "Keep these modes' factors non-negative."}),
    ("--ridge", {"type": float, "help": "A penalty on the factors' squared norms."}),
    ("--constraint", constraints.OPTION),
    ("--prior/--no-prior", {"help": "Learn a prior for each mode's rows. [default: where cells are few]"}),
    ("--memory", {"metavar": "SIZE", "help": "The most memory to use, such as 2GB."}),
    ("--threads", {"type": int, "help": "[default: all cores]"}),
    ("--device", {"metavar": "NAME", "help": "cpu, cuda, or such as cuda:1. [default: cpu]"}),
    ("--progress/--no-progress", {"help": "[default: on a terminal]"}),
)
choosing = bundle(
    "choosing",
    ("--method", {"type": click.Choice(["auto", *METHODS], case_sensitive=False), "help": "[default: auto]"}),
    ("--engine", {"type": click.Choice(SCHEMES), "help": "ALS, Gauss-Newton: the sparse scheme."}),
    ("--accelerate/--no-accelerate", {"help": "ALS: extrapolate, or follow the textbook."}),
    ("--passes", {"type": int, "help": "Streamed: the most reads of the data."}),
    ("--replica", {"type": int, "help": "Paracomp: the replicas' length."}),
    ("--replicas", {"type": int, "help": "Paracomp: their number."}),
    ("--anchors", {"type": int, "help": "Paracomp: the columns that they share."}),
    ("--block", {"type": int, "help": "Paracomp: the blocks' length."}),
)


def _method(method: str = "auto", **settings: Any) -> Method | None:
    """An option that belongs to a method implies it."""
    if method == "auto" and not settings:
        return None
    for name, kind in METHODS.items():
        if method in (name, "auto") and set(settings) <= set(kind.__dataclass_fields__):  # type: ignore[attr-defined]
            return kind(**settings)
    raise ValueError(
        f"--{' and --'.join(settings)} cannot go {'together' if method == 'auto' else 'with --method ' + method}"
    )


def cp_options(solving: dict[str, Any]) -> dict[str, Any]:
    given = {"nonneg" if key == "nonneg_modes" else key: value for key, value in solving.items()}
    given["constraints"] = constraints.parsed(given.pop("constraint", ()))
    return options.with_loss(given)


def _weights(data: Data, file: Path | None, column: str | None, reading: dict[str, Any], layout: Layout) -> Any:
    """From a file of their own, or from a column of the data's table."""
    if file is None and column is None:
        return None
    if file and file.suffix.lower() == ".npy" and column is None:  # which may have fewer modes than a tensor
        return np.load(file, mmap_mode="r")
    shared = {key: value for key, value in reading.items() if key not in ("value", "log1p", "variable", "missing")}
    if reads_table(data, reading):
        if column is None:
            raise ValueError("name the column of the weights with --weight")
        if file is None and is_standard_input(data):
            raise ValueError("--weight reads the table a second time, which standard input cannot be: give a file")
        shared |= {"value": column, "aggregate": "mean", "absent": "missing"}
    elif column is not None:
        raise ValueError("--weight is for a table, which needs --modes")
    return launcher.read(file or data, shared, layout)


@click.command(cls=launcher.JoinedCommand)
@options.data_argument
@click.option("-r", "--rank", type=int, required=True, help="The number of components.")
@click.option("-o", "--output", type=OUTPUT, help="Save the model here (.npz, .mat, .csv, or .ktensor for text).")
@click.option("--report", type=OUTPUT, help="Write an HTML report here.")
@options.as_json
@options.reading_without_limits
@click.option("--init", metavar="START", help="random, hosvd, or a model's file.")
@click.option("--cell-weights", type=FILE, help="An array or a tensor of weights; a table is read with the same modes.")
@click.option("--weight", metavar="COLUMN", help="A table's column whose mean is each cell's weight.")
@click.option("--fixed", type=mode_list, metavar="A,B", help="Modes that keep their factors from --init.")
@click.option("--checkpoint", type=OUTPUT, help="Save an out-of-core fit's progress here, and resume from it.")
@click.option("--partition", metavar="FILE", help="Under mpiexec: grid, random, or a file from `teracp partition`.")
@click.option(launcher.ALONE, is_flag=True, help="Under mpiexec or srun: run this process on its own.")
@solving
@choosing
def fit(
    file: Data,
    rank: int,
    output: Path | None,
    report: Path | None,
    as_json: bool,
    init: str | None,
    cell_weights: Path | None,
    weight: str | None,
    fixed: list[int | str] | None,
    checkpoint: Path | None,
    partition: str | None,
    no_mpi: bool,
    reading: dict[str, Any],
    solving: dict[str, Any],
    choosing: dict[str, Any],
) -> int:
    """Fit a CP model to a tensor or a table. Ctrl-C saves the model so far."""
    start = None if init in (None, "random", "hosvd") else Path(init or "")
    comm = None if no_mpi else launcher.world(even_of_one=partition is not None)
    with together(comm) as layout:
        checks.whole(rank, "rank", 1, checks.MAX_RANK)
        if start:
            launcher.require_same_contents(start, layout)
        if layout.rank == 0:
            check_outputs(
                [file, start, cell_weights, Path(partition) if partition else None], [output, report, checkpoint]
            )
        if output:
            check_model_path(output)
            if "center" in solving or "scale" in solving:
                check_holds_preprocessing(output)
        settings: dict[str, Any] = {
            "method": _method(**choosing),
            "init": load_model(start) if start else init,
            "fixed": fixed or (),
        }
        reading |= options.limits_of(solving)
        tensor = launcher.read(file, reading, layout, whole_cells=cell_weights is not None or weight is not None)
        settings["cell_weights"] = _weights(file, cell_weights, weight, reading, layout)
    settings |= {"checkpoint": checkpoint, "comm": comm, "partition": partition, **cp_options(solving)}
    status = 0
    try:
        model = cp(tensor, rank, **settings)
    except Interrupted as interruption:
        model, status = interruption.model, 130
        stem = re.split(r"[.*?[]", (file[0] if isinstance(file, list) else file).name)[0].lstrip("-") or "model"
        unused = (Path(f"{stem}-interrupted{n or ''}.npz") for n in itertools.count())
        output = output or next(path for path in unused if not path.exists())
    if model is None:  # not the first process, and a failing status would cut that one short
        return 0
    if output:
        model.save(output)
    if status:
        click.echo(f"teracp: interrupted: the model so far is in {output}", err=True)
    if as_json:
        options.print_json(options.model_fields(model))
    else:
        click.echo(options.printable(model))
    if report:
        in_memory = comm is None and model.info.passes is None  # checking other data would take more passes
        model.report(report, tensor if in_memory and not (status or model.info.weighted) else None)
    return status
