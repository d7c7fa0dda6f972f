"""The route for a dense tensor that is in memory, or is read into it."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from ..core.seams import Problem, Survey
from ..core.source import Source, is_mapped
from ..engines.dense import gaps
from ..engines.dense.compress import core_shape
from ..engines.dense.engine import DenseProblem, Stored
from ..engines.dense.plan import plan as tree_plan
from ..engines.dense.products import Products
from ..engines.dense.residual import working_bytes as residual_bytes
from ..engines.dense.survey import survey
from ..engines.gpu.card import Card
from ..engines.masked import pattern_columns
from ..engines.resources import Resources
from ..machine import arrays, memory
from ..machine.threads import Threads
from . import compressed, direct, filled, footprint, policy, solving
from .methods import ALS, GaussNewton
from .outcome import Outcome
from .request import Request
from .search import Search, settled

AMPLE_ROOM = 1 << 28  # bytes, or the tensor's own size: with more, no tree is cheaper
PATTERN_ROOM, PATTERN_SHARE = 1 << 23, 0.2  # bytes, or of the tensor's size, for the tree of the gaps' pattern
SCRATCHES = 24  # temporaries of a cache's size that a thread may hold


@dataclass(frozen=True)
class DensePlan:
    text: str
    memory: int
    room: int  #: bytes for the nodes of a tree, or for compressing
    survey: Survey | None  #: None if the data is yet to be read into memory, and will then be planned for again
    fills: bool = False  #: whether gaps are filled for a start, or the fit is by each row's own equations throughout
    by_rows: bool = False  #: whether there is memory for those equations

    def __str__(self) -> str:
        return f"in memory, {self.text}"


def _is_resident(data: object, card: Card | None) -> bool:
    """Whether the data is an array in the memory where it will be worked on."""
    return arrays.on_card(data) if card else isinstance(data, np.ndarray) and not is_mapped(data)


def in_reach(source: Source, card: Card | None, threads: Threads) -> np.ndarray:
    """Dense data as an array on the card, or else on the host. It is copied only if it is not there yet."""
    if _is_resident(source.data, card):
        return source.data
    return card.upload(source, threads) if card else source.whole()


def _is_ready(source: Source, card: Card | None) -> bool:
    """Whether the data can be worked on where it lies."""
    data = source.data
    if not _is_resident(data, card) or data.dtype != source.dtype or np.ma.is_masked(data):
        return False
    return bool(data.transpose(source.modes).flags.c_contiguous) and (bool(card) or bool(data.flags.aligned))


def _stored(source: Source, resources: Resources) -> tuple[Stored, Products]:
    array = arrays.as_floats(in_reach(source, resources.card, resources.threads), source.dtype)
    return Stored(array, source.dtype), Products.for_array(array, resources.threads)


def plan(source: Source, request: Request, resources: Resources) -> DensePlan:
    if isinstance(request.method, ALS | GaussNewton) and request.method.engine not in ("auto", "tree"):
        raise ValueError(f"the {request.method.engine} engine is for sparse tensors, and this one is dense")
    if not _is_ready(source, resources.card):
        return _sized(source, request, resources, None, source.size * source.dtype.itemsize)
    _sized(source, request, resources, None, 0)  # refuse at once what no survey can help
    with resources.monitor.phase("prepare"):
        found = survey(*_stored(source, resources))
    if found.coverage and isinstance(request.method, GaussNewton):
        request.refuse("missing data")
    return _sized(source, request, resources, found, 0)


def _sized(source: Source, request: Request, resources: Resources, found: Survey | None, copy: int) -> DensePlan:
    shape, size, rank = tuple(source.shape[mode] for mode in source.modes), source.dtype.itemsize, request.rank
    coverage, whole = found and found.coverage, source.size * size
    prior = policy.wants_prior(request, coverage)
    request = request.but(objective=dataclasses.replace(request.objective, prior=prior))
    fills = coverage is not None and policy.fills_gaps(request, coverage)
    newton = isinstance(request.method, GaussNewton) or (
        request.method is None and (fills or policy.newton_pays(len(shape), rank, source.size))
    )
    scratch = 2 * min(whole, arrays.CARD_BYTES) if resources.card else _scratch(source, rank, resources.threads)
    need = copy + scratch + footprint.working_bytes(shape, request, newton)
    need += request.objective.coupling_bytes(source.shape, rank, coverage is not None and not fills)
    need += residual_bytes(shape, size, rank, resources.threads.count, fills)
    if fills:
        need += 3 * whole // shape[-1] * core_shape(shape, rank)[-1]
    least, by_rows = 0 if fills else size * tree_plan(shape, rank, None, 0).entries, False
    if coverage:
        held, nodes = _by_rows_bytes(shape, size, rank, prior)
        helps = policy.gaps_may_cluster(coverage) and need + held + nodes <= resources.room
        if by_rows := prior or not fills or helps:
            need, least = need + held, nodes
    purpose = f"a fit in {'the GPU' if resources.card else 'memory'}"
    memory.require(resources.held + need + least, resources.held + resources.room, purpose)
    # CuPy copies a product to transpose it.
    room = min((resources.room - need) // (2 if resources.card else 1), max(whole, AMPLE_ROOM))
    if coverage:
        text = gaps.GapsProblem.name if fills else "dense trees for the values and the gaps"
        return DensePlan(text, need + (room if by_rows else 0), room, found, fills, by_rows)
    tree = tree_plan(shape, rank, None, room // size)
    compressing = min(compressed.extra_bytes(source.shape, size, request), room)
    return DensePlan(str(tree), need + max(tree.entries * size, compressing), room, found)


def _by_rows_bytes(shape: tuple[int, ...], itemsize: int, rank: int, prior: bool) -> tuple[int, int]:
    """For each row's own equations: the copy, the pattern and its factors; and the least that two trees take."""
    columns = pattern_columns(rank, prior)
    held = (itemsize + 1) * math.prod(shape) + 8 * columns * (sum(shape) + 3 * max(shape)) + 64 * rank**2
    return held, 2 * 8 * tree_plan(shape, columns, None, 0).entries


