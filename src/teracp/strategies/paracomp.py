"""The Trillion-Tensor algorithm (Zhang, Liu and Zhou): fit many small random compressions, and merge them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ..core.algebra import Factors, column_norms, gram, hadamard
from ..core.seams import Survey
from ..core.source import Box, Source
from ..engines.dense.compress import core_problem
from ..engines.dense.engine import Stored
from ..engines.resources import Resources
from ..engines.streamed.passes import Glance, Passes
from ..engines.streamed.plan import StreamPlan
from ..engines.streamed.scan import Scanner, Stopped, Term
from ..machine import memory
from ..machine.arrays import inverse
from ..machine.threads import Threads, spans
from ..solvers.damped import balanced
from ..solvers.driver import Record
from . import footprint
from .compressed import solve_core
from .methods import Paracomp
from .outcome import Outcome
from .request import DEFAULT_MAX_ITER, REPLICAS, Request
from .streamed import checkpoint_of

ANCHORS = 2
USUAL_ERROR = 3  # times the median, beyond which a replica's fit has gone astray
SPARE_REPLICAS = 10
BLOCK = 500
CARD_LANES = 3  # the arithmetic dwarfs the copies
STACK_ROWS = 400  # of the stacked matrices that go through one matrix product
MERGE_ROWS, PANEL_ROWS = 1024, 512  # of those matrices and of their normal equations, in one product of the merge
REPLICA_COPIES = 8  # that the fit of one takes


class ParacompPlan(NamedTuple):
    blocks: StreamPlan  #: its ``core`` is the replicas' shape
    replicas: int
    least: int  #: replicas that determine the factors
    anchors: int

    @property
    def memory(self) -> int:
        return self.blocks.memory

    def __str__(self) -> str:
        return f"{self.replicas} replicas, from {self.blocks}"


def _per_mode(value: Any, shape: Sequence[int], name: str) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * len(shape)
    if len(values) != len(shape):
        raise ValueError(f"{name} must be one length, or one for each of the {len(shape)} modes")
    return tuple(min(int(wanted), length) for wanted, length in zip(values, shape))


def replicas_needed(shape: Sequence[int], replica: Sequence[int], anchors: int) -> int:
    """The stacked matrices of a mode have rank S + P (L - S), which must reach its length."""
    if any(size <= anchors and size < length for size, length in zip(replica, shape)):
        raise ValueError(f"a replica's modes must be longer than the {anchors} anchors")
    return max(
        1 if size == length else -(-(length - anchors) // (size - anchors)) for size, length in zip(replica, shape)
    )


def _plan_blocks(
    source: Source, method: Paracomp, replica: tuple[int, ...], count: int, request: Request, resources: Resources
) -> StreamPlan:
    size, shape, budget = source.dtype.itemsize, source.shape, min(resources.memory, resources.room)
    readers = min(resources.threads.count, CARD_LANES) if resources.card else resources.threads.count
    matrices = count * sum(n * length for n, length in zip(replica, shape)) * size
    replicas = 8 * count * math.prod(replica)
    solving_bytes = footprint.solver_bytes(shape, request, newton=True) + 8 * count * request.rank * sum(replica)
    stacked = 2 * min(max(MERGE_ROWS, *replica), count * max(replica))
    merging = 8 * max(shape) * (max(shape) + stacked + min(resources.threads.count * PANEL_ROWS, max(shape)))
    on_replica = REPLICA_COPIES * 8 * math.prod(replica)
    fixed = matrices + max((2 + 2 * readers) * replicas, replicas + solving_bytes + max(merging, on_replica))

    def needed(block: Sequence[int]) -> int:
        return fixed + readers * size * math.prod(block) * (3 + 2 * -(-STACK_ROWS // max(block)))

    block = list(_per_mode(method.block or BLOCK, shape, "block"))
    # By default, halve the blocks until they fit and every thread has a few.
    while method.block is None and max(block) > 2 * max(replica):
        if needed(block) <= budget and source.size >= 4 * readers * resources.layout.size * math.prod(block):
            break
        block[np.argmax(block)] = -(-max(block) // 2)
    memory.require(needed(block), budget, f"Paracomp with {count} replicas")
    return StreamPlan(tuple(block), readers, False, tuple(replica), needed(block))


def plan(source: Source, request: Request, resources: Resources) -> ParacompPlan:
    method = cast(Paracomp, request.method)
    ignored = {"init": request.has_start, "starts": request.starts is not None, "tol": request.tol is not None}
    ignored["max_iter"] = request.max_iter != DEFAULT_MAX_ITER
    request.refuse(*(name for name, given in ignored.items() if given))
    if len(source.shape) < 3:
        raise ValueError("Paracomp needs at least 3 modes: the CP model of a matrix is not unique")
    replica, anchors = _per_mode(method.replica, source.shape, "replica"), method.anchors or ANCHORS
    least = replicas_needed(source.shape, replica, anchors)
    count = method.replicas or least + SPARE_REPLICAS
    if count < least:
        raise ValueError(f"{count} replicas cannot determine the factors: with {anchors} anchors it takes {least}")
    blocks = _plan_blocks(source, method, replica, count, request, resources)
    return ParacompPlan(resources.layout.agree(blocks), count, least, anchors)


def solve(source: Source, planned: ParacompPlan, request: Request, resources: Resources) -> Outcome:
    scanner = Scanner(source, planned.blocks, resources, checkpoint_of(request, cast(Paracomp, request.method)))
    try:
        return scanner.confirmed(functools.partial(_solve, scanner, planned, request))
    except Stopped:
        raise KeyboardInterrupt from None


def _matrices(source: Source, planned: ParacompPlan, request: Request) -> list[np.ndarray]:
    """Per mode: (replicas, a replica's length, the tensor's length)."""
    matrices = []
    for mode, (size, length) in enumerate(zip(planned.blocks.core, source.shape)):
        stack = request.rng(REPLICAS, mode).standard_normal((planned.replicas, size, length), source.dtype)
        stack /= math.sqrt(length)
        stack[:, : planned.anchors] = stack[0, : planned.anchors]
        matrices.append(stack)
    return matrices


def _solve(scanner: Scanner, planned: ParacompPlan, request: Request) -> Outcome:
    resources, name = scanner.resources, str(scanner.plan)
    phase, matrices = resources.monitor.phase, _matrices(scanner.source, planned, request)
    with phase("compress"):
        replicas, glance = compress(Passes(scanner), matrices)
    if glance.gaps:
        request.refuse("missing data")
    survey, passes = Survey(glance.norm2, glance.scale), Passes(scanner, glance.scale)
    if not survey.norm2:
        return Outcome.zero(passes.shape, request.rank, name, survey)
    with phase("replicas"):
        models = _fit_replicas(replicas, request, resources)
    if len(models) < planned.least:
        raise ValueError(
            f"only {len(models)} of {planned.replicas} replicas converged, and it takes {planned.least}: the data "
            f"may not be of rank {request.rank}. Give more replicas, or use Streamed"
        )
    with phase("merge"):
        _align(list(models.values()), planned.anchors)
        factors = [
            _unstack(stack, {p: model[mode] for p, model in models.items()}, resources.threads)
            for mode, stack in enumerate(matrices)
        ]
        factors[0] *= _weights(factors, matrices, {p: replicas[p] for p in models}, resources.threads)
        factors = balanced(factors, request.objective, passes.layout, passes.dtype)
    with phase("error"):
        error = math.sqrt(passes.error2(factors) / survey.norm2)
    details = {"passes": scanner.passes, "replicas": planned.replicas, "replicas_kept": len(models)}
    history = [Record(error, error**2, resources.monitor.elapsed())]
    return Outcome(factors, error, error**2, "complete", "Paracomp", name, survey, history, details=details)


def compress(passes: Passes, matrices: Sequence[np.ndarray]) -> tuple[np.ndarray, Glance]:
    """All the replicas, in one pass."""
    count, shape = len(matrices[0]), tuple(matrix.shape[1] for matrix in matrices)
    placed = passes.scanner.place(matrices)

    def work(stored: Stored, box: Box) -> Iterator[Term]:
        pieces = [placed[mode][:, :, box[mode]] for mode in stored.modes]
        for some in spans(count, STACK_ROWS // pieces[0].shape[1]):
            # The first product takes several replicas' matrices stacked. The rest go replica by replica.
            first = pieces[0][some]
            value = first.reshape(-1, first.shape[2]) @ stored.data.reshape(first.shape[2], -1)
            done = first.shape[1]
            for piece in pieces[1:-1]:
                value = piece[some, None] @ value.reshape(len(first), done, piece.shape[2], -1)
                done *= piece.shape[1]
            value = value.reshape(len(first), done, -1) @ pieces[-1][some].mT
            value = value.reshape(len(first), *(shape[mode] for mode in stored.modes))
            yield "replicas", some, value.transpose(0, *(axis + 1 for axis in inverse(stored.modes)))

    sums, glance = passes.first("compress", work, {"replicas": (count, *shape)}, [stack[0] for stack in matrices])
    return sums["replicas"], glance


def _fit_replicas(replicas: np.ndarray, request: Request, resources: Resources) -> dict[int, Factors]:
    """The models that converged, and to an error like the others', by replica."""
    runs = []
    for replica in replicas:
        runs.append(solve_core(replica, request, resources))
        if resources.interrupted():
            raise Stopped("interrupted")
    usual = USUAL_ERROR * np.median([run.score for run in runs])
    good = (run.stop_reason == "exact" or (run.stop_reason == "converged" and run.score <= usual) for run in runs)
    return resources.layout.agree({p: runs[p].step.factors for p, keep in enumerate(good) if keep})


