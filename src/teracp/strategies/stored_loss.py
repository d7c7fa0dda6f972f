"""The route for another loss on a sparse tensor that does not fit in memory."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from ..engines.cellwise.listed import CHUNK
from ..engines.resources import Resources
from ..engines.runs.plan import Needs, RunPlan
from ..engines.runs.scanner import FLOAT64
from ..engines.sparse.cells import RowFormat
from ..machine.memory import NotEnoughMemory
from . import any_loss, loss_fit, policy, policy_losses, stored
from .loss_fit import Means
from .outcome import Outcome
from .request import Request
from .sparse_data import Listed, Stored

SWEPT_POINTS = 2  # copies of the factors beside the engine: a start or the result, and the model
ENTRY_BYTES = 64  # of a run's temporaries


class StoredLossPlan(NamedTuple):
    runs: RunPlan
    means: Means

    @property
    def memory(self) -> int:
        return self.runs.memory

    def __str__(self) -> str:
        return f"{self.means.method}, {self.runs}"


def plan(given: Stored | Listed, request: Request, resources: Resources) -> StoredLossPlan:
    """The first that fits, of the ways to solve."""
    data = Stored.of(given)
    if any_loss.needs_every_cell(data, request):
        raise NotEnoughMemory(
            f"loss={request.objective.loss.name!r} visits the zeros too, so it cannot stream sparse data: use "
            "'poisson', or absent='missing' if the unlisted cells are unknown"
        )
    refusals = []
    for means, needs in _ways(data, request):
        try:
            return StoredLossPlan(stored.plan_runs(data, needs, request, resources), means)
        except NotEnoughMemory as refusal:
            refusals.append(refusal)
    raise min(refusals, key=lambda refusal: refusal.needed)


def _ways(data: Stored, request: Request) -> list[tuple[Means, Needs]]:
    shape, rank = data.axes.kept, request.rank
    held, factors = any_loss.sample_bytes(len(shape), data.nnz), 8 * rank * sum(shape)
    thread = 8 * any_loss.TEMPORARIES * min(CHUNK, data.nnz) + 8 * sum(shape)
    if any_loss.is_multiplicative(request, data.absent == "zero"):
        from ..engines.cellwise.ratios import engine_bytes

        points = SWEPT_POINTS + 2 * (request.starts is not None) + request.has_start
        alone = held + engine_bytes(shape, rank, FLOAT64) + points * factors
        needs = Needs(alone, RowFormat.of(rank, FLOAT64).size, ENTRY_BYTES, thread)
        count = policy_losses.sample_size(shape, data.nnz)
        searching = held + count * 16 * (len(shape) + 2) + any_loss.swept_bytes(shape, count, 2 * rank, request)
        searches = [(Means(True, False, True), needs._replace(held=max(alone, searching)))]
        return [*(searches if count and policy_losses.may_search(request) else []), (Means(True, False), needs)]
    # A pass sums every mode's gradients and curvatures.
    ways = []
    for blocks in any_loss.block_choices(request):
        sums = factors * (1 + ((rank + 1) / 2 if blocks else 1))
        points = factors * (any_loss.POINTS + any_loss.HESSIANS * rank * blocks)
        ways.append((Means(False, blocks), Needs(held + points, math.ceil(sums / max(shape)), ENTRY_BYTES, thread)))
    return ways


def solve(given: Stored | Listed, planned: StoredLossPlan, request: Request, resources: Resources) -> Outcome:
    from ..engines.cellwise.stored import StoredCells

    scanner = stored.scanner_of(Stored.of(given), planned.runs, request, resources)
    problem, request = StoredCells(scanner), stored.resumed(request, scanner)
    if request.tol is None:
        request = request.but(tol=policy.PASS_TOL)
    with stored.needing_a_step(request):
        census = any_loss.census_of(problem, request, resources)
        outcome = loss_fit.fit(problem, census, planned.means, request, resources, stored.keeping(scanner))
    return dataclasses.replace(outcome, details=outcome.details | {"passes": scanner.passes})