def _scratch(source: Source, rank: int, threads: Threads) -> int:
    return threads.count * SCRATCHES * min(arrays.CACHE_BYTES, 8 * source.size * max(rank // SCRATCHES, 1))


def solve(source: Source, planned: DensePlan, request: Request, resources: Resources) -> Outcome:
    with resources.monitor.phase("prepare"):
        stored, products = _stored(source, resources)
    if planned.survey is None:
        source, resources = Source(stored.array()), resources.less(stored.data.nbytes)
        planned = plan(source, request, resources)
    assert planned.survey is not None
    problem = _problem(stored, planned, planned.survey, products, request)
    if not problem.norm2:
        return Outcome.zero(problem.shape, request.rank, problem.name, problem.survey)
    request, resources = settled(request, problem), resources.less(resources.room - planned.room)
    if isinstance(problem, gaps.GapsProblem):
        return filled.solve(problem, request, resources)
    if isinstance(problem, DenseProblem) and request.method is None:
        return compressed.solve(problem, request, resources)
    make, name = solving.named(request)
    return direct.solve(Search(problem, request, resources, make), name, sparse=False)


def _problem(stored: Stored, planned: DensePlan, found: Survey, products: Products, request: Request) -> Problem:
    textbook = solving.is_textbook(request)
    if found.coverage is None:
        return DenseProblem(stored, request.rank, products, planned.room, textbook, found)

    def by_rows() -> Problem:
        room = min(planned.room // 2, max(int(PATTERN_SHARE * stored.data.nbytes), PATTERN_ROOM))
        prior = policy.wants_prior(request, found.coverage)
        return gaps.masked(stored, found, request.rank, prior, products, room, textbook)

    if not planned.fills:
        return by_rows()
    return gaps.GapsProblem(
        stored, found, products.for_residuals(stored.data, request.rank), by_rows if planned.by_rows else None
    )
