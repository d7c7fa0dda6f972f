"""Notices that the command was started by mpiexec or srun."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..io.load import load

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK")


def _first(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if name in os.environ), None)


def is_first() -> bool:
    return not _first(_RANKS)


def world() -> Any:
    """The communicator of all the processes, or None if no launcher started this one."""
    size = _first(_SIZES)
    if _first(_RANKS) is None and (size or 1) == 1:
        return None
    from ..engines.distributed.layout import MPI

    if size not in (None, MPI.COMM_WORLD.size):
        raise ValueError(
            f"{size} processes were started, but MPI sees {MPI.COMM_WORLD.size}: the launcher is of another MPI"
        )
    return MPI.COMM_WORLD


def read(path: Path, options: dict[str, Any], layout: Any) -> Any:
    """The tensor, or this process's share of it."""
    if layout.size == 1:
        return load(path, **options)
    from ..engines.distributed.reading import load_share

    return load_share(path, layout, options)
