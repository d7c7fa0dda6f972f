"""Run under mpiexec: constrained fits on several processes are those of one."""

import sys
import warnings
from pathlib import Path

import numpy as np
from mpi4py import MPI

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from reference import sparse
from shapes import CASES, check, peaks, with_gaps

import teracp

warnings.simplefilter("ignore")
comm, (complete, truth) = MPI.COMM_WORLD, peaks()
for X in (complete, with_gaps(complete, empty_rows=True)):
    whole, mine = sparse(X), slice(comm.rank, None, comm.size)
    part = teracp.SparseTensor(whole.coords[mine], whole.values[mine], whole.shape, absent=whole.absent)
    for name, case in CASES.items():
        for own, alone, method in (part, whole, teracp.ALS(accelerate=False)), (X, X, teracp.Streamed()):
            options = {"method": method, "init": (None, truth), "max_iter": 4, **case}
            model = teracp.cp(own, 3, comm=comm, **options)
            if comm.rank == 0:
                check(X, model)
                expected = teracp.cp(alone, 3, **options).info.objective
                np.testing.assert_allclose(model.info.objective, expected, rtol=1e-5, err_msg=name)
    model = teracp.cp(part, 3, comm=comm, max_iter=40, **CASES["all"])
    if comm.rank == 0:
        check(X, model)
if comm.rank == 0:
    print("all cases agree")
