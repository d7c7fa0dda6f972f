"""From a sparse tensor, or one process's share of it, to a problem that solvers can work on."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ..core.algebra import peak, safe_scale
from ..core.seams import Problem
from ..core.tensor import SparseTensor
from ..engines.gpu.card import Card
from ..engines.masked import MaskedProblem, pair_count
from ..engines.sparse.cells import Cells, RowFormat, rows_in_use
from ..engines.sparse.plan import Modes, candidates, update_order
from ..engines.sparse.problem import FLOAT64, ListedProblem, SparseProblem
from ..machine import memory
from ..machine.threads import Threads
from ..solvers.driver import Job


def local_problem(
    cells: Cells,
    rank: int,
    dtype: np.dtype,
    scheme: str,
    order: Modes,
    budget: int,
    threads: Threads,
    card: Card | None,
) -> ListedProblem:
    if card is None:
        return SparseProblem(cells, rank, dtype, scheme, order, budget, threads)
    if scheme not in ("auto", "coo"):
        raise ValueError(f"the {scheme} engine is for the CPU: on a GPU, leave `engine` unset")
    from ..engines.gpu.sparse import CardProblem

    return CardProblem(cells, rank, dtype, order, budget, card)


def prepare(data: Any, scheme: str, textbook: bool, job: Job) -> Problem:
    whole = isinstance(data, SparseTensor)
    cells, axes = rows_in_use(data) if whole else (data.cells, data.axes)
    # float32 cannot hold the products of unit columns once there are some 2^80 cells.
    dtype = data.dtype if math.prod(axes.kept) < 2**80 else FLOAT64
    order = (
        tuple(range(len(axes.kept))) if textbook else update_order(axes.kept, data.nnz, RowFormat.of(job.rank, dtype))
    )

    def problem_of(cells: Cells, rank: int, dtype: np.dtype, budget: int, scale: float = 1.0) -> tuple[Any, int]:
        local = local_problem(cells, rank, dtype, scheme, order, budget, job.threads, job.card)
        problem: Problem = local
        if not whole:
            from ..engines.distributed.problem import DistributedProblem

            problem = DistributedProblem(local, data)
        problem.scale = scale
        return problem, local.memory

    def least_memory(cells: Cells, rank: int, dtype: np.dtype) -> int:
        if job.card:
            from ..engines.gpu.sparse import needed

            return needed(cells, rank, job.card)
        return min(plan.memory for plan in candidates(cells, RowFormat.of(rank, dtype), scheme, order, job.threads))

    scale = safe_scale(job.layout.max(peak(cells.values)), data.dtype)
    scaled = cells if scale == 1 else dataclasses.replace(cells, values=cells.values / scale, built={})
    if data.absent == "zero":
        return problem_of(scaled, job.rank, dtype, job.room, scale)[0]
    ones, pairs = dataclasses.replace(cells, values=np.ones(len(cells), np.float32), built={}), pair_count(job.rank)
    reserved = least_memory(ones, pairs, FLOAT64)
    memory.require(reserved + least_memory(scaled, job.rank, dtype), job.room, "a sparse fit with missing cells")
    values, used = problem_of(scaled, job.rank, dtype, job.room - reserved, scale)
    return MaskedProblem(values, problem_of(ones, pairs, FLOAT64, job.room - used)[0], values.listed_error)
