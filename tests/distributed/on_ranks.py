"""Run under mpiexec: every case must give the serial result. The arguments are a scratch folder and a device."""

import sys
import warnings
from pathlib import Path

import numpy as np
from mpi4py import MPI

import teracp
from teracp.engines.distributed.agreement import file_mark, require_same
from teracp.engines.distributed.layout import joined
from teracp.engines.distributed.reading import load_share
from teracp.engines.gpu.card import opened
from teracp.gallery import planted
from teracp.io import numbers

comm, folder = MPI.COMM_WORLD, Path(sys.argv[1])
rng = np.random.default_rng(0)
warnings.simplefilter("ignore", UserWarning)
PLAIN = {"method": teracp.ALS(accelerate=False), "tol": 0, "max_iter": 20}
DEVICE = sys.argv[2] if len(sys.argv) > 2 else "cpu"
if DEVICE == "cuda":
    import cupy

    if not cupy.is_available():
        sys.path.append(str(Path(__file__).parent.parent / "support"))
        import stand_in

        sys.modules.update(stand_in.MODULES)
    with joined(comm) as layout, opened("cuda", np.ones(1), None, layout) as card:
        assert card.number == comm.rank % card.xp.cuda.runtime.getDeviceCount()


def tensors(shape, count, **options):
    """The whole tensor, and this rank's entries. Duplicates fall on different ranks, and the last has none."""
    coords, values = (rng.random((count, len(shape))) ** 3 * shape).astype(np.int64), rng.random(count)
    mine = np.arange(count) % max(comm.size - 1, 1) == comm.rank
    return (teracp.SparseTensor(coords[kept], values[kept], shape, **options) for kept in (slice(None), mine))


def same(whole, mine, tolerance=1e-8, partition=None, rank=3, **options):
    model = teracp.cp(mine, rank, comm=comm, partition=partition, device=DEVICE, **options)
    if comm.rank == 0:
        serial = teracp.cp(whole, rank, **options)
        assert abs(model.info.fit - serial.info.fit) < tolerance and model.info.nnz == serial.info.nnz
        if options.get("tol") == 0 or not hasattr(whole, "nnz"):
            np.testing.assert_allclose(model.to_dense(), serial.to_dense(), atol=tolerance * serial.weights.max())
    return model


whole, mine = tensors((40, 3, 50, 9), 3000)
for name in ("grid", "random", "hypergraph"):
    if comm.rank == 0:
        teracp.partition(whole, comm.size, name).save(folder / f"{name}.npz")
    comm.Barrier()
    volume = teracp.Partition.load(folder / f"{name}.npz").report["volume"]
    for partition in (folder / f"{name}.npz", name)[: 1 if name == "hypergraph" else 2]:
        model = same(whole, mine, partition=partition, **PLAIN)
        assert comm.rank or model.info.bytes_folded == volume * 3 * 8
same(whole, mine, 1e-5)
same(whole, mine, 1e-5, method=teracp.GaussNewton())
same(*tensors((2, 2, 2), 1), rank=1, **PLAIN)
same(*tensors((5, 10**12, 4), 60), **PLAIN)
same(*tensors((3, 3, 3), 0))

start = (None, [rng.random((length, 3)) for length in (30, 20, 10)])
same(*tensors((30, 20, 10), 2000, absent="missing"), init=start, fixed=[1], nonneg=True, ridge=0.01, starts=2, **PLAIN)

thin = tuple(tensors((60, 50, 6), 2500, absent="missing"))
for options in ({}, {"nonneg": True, "init": (None, [None, rng.random((50, 3)), None]), "fixed": [1]}):
    model = same(*thin, 1e-6, tol=0, max_iter=12, **options)
    assert comm.rank or model.prior.variances[0].shape == (60, 3)

X = planted((50, 40, 45), 3, noise=0.01)
for method in (teracp.Streamed(), teracp.Paracomp(replica=12, block=20)):
    for _ in range(2):  # the second resumes from the checkpoint
        checkpoint = folder / type(method).__name__
        model = teracp.cp(X, 3, comm=comm, method=method, memory="10MB", checkpoint=checkpoint, device=DEVICE)
        assert comm.rank or X.mse(model) < (1e-5 if isinstance(method, teracp.Streamed) else 0.1)
same(X, X, 1e-6, method=teracp.Streamed())
holes = np.where(rng.random(X.shape) < 0.1, np.nan, X[...] ** 2)
same(holes, holes, 1e-6, method=teracp.Streamed(), nonneg=True, max_iter=3)

numbers.CHUNK = 999
for ending in (".tns", ".tns.gz", ".txt", ".tcs", ".mat"):
    if comm.rank == 0:
        teracp.save(whole, folder / f"x{ending}")
    comm.Barrier()
    with joined(comm) as layout:
        share = load_share(folder / f"x{ending}", layout, {})
    assert share.shape == whole.shape and comm.allreduce(share.nnz) == whole.nnz
    assert ending == ".mat" or share.nnz < 1.3 * whole.nnz / comm.size
    assert np.array_equal(comm.allreduce(share.to_dense()), whole.to_dense())


def refused(cause, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ValueError as error:
        assert cause in str(error), error
    else:
        raise AssertionError(cause)


other = next(tensors((40, 3, 50, 9), 3000))
for partition, cause in (
    (teracp.partition(other, comm.size), "another tensor"),
    (teracp.partition(whole, 9), "9 parts"),
):
    refused(cause, teracp.cp, mine, 3, comm=comm, partition=partition)

dense, options = X[...], {"comm": comm, "memory": "10MB", "checkpoint": folder / "edited", "device": DEVICE}
teracp.cp(dense, 3, **options)
dense[30, 20, 10] += 1
refused("other data or settings (contents)", teracp.cp, dense, 3, **options)

if comm.size > 1:
    last = comm.rank == comm.size - 1
    refused("same dense tensor", teracp.cp, dense + last, 3, comm=comm)
    refused("differ in partition", teracp.cp, mine, 3, comm=comm, partition="grid" if last else "random")
    copy = folder / f"copy{comm.rank}"
    copy.write_bytes(bytes(70_000) + bytes([last]) + bytes(70_000))
    with joined(comm) as layout:
        require_same(layout, {"set": {"a", "b", "c"}, "nan": np.nan, "object": object(), "array": np.ones(2000)})
        refused("differ in array", require_same, layout, {"rank": 3, "array": np.arange(2000) == 1000 + last})
        refused("extra (not given on process 0", require_same, layout, {"extra": 1} if last else {})
        refused("differ in copy", require_same, layout, {"copy": file_mark(copy, layout)})
if comm.rank == 0:
    print("all cases agree")
