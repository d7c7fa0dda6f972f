"""Notices that the command was started by mpiexec or srun, and joins the processes if they all ask the same."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from ..api.fit import together
from ..core.seams import Layout
from ..engines.distributed.agreement import file_mark, require_same
from ..io.load import load
from ..io.samples import is_pattern, is_standard_input

ALONE = "--no-mpi"
_HINT = f"To run each process on its own, give {ALONE}"
_SRUN_CAUSE = "give srun the --mpi that suits this MPI, such as --mpi=pmix for Open MPI or --mpi=pmi2 for MPICH"
_PER_PROCESS = ("threads", "memory", "device", "progress")  # these may suit each host, and ask for no other model

_joined: Any = None  # the communicator, once this process is part of one


def _pmi_answers() -> bool:
    """MPICH's mpiexec and ``srun --mpi=pmi2`` hand each process an open socket. Others name a port."""
    if "PMI_FD" not in os.environ:
        return any(name in os.environ for name in ("PMI_PORT", "PMI_CONTROL_PORT", "PMI_CONTROL_FD"))
    try:
        return stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
    except (OSError, ValueError):
        return False


def _pmix_answers() -> bool:
    """Open MPI's mpiexec and ``srun --mpi=pmix`` name a server, whose folder lasts as long as it does."""
    named = any(name.startswith("PMIX_SERVER_URI") for name in os.environ)
    return named and os.path.isdir(os.environ.get("PMIX_SERVER_TMPDIR", os.curdir))


def _launched() -> int | None:
    """How many processes were started together with this one: 0 if the launcher does not say, None without one.

    Variables alone prove nothing, since every shell and job that descends from a launched process has them too.
    """
    if os.isatty(0):  # launchers give their processes a pipe, so a person has typed this, as in `srun --pty bash`
        return None
    pmi, pmix = _pmi_answers(), _pmix_answers()
    srun = "SLURM_SRUN_COMM_PORT" in os.environ and "SLURM_PTY_PORT" not in os.environ
    for name, live in (
        ("OMPI_COMM_WORLD_SIZE", pmix),
        ("PMI_SIZE", pmi),
        ("MV2_COMM_WORLD_SIZE", pmi),
        ("SLURM_STEP_NUM_TASKS", pmi or pmix or srun),
    ):
        if live and os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    return 0 if pmi or pmix else None


def world(even_of_one: bool = False) -> Any:
    """The communicator of all the processes, or None if this one is alone."""
    global _joined
    size = _launched()
    if size is None or (size == 1 and not even_of_one):
        return None
    try:
        from ..engines.distributed.layout import MPI
    except ImportError as error:
        raise ImportError(f"{error}. {_HINT}") from None
    if size not in (0, MPI.COMM_WORLD.size):
        mismatch = f"{size} processes were started, but MPI sees {MPI.COMM_WORLD.size}"
        by_srun = "SLURM_STEP_NUM_TASKS" in os.environ and "OMPI_COMM_WORLD_SIZE" not in os.environ
        raise ValueError(f"{mismatch}: {_SRUN_CAUSE if by_srun else 'the launcher is of another MPI'}. {_HINT}")
    _joined = MPI.COMM_WORLD
    return _joined


def speaks() -> bool:
    """Among joined processes, the first reports what all have met. Any other process reports for itself."""
    return _joined is None or _joined.rank == 0


class JoinedCommand(click.Command):
    """Under a launcher, the processes parse their arguments together, and go on only if those are the same."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with together(None if ALONE in args else world()) as layout:
            rest = super().parse_args(ctx, args)
            asked = {name: value for name, value in ctx.params.items() if name not in _PER_PROCESS}
            _require_same(layout, {name: _located(value) for name, value in asked.items()})
        return rest


def _located(value: Any) -> Any:
    """A relative name means another file in another working folder."""
    if isinstance(value, list):
        return list(map(_located, value))
    if not isinstance(value, Path):
        return value
    return str(value if value.is_absolute() else value.resolve())


def _require_same(layout: Layout, request: Mapping[str, Any]) -> None:
    try:
        require_same(layout, request)
    except ValueError as error:
        raise ValueError(f"{error}. {_HINT}") from None


def require_same_contents(path: Path, layout: Layout) -> None:
    """One name may stand for different files on different hosts."""
    if layout.size > 1:
        _require_same(layout, {f"the contents of {path.name}": file_mark(path, layout)})


def read(path: Path | list[Path], options: dict[str, Any], layout: Any, whole_cells: bool = False) -> Any:
    """The tensor, or this process's share of it. Cells that are to have weights must be ``whole_cells``."""
    if layout.size == 1:
        return load(path, **options)
    from ..engines.distributed.reading import load_share

    for file in path if isinstance(path, list) else [path]:
        if not is_pattern(file) and not is_standard_input(file):
            require_same_contents(file, layout)
    return load_share(path, layout, options, whole_cells)
