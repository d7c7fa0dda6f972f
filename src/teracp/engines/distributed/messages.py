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
PICKLED_BYTES = 1 << 20  # a larger array within a value is sent from where it lies, and not copied into the pickle


def reduce(comm: Any, values: np.ndarray, operation: Any) -> None:
    """Combine a contiguous array with those of the other processes, in place."""
    flat = values.reshape(-1)
    for piece in spans(len(flat), PIECE_BYTES // flat.itemsize):
        comm.Allreduce(MPI.IN_PLACE, flat[piece], operation)


def _pickled(value: Any) -> list[memoryview]:
    """The pickle, and then the large arrays that it leaves out."""
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes <= PICKLED_BYTES:
            return True
        large.append(buffer.raw())
        return False

    return [memoryview(pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_inside)), *large]


def _broadcast(comm: Any, buffers: list[memoryview], root: int) -> Any:
    """A copy of the value that ``root`` has pickled."""
    small = len(buffers) == 1 and len(buffers[0]) <= PIECE_BYTES
    heading = (bytes(buffers[0]), []) if small else (None, list(map(len, buffers)))
    inline, sizes = comm.bcast(heading if comm.rank == root else None, root)
    copies = [np.empty(size, np.uint8) for size in sizes]
    for place, copy in enumerate(copies):
        if comm.rank == root:
            copy[:] = buffers[place]
        for piece in spans(len(copy), PIECE_BYTES):
            comm.Bcast(copy[piece], root)
    return pickle.loads(inline or copies[0].data, buffers=copies[1:])


def broadcast(comm: Any, value: Any) -> Any:
    """A copy of the first process's value."""
    return _broadcast(comm, [] if comm.rank else _pickled(value), 0)


def gather_all(comm: Any, value: Any) -> list[Any]:
    """Every process's value. The small ones travel together, and the others one by one."""
    buffers = _pickled(value)
    small = len(buffers) == 1 and len(buffers[0]) <= PIECE_BYTES // comm.size
    found = comm.allgather(bytes(buffers[0]) if small else None)
    return [pickle.loads(data) if data else _broadcast(comm, buffers, root) for root, data in enumerate(found)]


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
