"""The Layout seam on MPI, and what a job does when one process fails."""

from __future__ import annotations

import contextlib
import copy
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.algebra import Factors
from ...core.seams import HostShare, Layout, Result
from ...machine import cgroups
from ...machine.arrays import beside, host, is_array
from ...machine.threads import allowed_cores, cores
from . import messages
from .messages import MPI

PATIENCE = 1.5  # seconds that a failed process waits to learn whether all have failed


class MPILayout(Layout):
    """``rows[mode]`` are the rows that this process owns, once the tensor is partitioned.

    Arrays on a card are sent by way of the host, so any MPI will do.
    """

    def __init__(self, comm: Any) -> None:
        self.comm, self.size, self.rank = comm, comm.size, comm.rank
        self.rows: Sequence[np.ndarray] = ()

    def owning(self, rows: Sequence[np.ndarray]) -> MPILayout:
        layout = copy.copy(self)
        layout.rows = rows
        return layout

    def reduce(self, values: Any, operation: Any) -> Any:
        total = np.array(host(values), order="C")
        messages.reduce(self.comm, total, operation)
        return beside(total, values) if is_array(values) else total.item()

    def sum(self, values: Any) -> Any:
        return self.reduce(values, MPI.SUM)

    def max(self, value: float) -> float:
        return self.reduce(value, MPI.MAX)

    def each(self, value: Result) -> list[Result]:
        return messages.gather_all(self.comm, value)

    def agree(self, value: Result) -> Result:
        return messages.broadcast(self.comm, value)

    def replicated(self) -> Layout:
        return _Replicated(self.comm)

    def owned(self, mode: int) -> np.ndarray | None:
        return self.rows[mode]

    def counts_from(self, counts: np.ndarray) -> np.ndarray:
        """How many rows each process sends here, given how many this one sends to each."""
        incoming = np.empty(self.size, np.int64)
        self.comm.Alltoall(counts.astype(np.int64), incoming)
        return incoming

    def exchange(self, rows: np.ndarray, counts: np.ndarray, incoming: np.ndarray) -> np.ndarray:
        """Send ``counts[p]`` rows to each process p in turn, and receive ``incoming[p]`` from it."""
        return beside(messages.exchange(self.comm, np.ascontiguousarray(host(rows)), counts, incoming), rows)

    def on_first(self, rows: np.ndarray) -> np.ndarray:
        """The rows of every process in turn, on the first. The others get none."""
        counts = len(rows) * (np.arange(self.size) == 0)
        return self.exchange(rows, counts, self.counts_from(counts))

    def gather(self, factors: Factors) -> Factors:
        """On the first process. The others get factors without rows."""
        return [self.on_first(factor)[np.argsort(self.on_first(rows))] for rows, factor in zip(self.rows, factors)]

    def share_of_host(self) -> HostShare:
        near = self.comm.Split_type(MPI.COMM_TYPE_SHARED, key=self.rank)
        quotas = cgroups.cpu_quotas()
        allowed, groups = zip(*near.allgather((allowed_cores(), set(quotas))))
        portions = [quota / sum(group in theirs for theirs in groups) for group, quota in quotas.items()]
        own = min([cores(), len(set().union(*allowed)) // near.size, *map(math.ceil, portions)])
        share = HostShare(max(own, 1), near.size, near.rank)
        near.Free()
        return share


class _Replicated(MPILayout):
    """Every process has every row. Hosts may round differently, so the first one's sums decide."""

    def sum(self, values: Any) -> Any:
        return self.agree(values)

    def owned(self, mode: int) -> np.ndarray | None:
        return None

    def gather(self, factors: Factors) -> Factors:
        return factors


@contextlib.contextmanager
def joined(comm: Any) -> Iterator[MPILayout]:
    """A layout on a private communicator.

    An error that all the processes meet is raised on each. One that only some meet would leave
    the others waiting for ever, so it is printed, and the whole job is aborted.
    """
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an mpi4py communicator, not {type(comm).__name__}")
    work, failures = comm.Dup(), comm.Dup()
    try:
        yield MPILayout(work)
    except BaseException as error:
        everyone, deadline = failures.Ibarrier(), time.monotonic() + PATIENCE + 0.2 * min(comm.rank, 10)
        while not everyone.Test():
            if time.monotonic() > deadline:
                print(
                    f"teracp: error on rank {comm.rank}: {str(error) or type(error).__name__}",
                    file=sys.stderr,
                    flush=True,
                )
                time.sleep(0.1)  # or the launcher may drop the line
                comm.Abort(1)
            time.sleep(0.01)
        raise
    finally:
        work.Free()
        failures.Free()
