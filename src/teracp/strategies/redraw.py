"""Leaving a poor optimum, by short tries from starts that the best model so far suggests.

In sparse or incomplete data two components often share one cluster, or one settles on a handful of cells,
while a real component is missed. One that is drawn afresh is fitted to what the others leave, and so finds it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.algebra import Factors, gram, hadamard
from ..core.seams import Problem, Rows
from ..machine.arrays import host
from ..solvers.driver import Job, Run
from .starts import starting_point

GAIN = 1e-3  # of the error, for a try to count
#: Failed tries in a row that end the search, and the sweeps that each is given.
USUAL, WITH_FEW_CELLS = (3, 4), (8, 25)

#: ``(the best run, the try's number, failures in a row) -> a start``, or None if there is nothing to try.
Proposal = Callable[[Run, int, int], Factors | None]


def few_cells_known(problem: Problem) -> bool:
    return problem.known is not None and 5 * problem.known < math.prod(problem.shape)


def improve(best: Run, launch: Callable[[Factors], Run], propose: Proposal, tries: int, sweeps: int, most: int) -> Run:
    """Give each proposal some sweeps to beat the best run, until ``tries`` in a row fail, or ``most`` are made."""
    failures = 0
    for number in range(most):
        if failures == tries or best.stop_reason != "converged" or not (start := propose(best, number, failures)):
            break
        run = launch(start)
        del start
        better = run.advance(sweeps).error < (1 - GAIN) * best.error
        best, failures = (run.succeed(best).advance(), 0) if better else (best, failures + 1)
        if run.stop_reason == "interrupted":
            best.stop_reason = run.stop_reason
        del run  # frees its engine before the next is made
    return best


def redraw_weakest(problem: Problem, best: Run, launch: Callable[[Factors], Run], job: Job) -> Run:
    """Replace the component that explains least, for as long as that pays."""

    def propose(best: Run, number: int, failures: int) -> Factors | None:
        if problem.known is None and 1 - best.error**2 < GAIN * job.rank * best.error**2:
            return None  # a component would have to explain twice what the others do
        weakest = int(np.argsort(_worth(problem, best.factors))[failures // 4 % job.rank])
        return _redrawn(problem, best.factors, weakest, job, (job.starts or 3) + number)

    tries, sweeps = WITH_FEW_CELLS if few_cells_known(problem) else USUAL
    return improve(best, launch, propose, tries, sweeps, 2 * job.rank + tries)


def _redrawn(problem: Problem, factors: Factors, component: int, job: Job, number: int) -> Factors:
    start = [host(factor).copy() for factor in factors]
    for factor, fresh in zip(start, starting_point(problem, dataclasses.replace(job, rank=1), number)):
        factor[:, component] = fresh[:, 0]
    start[problem.order[0]][:, component] = 0  # so the others are undisturbed until it is solved for
    return start


def _worth(problem: Problem, factors: Factors) -> np.ndarray:
    """What the squared error would gain without each component.

    For complete data, one mode's other columns may make up for it. With gaps, it is its own squared norm.
    """
    if problem.known is None:
        grams = [problem.layout.sum(host(gram(factor))) for factor in factors]
        others = (hadamard(grams, skip=mode) for mode in range(len(grams)))
        inverses = (np.linalg.inv(h + np.diag(1e-10 * h.diagonal() + 1e-300)) for h in others)
        return np.min([own.diagonal() / inverse.diagonal() for own, inverse in zip(grams, inverses)], axis=0)
    mode = problem.order[0]

    def energies(rows: Rows, _: np.ndarray, grams: Any) -> np.ndarray:
        return host(np.einsum("ir,irr->r", np.square(factors[mode][rows], dtype=float), grams))

    sums = problem.engine(factors).equations(mode, energies)
    return problem.layout.sum(sum(sums, np.zeros(factors[mode].shape[1])))
