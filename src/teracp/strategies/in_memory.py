"""The route for a dense tensor that is in memory, or is read into it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..core.mapped import FAULT_AROUND, MAPPED_SPAN, is_mapped
from ..core.seams import Coverage, Problem, Survey
from ..core.source import SLAB_ENTRIES, Source
from ..engines.dense import compress, gaps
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
#: Temporaries of a cache's size: in each thread, more in each for gaps, and for a block of rows' own equations.
SCRATCHES, GAPS_SCRATCHES, ROWS_SCRATCHES = 2, 5, 24
SLACK = 1 << 20  # bytes of plans, histories and other small objects
RACERS = 2  # runs that hold a tree's nodes at once, in a race: the leader and its challenger
READING_COPIES = 4  # of a block of a source that is read into memory


@dataclass(frozen=True)
class DensePlan:
    text: str
    memory: int
    room: int  #: bytes for the nodes of one tree
    survey: Survey | None  #: None if the data is yet to be read into memory, and will then be planned for again
    fills: bool = False  #: whether gaps are filled for a start, or the fit is by each row's own equations throughout
    by_rows: bool = False  #: whether there is memory for those equations
    spare: int = 0  #: bytes for compressing, and for an algebraic start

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


def is_ready(source: Source, card: Card | None) -> bool:
    """Whether the data can be worked on where it lies."""
    data = source.data
    if not _is_resident(data, card) or data.dtype != source.dtype or arrays.is_masked(data):
        return False
    return bool(data.transpose(source.modes).flags.c_contiguous) and (bool(card) or bool(data.flags.aligned))


def _stored(source: Source, resources: Resources) -> tuple[Stored, Products]:
    array = arrays.as_floats(in_reach(source, resources.card, resources.threads), source.dtype)
    return Stored(array, source.dtype), Products.for_array(array, resources.threads)


def surveyed(source: Source, resources: Resources) -> Survey:
    """Of data that ``is_ready``. This takes next to no memory."""
    with resources.monitor.phase("prepare"):
        return survey(*_stored(source, resources))


def plan(source: Source, request: Request, resources: Resources) -> DensePlan:
    if isinstance(request.method, ALS | GaussNewton) and request.method.engine not in ("auto", "tree"):
        raise ValueError(f"the {request.method.engine} engine is for sparse tensors, and this one is dense")
    if not is_ready(source, resources.card):
        return _sized(source, request, resources, None, source.size * source.dtype.itemsize)
    found = surveyed(source, resources)
    if found.coverage and isinstance(request.method, GaussNewton):
        request.refuse("missing data")
    return _sized(source, request, resources, found, 0)


class _Sizes:
    """The bytes of each part of a fit. Modes are in storage order."""

    def __init__(self, source: Source, request: Request, resources: Resources, coverage: Coverage | None) -> None:
        self.shape, self.itemsize = tuple(source.shape[mode] for mode in source.modes), source.dtype.itemsize
        self.request, self.rank = footprint.with_prior_decided(request, coverage), request.rank
        self.entries, self.whole = source.size, source.size * self.itemsize
        self.threads, self.on_card = resources.threads.count, bool(resources.card)
        self.gaps, self.fills = bool(coverage), bool(coverage and policy.fills_gaps(self.request, coverage))
        self.core = compress.core_shape(self.shape, self.rank)
        self.factors = footprint.factor_bytes(self.shape, self.rank)
        self.coupling = request.objective.coupling_bytes(source.shape, self.rank, self.gaps and not self.fills)
        #: Whether the data is complete, and the route chooses its starts.
        self.searches = not self.gaps and request.method is None and not (request.has_start or request.objective.prior)

    def scratch(self) -> int:
        if self.on_card:
            return 2 * min(self.whole, arrays.CARD_BYTES)
        count = self.threads * (SCRATCHES + GAPS_SCRATCHES * self.gaps)
        return SLACK + count * min(arrays.CACHE_BYTES, 8 * self.entries)

    def rows_scratch(self) -> int:
        return ROWS_SCRATCHES * min(arrays.CACHE_BYTES, 2 * max(self.shape) * self.rank**2)

    def solving(self) -> int:
        """One run, or what comes before it if that is more."""
        request, shape, objective = self.request, self.shape, self.request.objective
        plain = not (self.gaps or objective.restrictions or objective.prior)
        pays = policy.newton_pays(len(shape), self.rank, self.entries)
        newton = isinstance(request.method, GaussNewton) or (
            request.method is None and (self.fills or (plain and pays))
        )
        run = footprint.solver_bytes(shape, request, newton) + self.coupling
        run += residual_bytes(shape, self.itemsize, self.rank, self.threads, self.fills)
        run += self.rows_scratch() if objective.prior and not self.gaps else 0
        columns = [footprint.hosvd_columns(request)] * len(shape)
        start = compress.basis_bytes(shape, self.itemsize, columns, self.threads) + 2 * self.factors
        if self.fills:
            start += self.filling() + footprint.RESTING_COPIES * self.factors
        elif self.searches:  # the bases of a compressed copy, or a leader that waits
            bases = 8 * sum(length * size for length, size in zip(shape, self.core))
            run += max(bases, footprint.RESTING_COPIES * self.factors)
        return max(run, start) + (footprint.leaders_bytes(shape, request) if self.fills or self.searches else 0)

    def by_rows(self) -> tuple[int, int]:
        """For each row's own equations: the copy, the pattern and its factors; and the least that a tree takes."""
        columns = pattern_columns(self.rank, bool(self.request.objective.prior))
        held = (self.itemsize + 1) * self.entries + self.rows_scratch() + 64 * self.rank**2
        held += 8 * columns * (RACERS * sum(self.shape) + 2 * max(self.shape))
        return held, 8 * tree_plan(self.shape, columns, None, 0).entries

    def filling(self) -> int:
        return compress.filled_bytes(self.shape, self.itemsize, self.core, self.rank, self.threads)

    def compressing(self) -> int:
        return compress.working_bytes(self.shape, self.itemsize, self.core, self.threads) if self.searches else 0