def _align(models: list[Factors], anchors: int) -> None:
    """Give every model the first one's order and scale, by the anchor rows that they have in common."""
    from scipy.optimize import linear_sum_assignment

    def directions(model: Factors) -> Factors:
        return [factor[:anchors] / column_norms(factor[:anchors]).clip(min=1e-300) for factor in model]

    reference = directions(models[0])
    columns = np.arange(reference[0].shape[1])
    for model in models:
        # One permutation for all modes, blind to sign.
        cost = sum(1 - np.abs(first.T @ own) for first, own in zip(reference, directions(model)))
        order = linear_sum_assignment(cost)[1]
        for mode, first in enumerate(reference):
            largest = model[mode][np.abs(first).argmax(axis=0), order]
            model[mode] = model[mode][:, order] / np.where(largest, largest, np.ones(len(columns)))


def _unstack(matrices: np.ndarray, factors: dict[int, np.ndarray], threads: Threads) -> np.ndarray:
    """Least squares for A in ``[A_1; ...; A_P] = [U_1; ...; U_P] A``, by the normal equations."""
    from scipy.linalg import cho_factor, cho_solve

    kept, (_, size, length) = list(factors), matrices.shape
    normal = np.zeros((length, length))
    for some in spans(len(kept), MERGE_ROWS // size):
        rows = matrices[kept[some]].reshape(-1, length).astype(np.float64, copy=False)

        def add(panel: slice, rows: np.ndarray = rows) -> None:
            normal[panel, panel.start :] += rows[:, panel].T @ rows[:, panel.start :]

        threads.map(add, spans(length, PANEL_ROWS))
    rhs = sum(matrices[p].T @ factor for p, factor in factors.items())
    return cho_solve(cho_factor(normal.T, lower=True, overwrite_a=True, check_finite=False), rhs, check_finite=False)


def _weights(
    factors: Factors, matrices: Sequence[np.ndarray], replicas: dict[int, np.ndarray], threads: Threads
) -> np.ndarray:
    """The scale that is left, fitted on the replicas: unlike a corner of the tensor, they hold every component."""
    rank = factors[0].shape[1]
    normal, rhs = np.zeros((rank, rank)), np.zeros(rank)
    for p, replica in replicas.items():
        small = [matrix[p] @ factor for matrix, factor in zip(matrices, factors)]
        normal += hadamard([gram(factor) for factor in small])
        rhs += (core_problem(replica, rank, threads).engine(small).mttkrp(0) * small[0]).sum(axis=0)
    lengths = np.sqrt(normal.diagonal()).clip(min=1e-150)
    return np.linalg.lstsq(normal / np.outer(lengths, lengths), rhs / lengths)[0] / lengths
