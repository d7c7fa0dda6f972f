"""Messages of any size. Before version 4, MPI counts in 32 bits, so each goes in pieces."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...machine.extras import optional
from ...machine.threads import spans

MPI = optional("mpi4py.MPI", "mpi", "running on MPI")
PIECE_BYTES = 1 << 30


def reduce(comm: Any, values: np.ndarray, operation: Any) -> None:
    """Combine a contiguous array with those of the other processes, in place."""
    flat = values.reshape(-1)
    for piece in spans(len(flat), PIECE_BYTES // flat.itemsize):
        comm.Allreduce(MPI.IN_PLACE, flat[piece], operation)


def broadcast(comm: Any, value: Any, root: int = 0) -> Any:
    """A copy of the value that process ``root`` gives."""
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL) if comm.rank == root else b""
    size = np.array([len(pickled)])
    comm.Bcast(size, root)
    data = memoryview(pickled if comm.rank == root else bytearray(size[0]))
    for piece in spans(len(data), PIECE_BYTES):
        comm.Bcast(data[piece], root)
    return pickle.loads(data)


def gather_all(comm: Any, value: Any) -> list[Any]:
    """Every process's value. The small ones travel together, and the others one by one."""
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    small = comm.allgather(pickled if len(pickled) <= PIECE_BYTES // comm.size else None)
    del pickled
    return [broadcast(comm, value, root) if data is None else pickle.loads(data) for root, data in enumerate(small)]


def exchange(comm: Any, rows: np.ndarray, counts: np.ndarray, incoming: np.ndarray) -> np.ndarray:
    """Send ``counts[p]`` of some contiguous rows to each process p in turn, and receive ``incoming[p]`` from it."""
    received = np.empty((incoming.sum(), *rows.shape[1:]), rows.dtype)
    requests = [comm.Irecv(piece, source) for source, piece in _pieces(received, incoming)]
    # Each process starts with the one after it, so that they do not all send to the first at once.
    outgoing = sorted(_pieces(rows, counts), key=lambda message: message[0] <= comm.rank)
    requests += [comm.Isend(piece, target) for target, piece in outgoing]
    MPI.Request.Waitall(requests)
    return received


def _pieces(rows: np.ndarray, counts: np.ndarray) -> Iterator[tuple[int, memoryview]]:
    """The bytes of each process's run of rows, with its number. MPI keeps the order of the pieces between a pair."""
    data, start = rows.reshape(-1).view(np.uint8).data, 0
    row_bytes = len(data) // max(len(rows), 1)
    for process, count in enumerate(counts.tolist()):
        stop = start + count * row_bytes
        while start < stop:
            end = min(start + PIECE_BYTES, stop)
            yield process, data[start:end]
            start = end
