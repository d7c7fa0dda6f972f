"""Under mpiexec: prints "same" for each fit that agrees with one process's."""

import warnings

import numpy as np
from mpi4py import MPI

import teracp

warnings.simplefilter("ignore", teracp.ConvergenceWarning)
comm, rng = MPI.COMM_WORLD, np.random.default_rng(0)
X = rng.poisson(np.einsum("ir,jr,kr->ijk", *(rng.gamma(1, 1, (length, 2)) for length in (20, 15, 12)))).astype(float)
coords, weights = np.argwhere(X), rng.uniform(0.5, 2, np.count_nonzero(X))


def listed(part, absent):
    return teracp.SparseTensor(coords[part], X[*coords[part].T], X.shape, absent=absent)


def fits(part, **options):
    options |= {"max_iter": 200, "tol": 1e-8, "init": "random", "threads": 1}
    yield teracp.cp(listed(part, "zero"), 2, loss="poisson", **options)
    yield teracp.cp(listed(part, "missing"), 2, loss="gamma", cell_weights=weights[part], **options)
    yield teracp.cp(
        listed(part, "zero"), 2, cell_weights=weights[part], partition=options.get("comm") and "random", **options
    )
    yield teracp.cp(X, 2, loss="negative_binomial", **options)


together = list(fits(slice(comm.rank, None, comm.size), comm=comm))
if comm.rank == 0:
    for ours, alone in zip(together, fits(slice(None))):
        same = np.allclose(ours.to_dense(), alone.to_dense(), rtol=1e-2, atol=1e-3)
        print("same" if same and np.isclose(ours.info.objective, alone.info.objective) else f"{ours} {alone}")
