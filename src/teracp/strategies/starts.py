"""Starting points."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors, column_norms, leading_vectors
from ..core.seams import Problem, own_rows
from ..machine.arrays import host
from ..machine.threads import spans
from ..objectives.objective import Objective
from ..solvers.als import als
from .request import RANDOM, SUBSPACE, Request

OVERSAMPLING, ROUNDS = 8, 4  # of the subspace iteration for the singular vectors
DRAWN_ROWS = 1 << 14  # at a time, by a process that keeps only some
COMPLETING_SWEEPS = 5  # on the modes that a given model lacks, if there are several


class Start(NamedTuple):
    """This process's rows."""

    factors: Factors
    cold: bool  #: whether some component knows nothing of the data yet, and must be given time to settle
    number: int = 0  #: among the random starts
    sized: bool = False  #: whether it is about as large as the data already


def starting_points(problem: Problem, request: Request) -> Iterator[Start]:
    """The one that ``init`` asks for comes first, and the rest are random."""
    return (starting_point(problem, request, number) for number in itertools.count())


def starting_point(problem: Problem, request: Request, number: int) -> Start:
    if number == 0 and request.given is not None:
        return Start(_given(problem, request), cold=False)
    if number == 0 and request.init == "hosvd":
        factors = hosvd_start(problem, request)
    else:
        factors = random_factors(problem, request, request.rank, RANDOM, number)
    return Start([_prepared(problem, request, mode, factor) for mode, factor in enumerate(factors)], True, number)


def _norms(problem: Problem, factor: np.ndarray) -> np.ndarray:
    return np.sqrt(problem.layout.sum(column_norms(factor) ** 2))


def unit_columns(problem: Problem, factor: np.ndarray) -> np.ndarray:
    """In place. A column of zeros stays so."""
    norms = _norms(problem, factor)
    factor /= np.where(norms > 0, norms, 1.0)
    return factor


def _prepared(problem: Problem, request: Request, mode: int, drawn: np.ndarray) -> np.ndarray:
    """A fixed mode as it was given, and any other with unit columns."""
    if request.given is not None and mode in request.objective.fixed:
        return own_rows(problem.layout, mode, request.given[mode])
    drawn = unit_columns(problem, drawn)
    return np.abs(drawn, out=drawn) if mode in request.objective.keep_sign else drawn


def _given(problem: Problem, request: Request) -> Factors:
    """A given model keeps its components' proportions. The rows that it lacks are solved for before any other moves."""
    objective, factors, lacking = request.objective, [], set()
    for mode, whole in enumerate(request.given or ()):
        if (absent := np.isnan(whole[:, 0])).any():
            lacking.add(mode)
            guess = request.rng(RANDOM, 0, mode).random(whole.shape) if absent.all() else whole[~absent].mean(axis=0)
            whole = np.where(absent[:, None], guess, whole)
        factor = own_rows(problem.layout, mode, whole)
        if mode in objective.scalable:
            factor = factor / (np.abs(whole).max() or 1.0)
            factor /= _norms(problem, factor).max() or 1.0
        factors.append(np.abs(factor) if mode in objective.keep_sign else factor)
    if not lacking or lacking == set(objective.free):
        return factors
    only_those = Objective(objective.order, fixed=frozenset(range(objective.order)) - lacking)
    *_, step = itertools.islice(als(problem, factors, only_those), COMPLETING_SWEEPS if len(lacking) > 1 else 1)
    solved = {mode: host(step.factors[mode]).astype(np.float64) for mode in lacking}
    solved |= {mode: np.abs(solved[mode]) for mode in lacking & objective.keep_sign}
    return [solved.get(mode, factor) for mode, factor in enumerate(factors)]


def random_factors(problem: Problem, request: Request, rank: int, purpose: int, number: int) -> Factors:
    """Uniform entries that depend on the seed, the start, the mode and the global row alone.

    Every other start is centred on zero: data of mixed signs is nearly orthogonal to positive ones.
    """
    owned = [problem.layout.owned(mode) for mode in range(len(problem.shape))]
    ends = np.cumsum([length if rows is None else len(rows) for length, rows in zip(problem.shape, owned)])
    factors = np.split(np.empty((ends[-1], rank)), ends[:-1])  # one large block goes back to the system when freed
    for mode, factor in enumerate(factors):
        _draw(request.rng(purpose, number, mode), problem.shape[mode], owned[mode], factor)
        if number % 2 and mode not in request.objective.keep_sign:
            factor -= 0.5
    return factors


def _draw(rng: np.random.Generator, length: int, rows: np.ndarray | None, factor: np.ndarray) -> None:
    if rows is None:
        rng.random(out=factor)
        return
    for part in spans(length, DRAWN_ROWS):
        low, high = np.searchsorted(rows, [part.start, part.stop])
        factor[low:high] = rng.random((part.stop - part.start, factor.shape[1]))[rows[low:high] - part.start]


def hosvd_start(problem: Problem, request: Request) -> Factors:
    """Each mode's leading singular vectors, and random columns where the rank exceeds its length."""
    factors, rank = [], request.rank
    for mode, length in enumerate(problem.shape):
        rng = request.rng(SUBSPACE, mode)
        vectors = leading_vectors(problem.covariance(mode), length, rank + OVERSAMPLING, rng, ROUNDS)[:, :rank]
        factors.append(np.hstack([vectors, rng.standard_normal((length, rank - vectors.shape[1]))]))
    return factors
