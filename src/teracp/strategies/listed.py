"""The route for a sparse tensor, or for one process's share of it."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.algebra import peak, safe_scale
from ..core.seams import Coverage, Problem, Slices
from ..core.sorting import STEP
from ..core.tensor import SparseTensor
from ..engines.dense.compress import BASIS_COPIES
from ..engines.masked import MaskedProblem, pattern_columns
from ..engines.resources import Resources
from ..engines.sparse import plan as plans
from ..engines.sparse.cells import Cells, RowFormat, renumbering_bytes, rows_at_most, slice_sums
from ..machine import memory
from ..machine.threads import Threads, spans
from . import direct, footprint, policy, sampled, solving, widening
from .methods import ALS, GaussNewton
from .outcome import Outcome, gathered_survey
from .request import Request
from .sampled import Sample, SamplePlan
from .search import Search, settled
from .sparse_data import Listed

if TYPE_CHECKING:
    from ..engines.distributed.problem import DistributedProblem
    from ..engines.sparse.problem import ListedProblem
    from ..engines.sparse.sample import Reservoir

FLOAT64 = np.dtype(np.float64)
FLOAT32_CELLS = 2**80  # with more, float32 cannot hold the products of unit columns
FIBER_BYTES = 64  # for each cell, while the cells are sorted into one mode's fibers
GRAM_BYTES = 12 << 20  # of the blocks of rows' own Gram matrices that a thread holds


class CardPlan(NamedTuple):
    text: str
    memory: int

    def __str__(self) -> str:
        return self.text


#: For one ordinary engine.
EnginePlan = plans.SparsePlan | CardPlan


@dataclass(frozen=True)
class ListedPlan:
    values: EnginePlan
    #: With missing cells: the engine of their pattern, or None if one kernel gives each row's equations.
    pattern: EnginePlan | None
    order: plans.Modes
    dtype: np.dtype
    scale: float
    coverage: Coverage | None
    memory: int
    sample: SamplePlan

    def __str__(self) -> str:
        return str(self.values) + sampled.wording(self.sample)


def plan_engine(
    cells: Cells,
    rank: int,
    dtype: np.dtype,
    scheme: str,
    order: plans.Modes,
    resources: Resources,
    reserved: int = 0,
    sweeps: float = math.inf,
) -> EnginePlan:
    """The cheapest that fits beside ``reserved`` bytes."""
    if resources.card is None:
        return plans.plan(
            cells,
            RowFormat.of(rank, dtype),
            scheme,
            order,
            resources.memory,
            resources.threads,
            resources.held + reserved,
            sweeps,
        )
    if scheme not in ("auto", "coo"):
        raise ValueError(f"the {scheme} engine is for the CPU: on a GPU, leave `engine` unset")
    from ..engines.gpu import sparse

    needed = sparse.needed(cells, rank, resources.card)
    memory.require(reserved + needed, resources.room, "a sparse fit on the GPU")
    return CardPlan(sparse.SCHEME, needed)


def local_problem(
    cells: Cells, planned: EnginePlan, dtype: np.dtype, order: plans.Modes, resources: Resources, scale: float = 1.0
) -> ListedProblem:
    if isinstance(planned, CardPlan):
        from ..engines.gpu.sparse import CardProblem

        assert resources.card is not None
        return CardProblem(cells, dtype, order, resources.card, scale)
    from ..engines.sparse.problem import SparseProblem

    return SparseProblem(cells, planned, dtype, order, resources.threads, scale)


def plan(data: Listed, request: Request, resources: Resources, may_sample: bool = True) -> ListedPlan:
    cells, shape, rank, method = data.cells, data.axes.kept, request.rank, request.method
    if data.absent == "missing" and isinstance(method, GaussNewton):
        request.refuse("missing data")
    resources = resources.less(data.mapped)
    memory.require(resources.held, resources.memory, "holding the tensor")
    scheme = method.engine if isinstance(method, ALS | GaussNewton) else "auto"
    dtype = data.dtype if math.prod(shape) < FLOAT32_CELLS else FLOAT64
    order = tuple(range(len(shape)))
    if not solving.is_textbook(request):
        order = plans.update_order(shape, data.nnz, RowFormat.of(rank, dtype))
    scale = safe_scale(resources.layout.max(peak(cells.values)), data.dtype)
    coverage = _coverage(data, scale, resources) if data.absent == "missing" else None
    request = footprint.with_prior_decided(request, coverage)
    reserved = _beside_engines(cells, shape, request, coverage is not None, resources.threads.count)
    reserved += cells.values.nbytes if scale != 1 else 0
    sample = _plan_sample(data, request, resources) if may_sample and not coverage else SamplePlan()
    reserved += sample.memory
    if coverage is None:
        sweeps = policy.SWEEPS_AFTER_SAMPLE if sample.size and request.tol is None else request.max_iter
        values, pattern = plan_engine(cells, rank, dtype, scheme, order, resources, reserved, sweeps), None
    else:
        prior = bool(request.objective.prior)
        values, pattern = _plan_masked(data, rank, prior, dtype, scheme, order, resources, reserved)
    needed = reserved + values.memory + (pattern.memory + 4 * len(cells) if pattern else 0)
    return ListedPlan(values, pattern, order, dtype, scale, coverage, needed + data.mapped, sample)


def _plan_sample(data: Listed, request: Request, resources: Resources) -> SamplePlan:
    if resources.card:
        return SamplePlan()
    room, threads = int(policy.SAMPLE_MEMORY * resources.room), resources.threads.count
    size = policy.sample_size(request, data.nnz, streamed=False)
    own = sampled.plan(data.axes.kept, size, request.rank, sum(data.cells.shape), room, threads)
    return min(resources.layout.each(own))


def _beside_engines(cells: Cells, shape: tuple[int, ...], request: Request, gaps: bool, threads: int) -> int:
    """An engine's plan counts the factors that ALS holds."""
    newton, rank = isinstance(request.method, GaussNewton), request.rank
    needed = footprint.solver_bytes(cells.shape, request, newton, None if newton else 0)
    needed += request.objective.coupling_bytes(shape, rank, gaps)
    needed += 0 if gaps or request.method else widening.needed_bytes(len(shape), request)
    if columns := footprint.hosvd_columns(request):
        bases = 8 * columns * (BASIS_COPIES * max(shape) + min(len(cells), max(*shape, STEP)))
        needed = max(needed, bases + FIBER_BYTES * len(cells))
    return needed + (8 * sum(shape) + threads * max(GRAM_BYTES, 64 * rank**2) if gaps else 0)