def _sized(source: Source, request: Request, resources: Resources, found: Survey | None, copy: int) -> DensePlan:
    coverage = found and found.coverage
    sizes = _Sizes(source, request, resources, coverage)
    working = max(sizes.solving(), _reading_bytes(source) if copy and not resources.card else 0)
    need = copy + sizes.scratch() + working
    if coverage:
        return _with_gaps(sizes, found, policy.gaps_may_cluster(coverage), need, resources)
    return _complete(sizes, found, need, resources)


def _reading_bytes(source: Source) -> int:
    """Beside the copy, while ``Source.whole`` makes it."""
    block = source.block(min(SLAB_ENTRIES, max(source.size // 32, 1 << 16)))
    return READING_COPIES * source.dtype.itemsize * math.prod(block) + source.mapped * (MAPPED_SPAN + 2 * FAULT_AROUND)


def _left(need: int, resources: Resources) -> int:
    """The bytes that remain beside ``need``, which must fit."""
    purpose = f"a fit in {'the GPU' if resources.card else 'memory'}"
    memory.require(resources.held + need, resources.held + resources.room, purpose)
    return (resources.room - need) // (2 if resources.card else 1)  # CuPy copies a product to transpose it


def _with_gaps(sizes: _Sizes, found: Survey | None, clustered: bool, need: int, resources: Resources) -> DensePlan:
    (held, least), trees = sizes.by_rows(), 2 * RACERS  # each run has one for the values and one for the pattern
    text = gaps.GapsProblem.name if sizes.fills else "dense trees for the values and the gaps"
    counted = sizes.filling()  # which covers a start on the filled copy
    must = sizes.request.objective.prior or not sizes.fills
    if not must and not (clustered and need + held + trees * least <= resources.room):
        return DensePlan(text, need, 0, found, fills=True, spare=counted + _left(need, resources))
    room = least + _left(need + held + trees * least, resources) // trees
    room = min(room, max(int(PATTERN_SHARE * sizes.whole), PATTERN_ROOM, least))
    need += held + trees * room
    return DensePlan(text, need, room, found, sizes.fills, by_rows=True, spare=counted + _left(need, resources))


def _complete(sizes: _Sizes, found: Survey | None, need: int, resources: Resources) -> DensePlan:
    """The solver's share is idle while the data is compressed. The core then stays beside it."""
    least = sizes.itemsize * tree_plan(sizes.shape, sizes.rank, None, 0).entries
    left = _left(need + RACERS * least if sizes.searches else need + least, resources)
    core, compressing = 8 * math.prod(sizes.core), sizes.compressing()
    idle = sizes.solving() if core <= left else 0
    spare = left + idle
    on_core = sizes.searches and compressing <= spare and policy.compresses(sizes.entries, math.prod(sizes.core))
    kept = core if on_core else 0
    trees = RACERS if sizes.searches and (sizes.request.objective.shaped or not on_core) else 1
    room = min(least + (left - kept) // trees, max(sizes.whole, AMPLE_ROOM))
    tree = tree_plan(sizes.shape, sizes.rank, None, room // sizes.itemsize)
    most = max(kept + trees * tree.entries * sizes.itemsize, min(compressing, spare) - idle, RACERS * least)
    return DensePlan(str(tree), min(need + most, resources.room), room, found, spare=spare)


def solve(source: Source, planned: DensePlan, request: Request, resources: Resources) -> Outcome:
    with resources.monitor.phase("prepare"):
        stored, products = _stored(source, resources)
    if planned.survey is None:
        source, resources = Source(stored.array()), resources.less(stored.data.nbytes)
        planned = plan(source, request, resources)
    assert planned.survey is not None
    if (coverage := planned.survey.coverage) and not resources.card and policy.lists_known(request, coverage):
        from . import thin

        if outcome := thin.solve(stored.array(), coverage, request, resources):
            return outcome
    problem = _problem(stored, planned, planned.survey, products, request)
    if not problem.norm2:
        return Outcome.zero(problem.shape, request.rank, problem.name, problem.survey)
    request, resources = settled(request, problem), resources.less(resources.room - planned.spare)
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
        prior = policy.wants_prior(request, found.coverage)
        return gaps.masked(stored, found, request.rank, prior, products, planned.room, textbook)

    if not planned.fills:
        return by_rows()
    return gaps.GapsProblem(
        stored, found, products.for_residuals(stored.data, request.rank), by_rows if planned.by_rows else None
    )
