"""Which strategy serves which kind of tensor and method."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import checks
from ..core.seams import Problem
from ..core.source import Source, is_mapped
from ..core.tensor import SparseTensor
from ..engines.dense import engine as dense
from ..engines.dense.plan import plan as dense_plan
from ..engines.dense.products import Products
from ..engines.gpu.card import Card
from ..engines.masked import pair_count
from ..engines.sparse.cells import RowFormat, rows_in_use
from ..engines.sparse.plan import plan as sparse_plan
from ..engines.sparse.plan import update_order
from ..engines.streamed.plan import plan as stream_plan
from ..machine import arrays, memory
from ..machine.threads import Threads, cores
from ..solvers.driver import Job, Outcome
from . import compressed as strategy
from . import search
from .methods import ALS, GaussNewton, Method, Paracomp, Streamed
from .redraw import redraw_weakest
from .starts import starting_points

SPARSE_STARTS = 3


def solve(data: Any, method: Method | None, job: Job) -> Outcome:
    """``data`` is dense, a SparseTensor, or one process's share of a SparseTensor."""
    sparse, shared = hasattr(data, "absent"), job.layout.size > 1
    if isinstance(method, Streamed | Paracomp) and sparse:
        raise TypeError(f"{type(method).__name__} is for dense data: a sparse tensor takes ALS or GaussNewton")
    if isinstance(method, GaussNewton | Paracomp):
        _refuse(method, job.constraints.names())
    if isinstance(method, Paracomp):
        from . import paracomp

        _refuse(method, [name for name in ("init", "starts") if getattr(job, name) is not None])
        return paracomp.solve(Source(data), method, job)
    if isinstance(method, Streamed) or (
        method is None and not sparse and (shared or job.checkpoint or not fits(data, job.rank, job.room, job.card))
    ):
        return _streamed(data, method or Streamed(), job)
    if shared and not sparse:
        raise ValueError("on several processes, dense data takes Streamed or Paracomp: leave `method` unset")
    if job.checkpoint:
        raise ValueError("checkpoint is for Streamed and Paracomp: to go on from a saved model, pass it as init")
    if job.card and method is None and not sparse:
        with contextlib.suppress(job.card.exhausted):  # another program may have taken the card's memory
            return _in_memory(data, None, job)
        job.card.measure()
        return _streamed(data, Streamed(), job)
    return _in_memory(data, method, job)


def _streamed(data: Any, method: Streamed, job: Job) -> Outcome:
    from . import streamed

    return streamed.solve(Source(data), method, job)


def _in_memory(data: Any, method: ALS | GaussNewton | None, job: Job) -> Outcome:
    with job.monitor.phase("prepare"):
        problem = _prepare(data, method, job)
    if problem.known == 0:
        raise ValueError("every cell is missing, so there is nothing to fit")
    if not problem.norm2:
        return Outcome.zero(problem.shape, job.rank, problem.name)
    if isinstance(method, GaussNewton):
        _refuse(method, [] if problem.known is None else ["missing data"])
        return search.solve_directly(problem, search.newton, "Gauss-Newton", job)
    if method is not None:
        return search.solve_directly(
            problem, search.accelerated_als if method.accelerate else search.plain_als, "ALS", job
        )
    if not hasattr(data, "absent"):
        return strategy.solve(problem, job)
    starts = search.default_starts(problem, 2 * job.rank, SPARSE_STARTS) if job.init is None and job.tol != 0 else 1
    return search.solve_directly(
        problem, search.accelerated_als, "ALS", job, starting_points(problem, job, starts), redraw_weakest
    )


def describe_plan(data: Any, rank: int, scheme: str, budget: int) -> tuple[str, int]:
    """What the default method would do, and the bytes that it would add."""
    if isinstance(data, SparseTensor):
        cells = rows_in_use(data)[0]
        with Threads(cores()) as threads:
            ranks = [rank, pair_count(rank)] if data.absent == "missing" else [rank]
            order = update_order(cells.shape, len(cells), RowFormat.of(rank, data.dtype))
            plans = [sparse_plan(cells, RowFormat.of(r, data.dtype), scheme, order, budget, threads) for r in ranks]
        return str(plans[0]), sum(plan.memory for plan in plans)
    if not fits(data, rank, budget):
        streaming = stream_plan(Source(data), rank, budget, cores())
        return f"streamed, in {streaming}", streaming.memory
    size = checks.working_dtype(data.dtype).itemsize
    tree = dense_plan(tuple(data.shape[mode] for mode in Source(data).modes), rank, None, budget // size)
    return f"in memory, {tree}", min(in_memory_need(data, rank) + tree.entries * size, budget)


def _refuse(method: Method, options: Sequence[str]) -> None:
    if options:
        raise ValueError(f"{type(method).__name__} cannot honour {' and '.join(options)}: leave `method` unset")


def _resident(data: Any, card: Card | None) -> bool:
    """Whether the data is an array in the memory where it will be worked on."""
    return arrays.on_card(data) if card else isinstance(data, np.ndarray) and not is_mapped(data)


def in_reach(data: Any, card: Card | None, threads: Threads) -> np.ndarray:
    """Dense data as an array on the card, or else on the host. It is copied only if it is not there yet."""
    if _resident(data, card):
        return data
    return card.upload(Source(data), threads) if card else Source(data).whole()


def in_memory_need(data: Any, rank: int, card: Card | None = None) -> int:
    """The fewest bytes that a fit of dense data in memory adds."""
    shape, dtype = tuple(map(int, data.shape)), checks.working_dtype(data.dtype)
    in_place = _resident(data, card) and data.dtype == dtype and not np.ma.is_masked(data)
    in_place = in_place and data.transpose(arrays.storage_order(data)).flags.c_contiguous
    entries = (0 if in_place else math.prod(shape)) + dense_plan(shape, rank, None, 0).entries
    pieces = 2 * min(math.prod(shape), arrays.CARD_BYTES // 4) if card else 0
    return (entries + pieces) * dtype.itemsize + 64 * rank * sum(shape)


def fits(data: Any, rank: int, budget: int, card: Card | None = None) -> bool:
    """Whether to fit dense data in memory. There must be room for a filled copy, should cells be missing."""
    need = in_memory_need(data, rank, card)
    size = math.prod(map(int, data.shape)) * (checks.working_dtype(data.dtype).itemsize + 2)
    if need > budget or max(need, size) + size // 4 <= budget or np.dtype(data.dtype).kind != "f":
        return need <= budget
    return _resident(data, card) and not np.ma.is_masked(data) and not np.isnan(data.min())


def _prepare(data: Any, method: ALS | GaussNewton | None, job: Job) -> Problem:
    scheme, textbook = method.engine if method else "auto", isinstance(method, ALS) and not method.accelerate
    if hasattr(data, "absent"):
        from .listed import prepare

        return prepare(data, scheme, textbook, job)
    if scheme not in ("auto", "tree"):
        raise ValueError(f"the {scheme} engine is for sparse tensors, and this one is dense")
    card, need = job.card, in_memory_need(data, job.rank, job.card)
    memory.require(need, job.room, f"a fit in {'the GPU' if card else 'memory'} (Streamed needs less)")
    array = in_reach(data, card, job.threads)
    products = Products.for_array(array, job.threads)
    # CuPy copies a product to transpose it.
    room = min((job.room - need) // (2 if card else 1), max(array.nbytes, 1 << 28))
    return dense.prepare(
        array, checks.working_dtype(data.dtype), job.rank, products, room, textbook, owned=array is not data
    )
