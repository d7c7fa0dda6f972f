"""A partition that is computed once, measured and saved."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import checks
from ...core.foreign import as_tensor
from ...core.seams import Layout
from ...core.tensor import SparseTensor
from ...io import archive
from ..sparse.cells import Cells, distinct, rows_in_use
from .directory import Alone
from .partitioners import PARTITIONERS, Uses, drawn_owners, grid, hashes, part_dtype, random, uses

KIND, VERSION = "partition", 1
MAX_PARTS = 1 << 20
MAX_SEED = 2**62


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

    def arrays(self) -> dict[str, np.ndarray]:
        """By their names in a file."""
        return {"assigned": self.assigned} | {f"owners_{mode}": owners for mode, owners in enumerate(self.owners)}

    def save(self, path: str | os.PathLike[str]) -> None:
        header = {"parts": self.parts, "tensor": self.tensor, "report": self.report}
        archive.write(path, KIND, VERSION, header, self.arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Partition:
        with archive.opened(path, KIND, VERSION) as (header, arrays):
            owners = [arrays[f"owners_{mode}"] for mode in range(len(header["report"]["shape"]))]
            return cls(header["parts"], arrays["assigned"], owners, header["tensor"], header["report"])


def partition(X: Any, parts: int, method: str = "grid", seed: int = 0) -> Partition:
    """Divide a sparse tensor for ``cp(..., comm=comm, partition=...)`` on ``parts`` processes.

    ``method`` is "grid", "hypergraph" or "random". The same ``seed`` gives the same partition.
    """
    data, parts = as_tensor(X)[0], checks.whole(parts, "parts", 1, MAX_PARTS)
    if not isinstance(data, SparseTensor):
        raise TypeError(
            "only a sparse tensor is partitioned: the blocks of a dense one are shared out as they are read"
        )
    if method not in PARTITIONERS:
        raise ValueError(f"method must be one of {', '.join(PARTITIONERS)}, not {method!r}")
    cells, seed = rows_in_use(data)[0], checks.whole(seed, "seed", 0, MAX_SEED)
    assigned = _assigned(cells, parts, method, seed)
    used = [uses(column, assigned, parts) for column in cells.coords.T]
    owners = _owners(used, cells.shape, parts, method, seed)
    report = {"shape": data.shape, "nnz": data.nnz, "parts": parts, "method": method, **_traffic(used, owners, parts)}
    report |= {"imbalance": _imbalance(assigned, parts), "row_imbalance": [_imbalance(mode, parts) for mode in owners]}
    return Partition(parts, assigned, owners, identity(cells.coords, cells.shape, Layout()), report)


def _assigned(cells: Cells, parts: int, method: str, seed: int) -> np.ndarray:
    if method == "grid":
        return grid(cells.coords, cells.shape, parts, Alone())
    if method == "random":
        return random(cells.coords, parts, seed)
    from .hypergraph.stages import assign

    return assign(cells.coords, cells.shape, parts, seed).astype(part_dtype(parts))


def _owners(used: list[Uses], shape: tuple[int, ...], parts: int, method: str, seed: int) -> list[np.ndarray]:
    if method != "hypergraph":
        return [drawn_owners(*use, slice(0, length), parts, seed) for use, length in zip(used, shape)]
    from .hypergraph.owners import balanced_owners

    sending = np.sum([np.bincount(users, minlength=parts) for _, users in used], axis=0)
    return [balanced_owners(*use, length, parts, sending).astype(part_dtype(parts)) for use, length in zip(used, shape)]


def _traffic(used: list[Uses], owners: list[np.ndarray], parts: int) -> dict[str, int]:
    volumes, messages = np.zeros(parts, np.int64), np.zeros(parts, np.int64)
    for (rows, users), owner in zip(used, owners):
        foreign = owner[rows] != users
        senders, receivers = users[foreign].astype(np.int64), owner[rows[foreign]]
        volumes += np.bincount(senders, minlength=parts)
        messages += np.bincount(distinct(senders * parts + receivers) // parts, minlength=parts)
    return {
        "volume": int(volumes.sum()),
        "max_volume": int(volumes.max()),
        "messages": int(messages.sum()),
        "max_messages": int(messages.max()),
    }


def _imbalance(members: np.ndarray, parts: int) -> float:
    return float(np.bincount(members).max() * parts / len(members)) if len(members) else 1.0