def raw_ids_bytes(tensor: SparseTensor, request: Request, threads: Threads) -> int:
    """Enough to number a tensor's ids and fit it by least squares, found without numbering them."""
    cells, gaps = Cells(tensor.coords, tensor.values, rows_at_most(tensor)), tensor.absent == "missing"
    prior = gaps if request.objective.prior is None else request.objective.prior
    if not request.objective.shaped:
        request = request.but(objective=dataclasses.replace(request.objective, prior=prior))
    order = tuple(range(tensor.ndim))
    if gaps:
        engine = plans.flat_plan(cells, RowFormat.of_moments(request.rank, prior), order, threads)
    else:
        (engine,) = plans.candidates(cells, RowFormat.of(request.rank, FLOAT64), "coo", order, threads)
    held = tensor.coords.nbytes + tensor.values.nbytes + 8 * sum(cells.shape)  # new coordinates, and scaled values
    fitting = held + engine.memory + _beside_engines(cells, cells.shape, request, gaps, threads.count)
    return max(fitting, renumbering_bytes(tensor))


def _coverage(data: Listed, scale: float, resources: Resources) -> Coverage:
    counts, everywhere = [slice_sums(data.cells, mode, 0) for mode in range(len(data.cells.shape))], None
    if data.share:
        from ..engines.distributed.problem import fold

        layout, exchanges = data.share.layout, data.share.exchanges
        counts = [fold(layout, exchange, partial) for exchange, partial in zip(exchanges, counts)]
        everywhere = [Slices.joined(layout.each(Slices.of(own))) for own in counts]
    if not data.nnz:
        raise ValueError("every cell is missing, so there is nothing to fit")
    total = resources.layout.sum(float(slice_sums(data.cells, 0, 1, scale).sum()))
    return Coverage([count.astype(np.int64) for count in counts], total / data.nnz, everywhere)


