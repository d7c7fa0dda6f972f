"""Run under mpiexec: messages in pieces, and a set-up that keeps no whole mode. The argument is a scratch folder."""

import dataclasses
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from mpi4py import MPI

import teracp
from teracp.engines.distributed import messages, saved
from teracp.engines.distributed.layout import MPILayout, joined
from teracp.engines.distributed.scatter import scatter

comm, folder = MPI.COMM_WORLD, Path(sys.argv[1])
rng = np.random.default_rng(0)
warnings.simplefilter("ignore", UserWarning)
PLAIN = {"method": teracp.ALS(accelerate=False), "tol": 0, "max_iter": 3}


class Narrow:
    """A communicator that takes no buffer above the limit."""

    def __getattr__(self, name):
        def call(*arguments):
            given = arguments[0] if isinstance(arguments[0], tuple) else arguments
            buffers = [one for one in given if isinstance(one, np.ndarray | memoryview | bytes)]
            assert all(memoryview(one).nbytes <= messages.PIECE_BYTES for one in buffers), name
            return getattr(comm, name)(*arguments)

        return getattr(comm, name) if name in ("size", "rank") else call


def between(source, target):
    return np.arange(3.0 * ((7 * source + 11 * target) % 5 * 9)).reshape(-1, 3) + 1000 * source + target / 8


def messages_go_in_pieces():
    limit, messages.PIECE_BYTES = messages.PIECE_BYTES, 100
    layout, everyone = MPILayout(Narrow()), range(comm.size)
    outgoing = [between(comm.rank, target) for target in everyone]
    counts = np.array([len(rows) for rows in outgoing])
    received = layout.exchange(np.concatenate(outgoing), counts, layout.counts_from(counts))
    np.testing.assert_equal(received, np.concatenate([between(source, comm.rank) for source in everyone]))
    table = np.arange(91.0).reshape(7, 13)
    np.testing.assert_equal(layout.sum(table.T * comm.rank), table.T * sum(everyone))
    np.testing.assert_equal(layout.agree({"table": table + comm.rank}), {"table": table})
    assert layout.each("ab" * 70 * (comm.rank % 2)) == ["ab" * 70 * (rank % 2) for rank in everyone]
    messages.PIECE_BYTES = 300_000
    large = np.arange(200_000.0).reshape(400, 500)
    arrays = [large, large.T, large[::2], table]
    np.testing.assert_equal(copies := layout.agree(None if comm.rank else arrays), arrays)
    assert all(copy.flags.writeable and not np.shares_memory(copy, large) for copy in copies)
    np.testing.assert_equal(layout.each(large + comm.rank), [large + rank for rank in everyone])
    messages.PIECE_BYTES = limit


def tensors(coords, shape, values=None, **options):
    """The whole tensor, and this rank's entries."""
    values = rng.random(len(coords)) if values is None else values
    parts = (slice(None), slice(comm.rank, None, comm.size))
    return [teracp.SparseTensor(coords[part], values[part], shape, **options) for part in parts]


def same(whole, mine, **options):
    model = teracp.cp(mine, 2, comm=comm, **options)
    if comm.rank == 0:
        options.pop("partition", None)
        serial = teracp.cp(whole, 2, **options)
        np.testing.assert_allclose(model.predict(whole.coords), serial.predict(whole.coords), atol=1e-7)
        np.testing.assert_equal(model.axes.labels, serial.axes.labels)
        assert (model.info.unknown, model.info.known) == (serial.info.unknown, serial.info.known)
        assert model.info.prior == serial.info.prior
    return comm.bcast(model)


def long_modes_are_shared_out():
    shape = (1_000_000, 90_000, 5)
    whole, mine = tensors((rng.random((3000, 3)) ** 2 * shape).astype(int), shape)
    grid, saved.STEP = teracp.partition(whole, comm.size), 70_000
    if comm.rank == 0:
        grid.save(folder / "grid.npz")
    comm.Barrier()
    for partition in ("grid", folder / "grid.npz", grid):
        with joined(comm) as layout:
            tracemalloc.start()
            share = scatter(mine, partition, layout)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 40 * shape[0] / comm.size, peak  # a few vectors as long as its block
        assert len(share.cells) == np.count_nonzero(grid.assigned == comm.rank)
        for exchange, owners in zip(share.exchanges, grid.owners):
            np.testing.assert_equal(exchange.owned, np.flatnonzero(owners == comm.rank))
    same(whole, mine, **PLAIN)
    for change, cause in ({"assigned": grid.assigned + 1}, "from 0 to"), ({"assigned": grid.assigned[1:]}, "needs"):
        with np.testing.assert_raises_regex(ValueError, cause):
            teracp.cp(mine, 2, comm=comm, partition=dataclasses.replace(grid, **change))


def raw_ids_are_numbered_together():
    shape = (10**12, 6, 2**21)
    ids = np.append(rng.integers(10**6, size=300), 10**12 - 1)  # all but one in a corner
    coords = np.column_stack([rng.choice(ids, 2000), rng.integers(6, size=2000), rng.integers(90, size=2000) * 999])
    whole, mine = tensors(coords, shape)
    with joined(comm) as layout:
        labels = scatter(mine, "grid", layout, ids_everywhere=False).axes.labels[0]
    assert len(labels) == len(set(coords[:, 0])) and (labels.strides == (0,)) == (comm.rank > 0)
    model = same(whole, mine, partition=teracp.partition(whole, comm.size, "random"), **PLAIN)
    same(whole, mine, init=model, fixed=[0], **PLAIN)
    same(whole, mine, constraints={2: teracp.Smooth(0.1)}, **PLAIN)


def known_cells_are_counted_by_their_owners():
    shape = (400, 30, 20)
    coords = np.unique((rng.random((1500, 3)) ** 3 * shape).astype(int), axis=0)
    for values in (None, np.zeros(len(coords))):
        assert same(*tensors(coords, shape, values, absent="missing"), tol=0, max_iter=4).info.unknown[0]
    coords = np.argwhere(np.ones((5, 70, 4)))
    coords = coords[(coords[:, 0] > 0) | (coords[:, 1] < 2)]  # one thin slice, which one process owns
    assert same(*tensors(coords, (5, 70, 4), absent="missing"), tol=0, max_iter=4).info.prior


messages_go_in_pieces()
long_modes_are_shared_out()
raw_ids_are_numbered_together()
known_cells_are_counted_by_their_owners()
if comm.rank == 0:
    print("all cases agree")
