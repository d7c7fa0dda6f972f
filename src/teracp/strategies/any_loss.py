"""The routes for a loss other than squares, and for cell weights: listed, in memory, and streamed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.axes import Axes
from ..core.mapped import FAULT_AROUND, is_mapped
from ..core.source import Source
from ..engines.cellwise import dense
from ..engines.cellwise.dense import DenseCells
from ..engines.cellwise.listed import ROUND, ListedCells
from ..engines.cellwise.seam import FLOAT64, SAMPLE, CellProblem, Census
from ..engines.resources import Resources
from ..engines.streamed.checkpoint import Checkpoint
from ..engines.streamed.identity import digest
from ..engines.streamed.plan import StreamPlan
from ..engines.streamed.scan import Scanner
from ..machine import memory
from ..solvers.quasi_newton import MEMORY
from . import loss_fit
from . import policy_losses as policy
from .loss_fit import Means
from .loss_guess import least_squares_guess
from .methods import Streamed
from .outcome import Outcome
from .request import Request
from .sparse_data import Listed, Stored
from .stored import needing_a_step

POINTS = 2 * MEMORY + 24  # copies of the factors that L-BFGS holds, with its starts, its priors and the result
SWEPT_POINTS = 5  # the same beside the engine of multiplicative updates
HESSIANS = 5  # arrays of rank x rank numbers for each row
TEMPORARIES = 10  # arrays of a tile's size that a loss may hold
BLOCK_COPIES = 6  # of float64, while a block is made from what was read
LEAST_BLOCK = 1 << 12
SLACK = 2_000_000  # BLAS's buffers, thread stacks and the like


class LossPlan(NamedTuple):
    text: str
    memory: int
    means: Means
    block: tuple[int, ...] = ()  #: of dense data
    readers: int = 1
    keep: bool = False  #: whether float32 blocks are kept

    def __str__(self) -> str:
        return f"{self.means.method} on {self.text}"


def refuse_what_cannot_be_served(request: Request, resources: Resources) -> None:
    objective, method = request.objective, request.method
    asked = "cell_weights" if objective.loss.name == "squared" else f"loss={objective.loss.name!r}"
    others = [name for name in objective.restrictions if name not in ("nonneg", "ridge", "fixed")]
    refusals = {
        "device='cuda'": resources.card is not None,
        f"the method {type(method).__name__}": not isinstance(method, Streamed | None),
        "prior=True": objective.prior,
        "init='hosvd'": request.init == "hosvd",
        f"the constraint {' and '.join(others)}": others,
    }
    for option, refused in refusals.items():
        if refused:
            raise ValueError(f"{asked} cannot go with {option}: leave one of them out")


def sample_bytes(order: int, entries: int) -> int:
    return min(SAMPLE, entries) * 8 * (3 * order + 12)


def _descent(shape: Sequence[int], request: Request, room: int, blocks: bool, readers: int = 0) -> tuple[Means, int]:
    """For L-BFGS, with its bytes."""

    def needed(rank: int) -> int:
        return 8 * rank * sum(shape) * (POINTS + readers + (HESSIANS + readers) * rank * blocks)

    return _searching(Means(False, blocks), needed, request, room)


def _searching(means: Means, needed: Callable[[int], int], request: Request, room: int) -> tuple[Means, int]:
    """A search is left out where there is no room for it."""
    if policy.may_search(request) and needed(2 * request.rank) <= room:
        return means._replace(searches=True), needed(2 * request.rank)
    return means, needed(request.rank)


def block_choices(request: Request) -> tuple[bool, ...]:
    return (True, False) if request.rank <= policy.MOST_BLOCK_RANK else (False,)


def _first_that_fits(plans: list[LossPlan], resources: Resources, purpose: str) -> LossPlan:
    memory.require(resources.held + min(plan.memory for plan in plans), resources.memory, purpose)
    return next(plan for plan in plans if plan.memory <= resources.room)


def is_multiplicative(request: Request, zeros: bool) -> bool:
    objective = request.objective
    return bool(zeros and objective.loss.pull and request.weights is None and not objective.penalised)


def swept_bytes(shape: Sequence[int], count: int, rank: int, request: Request) -> int:
    """For multiplicative updates on ``count`` nonzeros in memory, those of a sample included."""
    from ..engines.cellwise import ratios

    sorting = ratios.sorted_bytes(shape, count, request.objective.free, FLOAT64)
    return sorting + ratios.engine_bytes(shape, rank, FLOAT64) + 8 * SWEPT_POINTS * rank * sum(shape)


def _listed_plans(
    shape: Sequence[int], count: int, zeros: bool, request: Request, room: int, held: int
) -> list[LossPlan]:
    """The fastest first. ``held`` bytes are taken already."""
    plans = []
    held += SLACK + sample_bytes(len(shape), count) + 16 * min(count, ROUND) + 8 * TEMPORARIES * min(count, ROUND // 2)
    if is_multiplicative(request, zeros):
        means, needed = _searching(
            Means(True, False), lambda rank: held + swept_bytes(shape, count + count // 4, rank, request), request, room
        )
        plans.append(LossPlan("the nonzeros, sorted for each mode", needed, means))
    for blocks in block_choices(request):
        means, needed = _descent(shape, request, room - held, blocks)
        plans.append(LossPlan("the listed cells", held + needed, means))
    return plans


def needs_every_cell(data: Listed | Stored, request: Request) -> bool:
    return data.absent == "zero" and not request.objective.loss.zero_power and data.nnz < math.prod(data.axes.kept)


def plan_listed(data: Listed, request: Request, resources: Resources) -> LossPlan:
    shape, loss, count = data.axes.kept, request.objective.loss, max(resources.layout.each(len(data.cells)))
    if not needs_every_cell(data, request):
        held = count * 8 * len(shape) if data.share else data.mapped
        plans = _listed_plans(shape, count, data.absent == "zero", request, resources.room, held)
        return _first_that_fits(plans, resources, "a sparse fit")
    if not loss.allows(np.zeros(1))[0]:
        raise ValueError(
            f"the unlisted cells are zeros, but the {loss.name} loss needs {loss.domain}: if they are unknown, "
            "give absent='missing'"
        )
    if data.share or math.prod(shape) > policy.DENSE_CELLS:
        raise ValueError(
            f"loss={loss.name!r} would visit all {math.prod(shape):,} cells, the zeros too, which it does only in one "
            f"process and up to {policy.DENSE_CELLS:,}: use 'poisson', or absent='missing' if the rest are unknown"
        )
    held = math.prod(shape) * (data.dtype.itemsize + (0 if request.weights is None else 8))
    planned = _plan_blocks(Source(np.broadcast_to(data.dtype.type(0), shape)), request, resources.less(held), False)
    return planned._replace(memory=planned.memory + held)


def solve_listed(data: Listed, planned: LossPlan, request: Request, resources: Resources) -> Outcome:
    coords, values, shape = data.cells.coords, data.cells.values, data.axes.kept
    if needs_every_cell(data, request):
        whole, weights = np.zeros(shape, values.dtype), None
        whole[*coords.T] = values
        if request.weights is not None:
            weights = np.ones(shape)
            weights[*coords.T] = request.weights
        problem = DenseCells(Source(whole), weights, resources.threads, planned.block, keep=planned.keep)
        return loss_fit.fit(problem, census_of(problem, request, resources), planned.means, request, resources)
    if data.share:
        from ..engines.cellwise.shared import whole_numbers

        coords = whole_numbers(data.share)
    cells = ListedCells(
        coords, values, request.weights, shape, data.absent == "zero", resources.threads, resources.layout
    )
    return loss_fit.fit(cells, census_of(cells, request, resources), planned.means, request, resources)


def census_of(problem: CellProblem, request: Request, resources: Resources) -> Census:
    with resources.monitor.phase("prepare"):
        return problem.census(request.objective.loss, request.axes or Axes.of(problem.shape))


def _plan_blocks(source: Source, request: Request, resources: Resources, streamed: bool) -> LossPlan:
    """Smaller blocks, and then fewer at once, are tried before the rows' Hessians are given up."""
    shape, rank, plans = source.shape, request.rank, []
    threads = resources.threads.count
    sizes = [(dense.BLOCK >> halvings, threads) for halvings in range(8)] + [(LEAST_BLOCK, 1 if streamed else threads)]
    for blocks in block_choices(request):
        for entries, readers in sizes:
            block = dense.block_shape(source, entries)
            stored = [block[mode] for mode in source.modes]
            cut, cells, columns = (
                dense.cut_of(stored),
                math.prod(block),
                rank + (rank * (rank + 1) // 2 if blocks else rank),
            )
            products = 4 * columns * (math.prod(stored[:cut]) + math.prod(stored[cut:]))
            tile = min(cells, max(dense.TILE, math.prod(stored[cut:])))
            reader = 8 * (BLOCK_COPIES * cells + TEMPORARIES * tile + products) + 2 * FAULT_AROUND * source.mapped
            held = SLACK + readers * reader + sample_bytes(len(shape), source.size)
            for keep in (False,) if streamed else (True, False):
                kept = held + 8 * source.size * keep
                means, needed = _descent(shape, request, 0 if streamed else resources.room - kept, blocks, 2 * readers)
                text = "blocks of " + " x ".join(map(str, block)) + ("" if streamed else ", in memory")
                plans.append(LossPlan(text, kept + needed, means, block, readers, keep))
    if not streamed and not (isinstance(source.data, np.ndarray) and not is_mapped(source.data)):
        plans = [plan for plan in plans if plan.keep]
    return _first_that_fits(plans, resources, "streaming this tensor" if streamed else "a fit in memory")


def plan_dense(source: Source, request: Request, resources: Resources) -> LossPlan:
    return _plan_blocks(source, request, resources, False)


def solve_dense(source: Source, planned: LossPlan, request: Request, resources: Resources) -> Outcome:
    """Data that is mostly zeros, or mostly missing, is listed if there is room."""
    problem = DenseCells(source, request.weights, resources.threads, planned.block, keep=planned.keep)
    census, loss = census_of(problem, request, resources), request.objective.loss
    zeros = census.counts is None and request.weights is None and loss.pull is not None
    count = int(census.nonzeros if zeros else census.known)
    if source.size >= policy.LISTED_FROM and 0 < count <= policy.LISTED_SHARE * source.size:
        held = 2 * count * (4 * len(source.shape) + 16) + 8 * BLOCK_COPIES * math.prod(planned.block)
        listed = _listed_plans(source.shape, count, zeros, request, resources.room, held)[0]
        if listed.memory <= resources.room:
            with resources.monitor.phase("prepare"):
                cells = ListedCells(*problem.listed(zeros), source.shape, zeros, resources.threads, resources.layout)
            return loss_fit.fit(cells, census_of(cells, request, resources), listed.means, request, resources)
    # The blocks that the fit will keep are not made yet, so the guess has all of the plan's memory.
    guess = least_squares_guess(problem, census, request, resources.less(resources.room - planned.memory))
    return loss_fit.fit(problem, census, planned.means, request, resources, guess=guess)


def plan_streamed(source: Source, request: Request, resources: Resources) -> LossPlan:
    return resources.layout.agree(_plan_blocks(source, request, resources, True))


def solve_streamed(source: Source, planned: LossPlan, request: Request, resources: Resources) -> Outcome:
    passes = request.method.passes if isinstance(request.method, Streamed) else None
    stream = StreamPlan(planned.block, planned.readers, False, (), planned.memory)
    scanner = Scanner(source, stream, resources, _checkpoint(request), passes or math.inf)
    problem = DenseCells(source, request.weights, resources.threads, scanner.plan.block, scanner)

    def fit() -> Outcome:
        return loss_fit.fit(problem, census_of(problem, request, resources), planned.means, request, resources)

    with needing_a_step(request):
        outcome = scanner.confirmed(fit)
    return dataclasses.replace(outcome, details=outcome.details | {"passes": scanner.passes})


def _checkpoint(request: Request) -> Checkpoint | None:
    if request.checkpoint is None:
        return None
    settings = {name: getattr(request, name) for name in ("rank", "seed", "starts", "tol")}
    settings["init"] = digest(request.given) if request.given else request.init
    return Checkpoint(request.checkpoint, {**settings, **request.wording})
