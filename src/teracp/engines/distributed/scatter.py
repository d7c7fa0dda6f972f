"""Moves each nonzero to its process, and numbers the rows that each process needs."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.axes import Axes
from ...core.sealed import seal
from ...core.sorting import STEP, index_dtype, take
from ...core.tensor import SparseTensor
from ...machine.threads import spans
from ..sparse.cells import Cells
from . import partitioners
from .agreement import require_same
from .directory import Directory, block_of, renumber, used_rows
from .layout import MPILayout
from .partition import identity
from .raw_ids import renumbered
from .saved import Saved


@dataclass
class Exchange:
    """One mode's lists, built once. A process's own rows come first, then other owners', by owner."""

    owned: np.ndarray  #: global numbers
    borrowed: np.ndarray  #: how many rows this process uses from each owner
    lent: np.ndarray  #: how many of its rows each other process uses
    lent_rows: np.ndarray  #: which those are, in local numbers, by user


@dataclass
class Share:
    """This process's part of a sparse tensor. ``cells`` has local row numbers."""

    cells: Cells
    exchanges: list[Exchange]
    axes: Axes
    nnz: int
    absent: str
    layout: MPILayout

    @property
    def dtype(self) -> np.dtype:
        return self.cells.values.dtype


def _sent(arrays: list[np.ndarray], targets: np.ndarray, layout: MPILayout) -> list[np.ndarray]:
    """The rows of some arrays that all the processes address to this one, in their order."""
    counts = np.bincount(targets, minlength=layout.size)
    order = np.argsort(targets, kind="stable").astype(index_dtype(len(targets)))  # by counting, for so narrow a type
    incoming = layout.counts_from(counts)
    return [layout.exchange(take(array, order, array.dtype), counts, incoming) for array in arrays]


def _check_same(tensor: SparseTensor, layout: MPILayout) -> None:
    labels = hashlib.sha256()
    for mode, some in enumerate(tensor.labels):
        if some is not None:
            for part in spans(len(some), STEP):
                labels.update(repr((mode, some[part].tolist())).encode())
    for what, value in (("shape", tensor.shape), ("absent", tensor.absent), ("labels", labels.digest())):
        if len(found := set(layout.each(value))) > 1:
            detail = "" if what == "labels" else f", not {' and '.join(map(str, sorted(found)[:2]))}"
            raise ValueError(f"every process must give the whole tensor's {what}{detail}")


def scatter(given: SparseTensor, partition: Any, layout: MPILayout, ids_everywhere: bool = True) -> Share:
    """``partition`` is "grid", "random", a Partition, or its file. ``ids_everywhere`` is as in ``renumbered``."""
    _check_same(given, layout)
    named = isinstance(partition, str) and partition in ("grid", "random")
    require_same(layout, {"modes": given.modes, "partition": partition if named else "a saved one"})
    coords, axes = renumbered(given, layout, ids_everywhere)
    dtype = np.result_type(*layout.each(given.dtype if given.nnz else np.dtype(np.float32)))
    plain = Axes.of(axes.kept)
    values = given.values if given.dtype == dtype else seal(given.values.astype(dtype))
    tensor, shape = SparseTensor.from_sorted(coords, values, plain, given.absent), axes.kept
    del coords, values
    saved = None if named else Saved(partition, layout)
    if saved:
        tensor = _in_sorted_order(tensor, layout)
        if identity(tensor.coords, shape, layout) != saved.tensor:
            raise ValueError("the partition is for another tensor")
        first = sum(layout.each(tensor.nnz)[: layout.rank])
        assigned = saved.assigned(slice(first, first + tensor.nnz))
    elif partition == "grid":
        assigned = partitioners.grid(tensor.coords, shape, layout.size, layout)
    else:
        assigned = partitioners.random(tensor.coords, layout.size)
    coords, values = _sent([tensor.coords, tensor.values], assigned, layout)
    del tensor, assigned
    exchanges = [_localise(coords[:, mode], mode, length, saved, layout) for mode, length in enumerate(shape)]
    lengths = tuple(max(len(e.owned) + int(e.borrowed.sum()), 1) for e in exchanges)
    tensor = SparseTensor(coords, values, lengths, absent=given.absent)  # sums duplicates from different processes
    cells, rows = Cells(tensor.coords, tensor.values, lengths), [exchange.owned for exchange in exchanges]
    return Share(cells, exchanges, axes, layout.sum(tensor.nnz), given.absent, layout.owning(rows))


def _in_sorted_order(tensor: SparseTensor, layout: MPILayout) -> SparseTensor:
    """Runs of mode 0 put the processes' nonzeros in the order in which a partition lists them."""
    targets = partitioners.layers(tensor.coords[:, 0], tensor.shape[0], layout.size, layout)
    coords, values = _sent([tensor.coords, tensor.values], targets, layout)
    return SparseTensor(coords, values, tensor.shape, absent=tensor.absent)


def _owners(
    used: np.ndarray, mode: int, length: int, saved: Saved | None, layout: MPILayout
) -> tuple[np.ndarray, np.ndarray]:
    """The owners of the rows that this process uses, and the rows that it owns."""
    directory, block = Directory.even(used, length, layout), block_of(length, layout)
    if saved:
        owners = saved.owners(mode, block, length)
    else:
        owners = partitioners.drawn_owners(directory.asked, directory.askers(), block, layout.size)
    (owned,) = _sent([np.arange(block.start, block.stop)], owners, layout)
    return directory.answer(owners[directory.asked - block.start]), owned


def _localise(column: np.ndarray, mode: int, length: int, saved: Saved | None, layout: MPILayout) -> Exchange:
    """One mode's exchange. The rows in ``column`` get their local numbers."""
    used = used_rows(column, length)
    owners, owned = _owners(used, mode, length, saved, layout)
    mine = owners == layout.rank
    foreign = np.flatnonzero(~mine)
    foreign = foreign[np.argsort(owners[foreign], kind="stable")]
    numbers = np.empty_like(used)
    numbers[mine] = np.searchsorted(owned, used[mine])
    numbers[foreign] = len(owned) + np.arange(len(foreign))
    renumber(column, used, numbers, column)
    borrowed = np.bincount(owners[foreign], minlength=layout.size)
    lent = layout.counts_from(borrowed)
    lent_rows = np.searchsorted(owned, layout.exchange(used[foreign], borrowed, lent))
    return Exchange(owned, borrowed, lent, lent_rows.astype(used.dtype))
