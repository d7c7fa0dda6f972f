"""From a sparse tensor, or one process's share of it, to a problem that solvers can work on."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ..algebra import peak, safe_scale
from ..seams import Problem
from ..solvers.driver import Job
from ..solvers.masked import MaskedProblem, pair_count
from ..tensor import SparseTensor
from .cells import Cells, RowFormat, rows_in_use
from .plan import update_order
from .problem import FLOAT64, SparseProblem


def prepare(data: Any, scheme: str, textbook: bool, job: Job) -> Problem:
    whole = isinstance(data, SparseTensor)
    cells, axes = rows_in_use(data) if whole else (data.cells, data.axes)
    # float32 cannot hold the products of unit columns once there are some 2^80 cells.
    dtype = data.dtype if math.prod(axes.kept) < 2**80 else FLOAT64
    order = (
        tuple(range(len(axes.kept))) if textbook else update_order(axes.kept, data.nnz, RowFormat.of(job.rank, dtype))
    )

    def problem_of(cells: Cells, rank: int, dtype: np.dtype, budget: int) -> tuple[Any, int]:
        local = SparseProblem(cells, rank, dtype, scheme, order, budget, job.threads)
        if whole:
            return local, local.plan.memory
        from ..distributed.problem import DistributedProblem

        return DistributedProblem(local, data, job.threads), local.plan.memory

    scale = safe_scale(job.layout.max(peak(cells.values)), data.dtype)
    scaled = cells if scale == 1 else dataclasses.replace(cells, values=cells.values / scale, built={})
    values, used = problem_of(scaled, job.rank, dtype, job.memory)
    values.scale = scale
    if data.absent == "zero":
        return values
    ones = dataclasses.replace(cells, values=np.ones(len(cells), np.float32), built={})
    return MaskedProblem(
        values, problem_of(ones, pair_count(job.rank), FLOAT64, job.memory - used)[0], values.listed_error
    )
