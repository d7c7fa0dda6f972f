"""The Trillion-Tensor algorithm (Zhang, Liu and Zhou): fit many small random compressions, and merge them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.algebra import Factors, column_norms, gram, hadamard
from ..core.source import Box, Source
from ..engines.dense.compress import core_problem
from ..engines.dense.engine import Stored
from ..engines.streamed.passes import StreamedProblem
from ..engines.streamed.plan import StreamPlan
from ..engines.streamed.scan import Scanner, Stopped, Term
from ..machine import memory
from ..machine.arrays import inverse
from ..machine.threads import Threads, spans
from ..solvers.driver import Job, Outcome
from ..solvers.gauss_newton import balanced
from .compressed import solve_core
from .methods import Paracomp
from .starts import REPLICAS
from .streamed import checkpoint_of

SPARE_REPLICAS = 10
BLOCK = 500
CARD_LANES = 3  # the arithmetic dwarfs the copies
STACK_ROWS = 400  # of the stacked matrices that go through one matrix product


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


def _plan(source: Source, method: Paracomp, replica: Sequence[int], count: int, job: Job) -> StreamPlan:
    size, shape, budget = source.dtype.itemsize, source.shape, min(job.memory, job.room)
    readers = min(job.threads.count, CARD_LANES) if job.card else job.threads.count
    matrices = count * sum(n * length for n, length in zip(replica, shape)) * size
    fixed = matrices + max(
        (2 + 2 * readers) * 8 * count * math.prod(replica), 8 * max(shape) ** 2 + 8 * count * math.prod(replica)
    )

    def needed(block: Sequence[int]) -> int:
        return fixed + readers * size * math.prod(block) * (3 + 2 * -(-STACK_ROWS // max(block)))

    block = list(_per_mode(method.block or BLOCK, shape, "block"))
    # By default, halve the blocks until they fit and every thread has a few.
    while method.block is None and max(block) > 2 * max(replica):
        if needed(block) <= budget and source.size >= 4 * readers * job.layout.size * math.prod(block):
            break
        block[np.argmax(block)] = -(-max(block) // 2)
    memory.require(needed(block), budget, f"Paracomp with {count} replicas")
    return StreamPlan(tuple(block), readers, False, tuple(replica), needed(block))


def solve(source: Source, method: Paracomp, job: Job) -> Outcome:
    if len(source.shape) < 3:
        raise ValueError("Paracomp needs at least 3 modes: the CP model of a matrix is not unique")
    replica, anchors = _per_mode(method.replica, source.shape, "replica"), method.anchors or 2
    least = replicas_needed(source.shape, replica, anchors)
    count = method.replicas or least + SPARE_REPLICAS
    if count < least:
        raise ValueError(f"{count} replicas cannot determine the factors: with {anchors} anchors it takes {least}")
    problem = StreamedProblem(
        Scanner(
            source,
            job.layout.agree(_plan(source, method, replica, count, job)),
            job.resources,
            checkpoint_of(job, method),
        )
    )
    matrices = []  # per mode: (replicas, replica's length, tensor's length)
    for mode, (size, length) in enumerate(zip(replica, source.shape)):
        matrices.append(
            job.rng(REPLICAS, mode).standard_normal((count, size, length), source.dtype) / math.sqrt(length)
        )
        matrices[-1][:, :anchors] = matrices[-1][0, :anchors]
    try:
        with job.monitor.phase("compress"):
            replicas = compress(problem, matrices)
        if problem.known is not None:
            raise ValueError("Paracomp cannot honour missing data: leave `method` unset")
        if not problem.norm2:
            return Outcome.zero(problem.shape, job.rank, problem.name)
        with job.monitor.phase("replicas"):
            models = _fit_replicas(replicas, job)
        if len(models) < least:
            raise ValueError(
                f"only {len(models)} of {count} replicas converged, and it takes {least}: the data may not be "
                f"of rank {job.rank}. Give more replicas, or use Streamed"
            )
        with job.monitor.phase("merge"):
            _align(list(models.values()), anchors)
            factors = [
                _unstack(m, {p: model[mode] for p, model in models.items()}, job.threads)
                for mode, m in enumerate(matrices)
            ]
            factors[0] *= _weights(factors, matrices, {p: replicas[p] for p in models}, job)
            factors = balanced(factors, problem.layout, problem.dtype)
        with job.monitor.phase("error"):
            error = math.sqrt(problem.residual(factors) / problem.norm2)
    except Stopped:
        raise KeyboardInterrupt from None
    details = {"passes": problem.scanner.passes, "replicas": count, "replicas_kept": len(models)}
    norm, times = math.sqrt(problem.norm2), [job.monitor.elapsed()]
    return Outcome(factors, error, "complete", "Paracomp", problem.name, norm, problem.scale, [error], times, details)


def compress(problem: StreamedProblem, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """All the replicas, in one pass."""
    count, shape = len(matrices[0]), tuple(matrix.shape[1] for matrix in matrices)
    placed = problem.scanner.place(matrices)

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

    return problem.survey("compress", work, {"replicas": (count, *shape)}, [m[0] for m in matrices])["replicas"]


def _fit_replicas(replicas: np.ndarray, job: Job) -> dict[int, Factors]:
    """The models that converged, and to an error like the others', by replica."""
    runs = []
    for replica in replicas:
        runs.append(solve_core(replica, job)[0])
        if job.interrupted():
            raise Stopped("interrupted")
    usual = np.median([run.error for run in runs])
    good = (run.stop_reason in ("converged", "exact") and run.error <= 3 * usual + 1e-12 for run in runs)
    return job.layout.agree({p: runs[p].factors for p, keep in enumerate(good) if keep})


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
    for some in spans(len(kept), 1024 // size):
        rows = matrices[kept[some]].reshape(-1, length).astype(np.float64)

        def add(panel: slice, rows: np.ndarray = rows) -> None:
            normal[panel, panel.start :] += rows[:, panel].T @ rows[:, panel.start :]

        threads.map(add, spans(length, 512))
    rhs = sum(matrices[p].T @ factor for p, factor in factors.items())
    return cho_solve(cho_factor(normal.T, lower=True, overwrite_a=True, check_finite=False), rhs, check_finite=False)


def _weights(factors: Factors, matrices: Sequence[np.ndarray], replicas: dict[int, np.ndarray], job: Job) -> np.ndarray:
    """The scale that is left, fitted on the replicas: unlike a corner of the tensor, they hold every component."""
    normal, rhs = np.zeros((job.rank, job.rank)), np.zeros(job.rank)
    for p, replica in replicas.items():
        small = [matrix[p] @ factor for matrix, factor in zip(matrices, factors)]
        normal += hadamard([gram(factor) for factor in small])
        rhs += (core_problem(replica, job.rank, job).engine(small).mttkrp(0) * small[0]).sum(axis=0)
    lengths = np.sqrt(normal.diagonal()).clip(min=1e-150)
    return np.linalg.lstsq(normal / np.outer(lengths, lengths), rhs / lengths)[0] / lengths
