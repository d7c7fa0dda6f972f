"""Which data a process works on, and whether a sparse tensor is held in memory or streamed."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, cast

import numpy as np

from ..core.seams import Layout
from ..core.source import Source
from ..core.tensor import SparseTensor
from ..engines.distributed.agreement import require_same
from ..engines.resources import Resources
from ..engines.runs.reader import are_apart, axes_in_use
from ..engines.sparse.cells import renumbering_bytes
from ..machine import memory
from ..machine.monitor import Monitor
from ..machine.threads import Threads, shares
from ..strategies.footprint import ALS_COPIES, factor_bytes
from ..strategies.methods import Streamed
from ..strategies.routes import Data
from ..strategies.sparse_data import Listed, Stored, mapped_bytes
from .options import Options, request_of

SCATTER_COPIES = 6  # of a process's nonzeros, as they are sent to their places and prepared there


class Placed(NamedTuple):
    data: Data  #: that this process works on
    layout: Layout
    weights: np.ndarray | None  #: of those cells
    held: int = 0  #: bytes that this has taken


def placed(tensor: Any, weights: np.ndarray | None, rank: int, options: Options, resources: Resources) -> Placed:
    layout, monitor, sparse = resources.layout, resources.monitor, isinstance(tensor, SparseTensor)
    require_same(layout, {"kind of data": "sparse" if sparse else "dense"})
    require_same(layout, {"whether there are cell_weights": weights is not None})
    if options.partition is not None and (options.comm is None or not sparse):
        raise ValueError("partition is for a sparse tensor on MPI: pass comm, or start the command with mpiexec")
    if not sparse:
        source = Source(tensor)
        require_same(layout, {"shape": source.shape})
        return Placed(source, layout, weights)
    if layout.size > 1 and _is_one_file(tensor, layout):
        mine = shares(tensor.nnz, layout.size)[layout.rank]
        tensor = SparseTensor.from_sorted(tensor.coords[mine], tensor.values[mine], tensor.axes, tensor.absent)
        weights = None if weights is None else weights[mine]
    obstacle = _obstacle_to_streaming(tensor, options, layout)
    asked = isinstance(options.method, Streamed) or (options.checkpoint is not None and options.method is None)
    if asked and obstacle:
        raise ValueError(f"sparse data cannot be streamed {obstacle}: leave out `method` and `checkpoint`")
    if asked or (not obstacle and _is_too_large(tensor, rank, resources)):
        require_same(layout, {"shape": tensor.shape, "absent": tensor.absent})
        axes = axes_in_use(tensor, layout, resources.memory)
        return Placed(Stored(tensor, axes, layout.sum(tensor.nnz)), layout, None)
    if options.comm is None:
        data, held = _whole(tensor, rank, options, resources.memory, resources.threads)
        return Placed(data if obstacle else data._replace(tensor=tensor), layout, weights, held)
    if weights is not None:
        weights = _shared_weights(tensor, weights, options.partition, layout, monitor)
    return Placed(*_shared(tensor, options.partition, layout, monitor, _needs_ids(options, layout)), weights)


def _is_one_file(tensor: SparseTensor, layout: Layout) -> bool:
    """Whether every process has loaded the same tensor, which is then theirs to share out."""
    if len(set(layout.each((tensor.loaded, tensor.nnz)))) > 1 or not tensor.loaded:
        return False
    return len(set(layout.each(tensor.checksum))) == 1


def _obstacle_to_streaming(tensor: SparseTensor, options: Options, layout: Layout) -> str | None:
    obstacles = {
        f"by {type(options.method).__name__}": not isinstance(options.method, Streamed | None),
        "with cell_weights": options.cell_weights is not None,
        "with center or scale": options.center is not None or options.scale is not None,
        "with init='hosvd'": isinstance(options.init, str) and options.init == "hosvd",
        "with a partition": options.partition is not None,
        "with device='cuda'": options.device not in (None, "cpu"),
        "unless the processes hold separate parts of the sorted cells": not are_apart(tensor, layout),
    }
    return next((text for theirs in layout.each(obstacles) for text, stands in theirs.items() if stands), None)


def _is_too_large(tensor: SparseTensor, rank: int, resources: Resources) -> bool:
    """To be listed at all. Under MPI, every process that streams holds all the factors."""
    if resources.layout.size == 1:
        return tensor.file is not None and mapped_bytes(tensor) + renumbering_bytes(tensor) > resources.memory
    scattered = resources.layout.max(float(SCATTER_COPIES * (tensor.coords.nbytes + tensor.values.nbytes)))
    rows = tuple(min(length, resources.layout.sum(tensor.nnz)) for length in tensor.shape)
    return scattered > max(resources.memory, ALS_COPIES * factor_bytes(rows, rank))


def _whole(tensor: SparseTensor, rank: int, options: Options, budget: int, threads: Threads) -> tuple[Listed, int]:
    """With it, the bytes that renumbering its rows leaves in use."""
    needed = renumbering_bytes(tensor)
    if needed > budget:
        from ..strategies.listed import raw_ids_bytes

        # A given model cannot be aligned with ids that have no numbers yet.
        unaligned = dataclasses.replace(options, init=options.init if isinstance(options.init, str) else None, fixed=())
        request = request_of(rank, unaligned, tensor.axes)
        memory.require(raw_ids_bytes(tensor, request, threads), budget, "numbering the ids in use and fitting them")
    data = Listed.whole(tensor)
    if not needed or data.cells.coords is tensor.coords:
        return data, 0
    return data, data.cells.coords.nbytes + 8 * sum(data.axes.kept)


def _needs_ids(options: Options, layout: Layout) -> bool:
    """Whether every process reads a mode's raw ids: to align a start, to place a constraint, or to name a cell."""
    given = not isinstance(options.init, str | None)
    plain = options.loss == "squared" and options.cell_weights is None and options.constraints is None
    return any(layout.each(given or not plain))


def _shared(
    tensor: SparseTensor, partition: Any, layout: Layout, monitor: Monitor, ids: bool = False
) -> tuple[Listed, Layout]:
    """This process's cells, and who owns which rows."""
    from ..engines.distributed.scatter import scatter

    with monitor.phase("scatter"):
        share = scatter(tensor, "grid" if partition is None else partition, cast(Any, layout), ids)
    return Listed.part(share), share.layout


def _shared_weights(
    tensor: SparseTensor, weights: np.ndarray, partition: Any, layout: Layout, monitor: Monitor
) -> np.ndarray:
    """Weights reach their cells' process as the values of a tensor with those cells."""
    carrier = SparseTensor.from_sorted(tensor.coords, weights.copy(), tensor.axes, "missing")
    moved = _shared(carrier, partition, layout, monitor)[0]
    if moved.nnz != layout.sum(tensor.nnz):
        raise ValueError("with cell_weights, no two processes may list the same cell")
    return moved.cells.values
