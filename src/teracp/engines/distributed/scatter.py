"""Moves each nonzero to its process, and numbers the rows that each process needs."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.axes import Axes
from ...core.sealed import seal
from ...core.sorting import index_dtype, sort_order, take
from ...core.tensor import SparseTensor
from ..sparse.cells import Cells, renumbered
from . import partitioners
from .agreement import require_same
from .layout import MPILayout
from .partition import Partition, identity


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


def _moved(tensor: SparseTensor, assigned: np.ndarray, layout: MPILayout) -> list[np.ndarray]:
    """The coordinates and values that all the processes assign to this one."""
    order, counts = sort_order([assigned], [layout.size]), np.bincount(assigned, minlength=layout.size)
    incoming = layout.counts_from(counts)
    return [layout.exchange(take(a, order, a.dtype), counts, incoming) for a in (tensor.coords, tensor.values)]


def _check_same(tensor: SparseTensor, layout: MPILayout) -> None:
    labels = hashlib.sha256(repr([None if mode is None else mode.tolist() for mode in tensor.labels]).encode())
    for what, value in (("shape", tensor.shape), ("absent", tensor.absent), ("labels", labels.digest())):
        if len(found := set(layout.each(value))) > 1:
            detail = "" if what == "labels" else f", not {' and '.join(map(str, sorted(found)[:2]))}"
            raise ValueError(f"every process must give the whole tensor's {what}{detail}")


def scatter(given: SparseTensor, partition: Any, layout: MPILayout) -> Share:
    """``partition`` is "grid", "random", a Partition, or its file."""
    _check_same(given, layout)
    named = isinstance(partition, str) and partition in ("grid", "random")
    require_same(layout, {"modes": given.modes, "partition": partition if named else "a saved one"})
    coords, axes = renumbered(given, layout)
    dtype = np.result_type(*layout.each(given.dtype if given.nnz else np.dtype(np.float32)))
    plain = Axes.of(axes.kept)
    values = given.values if given.dtype == dtype else seal(given.values.astype(dtype))
    tensor, shape = SparseTensor.from_sorted(coords, values, plain, given.absent), axes.kept
    del coords, values
    owners: list[Any] = [None] * len(shape)
    if named:
        assigned = partitioners.PARTITIONERS[partition](tensor.coords, shape, layout.size, layout)
    else:
        saved = _saved(partition, layout.size)
        require_same(layout, {"the partition's parts": saved.assigned, "the partition's owners": saved.owners})
        # Runs of mode 0 put the processes' nonzeros in the sorted order that the partition lists.
        column = tensor.coords[:, 0]
        coords, values = _moved(tensor, partitioners.layers(column, shape[0], layout.size, layout)[column], layout)
        tensor = SparseTensor(coords, values, shape, absent=given.absent)
        del column
        if identity(tensor.coords, shape, layout) != saved.tensor:
            raise ValueError("the partition is for another tensor")
        first = sum(layout.each(tensor.nnz)[: layout.rank])
        assigned, owners = saved.assigned[first : first + tensor.nnz], saved.owners
    (coords, values), exchanges = _moved(tensor, assigned, layout), []
    del tensor, assigned
    for mode, length in enumerate(shape):
        exchange, numbers = _lists(coords[:, mode], length, owners[mode], layout)
        coords[:, mode] = numbers[coords[:, mode]]
        exchanges.append(exchange)
    lengths = tuple(max(len(e.owned) + int(e.borrowed.sum()), 1) for e in exchanges)
    tensor = SparseTensor(coords, values, lengths, absent=given.absent)  # sums duplicates from different processes
    cells, rows = Cells(tensor.coords, tensor.values, lengths), [exchange.owned for exchange in exchanges]
    return Share(cells, exchanges, axes, layout.sum(tensor.nnz), given.absent, layout.owning(rows))


def _saved(partition: Any, size: int) -> Partition:
    if partition == "hypergraph":
        raise ValueError("a hypergraph partition is computed once, by `teracp partition`: pass its file")
    saved = partition if isinstance(partition, Partition) else Partition.load(os.fspath(partition))
    if saved.parts != size:
        raise ValueError(f"the partition has {saved.parts} parts, but there are {size} processes")
    return saved


def _lists(
    column: np.ndarray, length: int, owners: np.ndarray | None, layout: MPILayout
) -> tuple[Exchange, np.ndarray]:
    """One mode's exchange, and the local number of each global row that this process has."""
    used = np.flatnonzero(np.bincount(column, minlength=length))
    if owners is None:
        owners = partitioners.drawn_owners(used, np.full(len(used), layout.rank), length, layout.size, layout)
    owned, foreign = np.flatnonzero(owners == layout.rank), used[owners[used] != layout.rank]
    foreign = foreign[np.argsort(owners[foreign], kind="stable")]
    numbers = np.zeros(length, index_dtype(length))
    numbers[np.concatenate([owned, foreign])] = np.arange(len(owned) + len(foreign))
    borrowed = np.bincount(owners[foreign], minlength=layout.size)
    lent = layout.counts_from(borrowed)
    return Exchange(owned, borrowed, lent, numbers[layout.exchange(foreign, borrowed, lent)]), numbers
