"""Under mpiexec: prints "same" for each centred or scaled fit that agrees with one process's."""

import numpy as np
from mpi4py import MPI

import teracp

comm, rng = MPI.COMM_WORLD, np.random.default_rng(0)
X = np.einsum("ir,jr,kr->ijk", *(rng.standard_normal((n, 2)) for n in (70, 60, 50))) + rng.random((60, 50))
coords = np.argwhere(rng.random(X.shape) < 0.1)


def listed(part, absent):
    return teracp.SparseTensor(coords[part], X[*coords[part].T], X.shape, absent=absent)


own, every = slice(comm.rank, None, comm.size), slice(None)
for ours, whole, options in [
    (X, X, {"center": 0, "scale": 1, "method": teracp.Streamed()}),
    (listed(own, "zero"), listed(every, "zero"), {"scale": 1, "max_iter": 3, "tol": 0}),
    (listed(own, "missing"), listed(every, "missing"), {"center": 0, "scale": 1, "max_iter": 3, "tol": 0}),
]:
    options["init"] = None, [np.random.default_rng(n).standard_normal((n, 2)) for n in X.shape]
    model = teracp.cp(ours, 2, comm=comm, threads=1, prior=False, **options)
    if comm.rank == 0:
        alone = teracp.cp(whole, 2, threads=1, prior=False, **options)
        np.testing.assert_allclose(model.preprocessing.scales[1], alone.preprocessing.scales[1])
        np.testing.assert_allclose(
            np.linalg.norm(model.residuals(whole)), model.info.rel_error * alone.info.norm, 1e-5, 1e-6
        )
        print("same")