def _plan_masked(
    data: Listed,
    rank: int,
    prior: bool,
    dtype: np.dtype,
    scheme: str,
    order: plans.Modes,
    resources: Resources,
    reserved: int,
) -> tuple[EnginePlan, EnginePlan | None]:
    """One kernel on one CPU process, and elsewhere two ordinary engines. A refusal names the least of all."""
    cells, columns, needs = data.cells, pattern_columns(rank, prior), []
    if scheme == "auto" and not data.share and not resources.card:
        fused = plans.flat_plan(cells, RowFormat.of_moments(rank, prior), order, resources.threads)
        if reserved + fused.memory <= resources.room:
            return fused, None
        needs.append(reserved + fused.memory)
    reserved += 4 * len(cells)  # the pattern's ones
    pattern = _ones(cells, np.broadcast_to(np.float32(1), len(cells)))
    least = _least_bytes(pattern, columns, FLOAT64, scheme, order, resources)
    needs.append(reserved + least + _least_bytes(cells, rank, dtype, scheme, order, resources))
    memory.require(resources.held + min(needs), resources.held + resources.room, "a sparse fit with missing cells")
    values = plan_engine(cells, rank, dtype, scheme, order, resources, reserved + least)
    return values, plan_engine(pattern, columns, FLOAT64, scheme, order, resources, reserved + values.memory)


def _ones(cells: Cells, ones: np.ndarray) -> Cells:
    return dataclasses.replace(cells, values=ones, built={})


def _least_bytes(
    cells: Cells, rank: int, dtype: np.dtype, scheme: str, order: plans.Modes, resources: Resources
) -> int:
    if resources.card:
        from ..engines.gpu.sparse import needed

        return needed(cells, rank, resources.card)
    candidates = plans.candidates(
        cells, RowFormat.of(rank, dtype), scheme.replace("auto", "coo"), order, resources.threads
    )
    return min(candidate.memory for candidate in candidates)


def prepare(data: Listed, planned: ListedPlan, resources: Resources) -> Problem:
    cells, scale, order = data.cells, planned.scale, planned.order
    scaled = cells if scale == 1 else dataclasses.replace(cells, values=cells.values / scale, built={})
    if planned.coverage and planned.pattern is None:
        from ..engines.sparse.moments import MomentsProblem

        assert isinstance(planned.values, plans.SparsePlan)
        return MomentsProblem(scaled, planned.values, planned.dtype, order, resources.threads, scale, planned.coverage)

    def ordinary(cells: Cells, engine: EnginePlan, dtype: np.dtype) -> ListedProblem | DistributedProblem:
        local = local_problem(cells, engine, dtype, order, resources, scale)
        if data.share is None:
            return local
        from ..engines.distributed.problem import DistributedProblem

        return DistributedProblem(local, data.share)

    values = ordinary(scaled, planned.values, planned.dtype)
    if planned.pattern is None:
        return values
    pattern = ordinary(_ones(cells, np.ones(len(cells), np.float32)), planned.pattern, FLOAT64)
    return MaskedProblem(values, pattern, planned.coverage, values.listed_error)


def solve(data: Listed, planned: ListedPlan, request: Request, resources: Resources) -> Outcome:
    with resources.monitor.phase("prepare"):
        problem = prepare(data, planned, resources)
    if not problem.norm2:
        return Outcome.zero(problem.shape, request.rank, problem.name, gathered_survey(problem))
    make, name = solving.named(request)
    search = Search(problem, settled(request, problem), resources, make)
    if not planned.sample.size:
        return direct.solve(search, name, sparse=True)
    with resources.monitor.phase("sample"):
        sample = Sample.of(_reservoir(problem, data, planned.sample.size, request.seed), search, planned.sample.memory)
    with resources.monitor.phase("solve"):
        found = sample and sampled.best_run(search, sample, streamed=False)
    if not found:  # the engine was planned for a few sweeps
        del problem, search, sample
        return solve(data, plan(data, request, resources, may_sample=False), request, resources)
    return Outcome.of(problem, found[0], name, resources, **found[1])


def _reservoir(problem: Any, data: Listed, size: int, seed: int) -> Reservoir:
    from ..engines.sparse.sample import Reservoir

    local = problem.local if data.share else problem
    cells, threads = local.cells, local.threads
    squares, rows = [local.slice_squares(mode) for mode in range(len(cells.shape))], None
    if data.share:
        squares, rows = problem.everywhere(squares), problem.row_numbers()
    reservoir = Reservoir(squares, 1.0, size, seed, problem.layout)

    def offer(part: slice) -> None:
        coords = cells.coords[part]
        names = rows and np.stack([numbers[column] for numbers, column in zip(rows, coords.T)], axis=1)
        reservoir.offer(coords, cells.values[part], names)

    threads.map(offer, spans(len(cells), min(sampled.OFFERED, size)))
    return reservoir
