"""A partition that is computed once, measured and saved."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import checks
from ...core.foreign import as_tensor
from ...core.seams import Layout
from ...core.sorting import run_heads
from ...core.tensor import SparseTensor
from ...io import archive
from ..sparse.cells import rows_in_use
from .partitioners import PARTITIONERS, drawn_owners, grid, hashes, part_dtype, random

KIND, VERSION = "partition", 1
MAX_PARTS = 1 << 20


def identity(coords: np.ndarray, shape: tuple[int, ...], layout: Layout) -> list[int]:
    """What tells one pattern of nonzeros from another, however they are spread over processes."""
    mixed = hashes(list(coords.T))
    sums = np.array([len(coords), (mixed >> np.uint64(44)).sum(), (mixed & np.uint64((1 << 20) - 1)).sum()], np.int64)
    return [*layout.sum(sums).tolist(), *shape]


@dataclass(eq=False)
class Partition:
    """The part of each nonzero, in the tensor's sorted order, and the owner of each factor row.

    ``report`` tells what one sweep's folds cost, in rows. The expands send as many back.
    """

    parts: int
    assigned: np.ndarray
    owners: list[np.ndarray]
    tensor: list[int]
    report: dict[str, Any]

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays = {"assigned": self.assigned} | {f"owners_{mode}": owners for mode, owners in enumerate(self.owners)}
        archive.write(path, KIND, VERSION, {"parts": self.parts, "tensor": self.tensor, "report": self.report}, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Partition:
        with archive.opened(path, KIND, VERSION) as (header, arrays):
            owners = [arrays[f"owners_{mode}"] for mode in range(len(header["report"]["shape"]))]
            return cls(header["parts"], arrays["assigned"], owners, header["tensor"], header["report"])


def partition(X: Any, parts: int, method: str = "grid", seed: int = 0) -> Partition:
    """Divide a sparse tensor for ``cp(..., comm=comm, partition=...)`` on ``parts`` processes.

    ``method`` is "grid", "hypergraph" or "random".
    """
    data, parts = as_tensor(X)[0], checks.whole(parts, "parts", 1, MAX_PARTS)
    if not isinstance(data, SparseTensor):
        raise TypeError(
            "only a sparse tensor is partitioned: the blocks of a dense one are shared out as they are read"
        )
    if method not in PARTITIONERS:
        raise ValueError(f"method must be one of {', '.join(PARTITIONERS)}, not {method!r}")
    cells, alone = rows_in_use(data)[0], Layout()
    if method == "hypergraph":
        from .hypergraph import assign

        assigned = assign(cells.coords, cells.shape, parts, seed).astype(part_dtype(parts))
    else:
        assigned = grid(cells.coords, cells.shape, parts, alone) if method == "grid" else random(cells.coords, cells.shape, parts, alone)
    uses = [_uses(column, assigned, parts) for column in cells.coords.T]
    if method == "hypergraph":
        from .hypergraph.owners import balanced_owners

        sending = np.sum([np.bincount(users, minlength=parts) for _, users in uses], axis=0)
        owners = [balanced_owners(*use, length, parts, sending).astype(assigned.dtype) for use, length in zip(uses, cells.shape)]
    else:
        owners = [drawn_owners(*use, length, parts, alone) for use, length in zip(uses, cells.shape)]
    volumes, messages = np.zeros(parts, np.int64), np.zeros(parts, np.int64)
    for (rows, users), owner in zip(uses, owners):
        foreign = owner[rows] != users
        volumes += np.bincount(users[foreign], minlength=parts)
        messages += np.bincount(np.unique(users[foreign] * parts + owner[rows[foreign]]) // parts, minlength=parts)

    def imbalance(members: np.ndarray) -> float:
        return float(np.bincount(members).max() * parts / len(members)) if len(members) else 1.0

    report = {"shape": data.shape, "nnz": data.nnz, "parts": parts, "method": method, "volume": int(volumes.sum())}
    report |= {"max_volume": int(volumes.max()), "messages": int(messages.sum()), "max_messages": int(messages.max())}
    report |= {"imbalance": imbalance(assigned), "row_imbalance": [imbalance(owner) for owner in owners]}
    return Partition(parts, assigned, owners, identity(cells.coords, cells.shape, alone), report)


def _uses(column, assigned, parts):
    keys = column.astype(np.int64)
    keys *= parts
    keys += assigned
    keys.sort()
    return np.divmod(keys[run_heads([keys])], parts)
