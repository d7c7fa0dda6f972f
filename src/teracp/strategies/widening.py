"""Leaving a poor optimum of complete sparse data, by way of a model with more components.

Two components often share one cluster while another is missed. Spare ones are fitted to what the model leaves, all at
once. The wide model is then narrowed, which reads no data, and which tells whether the result is worth any sweeps.
"""

from __future__ import annotations

import numpy as np

from ..core import narrowing
from ..core.algebra import Factors, gram, hadamard
from ..core.seams import Problem
from ..engines.leftover import LeftoverProblem
from ..engines.streamed.scanning import Stopped
from ..machine.arrays import host
from ..machine.threads import spans
from ..solvers.driver import Run
from ..solvers.point import Point
from . import policy
from .redraw import redraw_weakest
from .request import REDRAW, Request
from .search import Search
from .starts import Start, random_factors, unit_columns

BLOCK_NUMBERS = 1 << 15  # of a factor, in the rows that are worked on at a time


def needed_bytes(order: int, request: Request) -> int:
    """Beside the factors, of which it holds no more than a redraw does."""
    if not policy.widens(request):
        return 0
    return 8 * narrowing.COPIES * order * (request.rank + min(request.rank, policy.SPARE)) ** 2


def rough(search: Search) -> Search:
    """Its runs end once they are near enough to their optimum to be widened."""
    return search.sparing(lambda scores: policy.is_ready_to_widen(scores, search.request.rank))


def finish(search: Search, best: Run) -> Run:
    """Widen a ``rough`` run that has ended, until some tries fail in a row. After the first, it is made to converge."""
    request = search.request
    multiplications, tries = 2 * search.problem.entries * request.rank, policy.WIDENING_TRIES
    if policy.redraws_too(request, multiplications):
        best = _converged(search, roughly(rough(search), best))
        return redraw_weakest(search, best, policy.rescue(request, None, True, multiplications))
    failures = 0
    for number in range(policy.most_widenings(request.rank, tries)):
        if failures == tries or not may_improve(search, best):
            return best
        better = widened(rough(search), best, 2 * number + failures % 2)
        failures = 0 if better else failures + 1
        best = better or (_converged(search, best) if failures == 1 else best)
    return best if failures else _converged(search, best)


def roughly(search: Search, best: Run) -> Run:
    """Widen a run that has ended, until a try fails."""
    for number in range(policy.most_widenings(search.request.rank, 1)):
        if not (better := widened(search, best, 2 * number)):
            break
        best = better
    return best


def widened(search: Search, best: Run, number: int, spare: int = policy.SPARE) -> Run | None:
    """One try: a better run that has ended, if it finds one. An odd ``number`` draws entries of both signs."""
    if not may_improve(search, best):
        return None
    goal = policy.widening_goal(best.step.objective)
    try:
        start = _promising(search, best, min(spare, search.request.rank), number, goal)
        if start is None:
            return None
        run = search.launch(start, len(best.history))
        del start
        run.advance()
    except Stopped:  # out of core, by Ctrl-C or for want of passes
        return None
    return run.succeed(best) if run.step.objective < goal else None


def may_improve(search: Search, best: Run) -> bool:
    going = best.stop_reason == "converged" and len(best.history) < search.request.max_iter
    return going and policy.redraw_may_pay(best.step.error, search.request.rank) and not search.resources.interrupted()


def _converged(search: Search, best: Run) -> Run:
    if search.request.tol is not None or not may_improve(search, best):
        return best
    try:
        return search.follow(best)
    except Stopped as stop:
        best.stop_reason = str(stop)
        return best


def _promising(search: Search, best: Run, spare: int, number: int, goal: float) -> Start | None:
    """The narrowed model, if its objective should be below the goal."""
    problem, request, layout = search.problem, search.request, search.problem.layout
    model = [host(factor) for factor in best.step.factors]
    leftover = LeftoverProblem(problem, best.step.factors, best.step.objective * problem.norm2)
    spares, error2 = _fitted(leftover, request, _drawn(problem, request, model, spare, number))
    grams = layout.sum(np.array([_joint_gram(old, new) for old, new in zip(model, spares)]))
    narrow = layout.agree(narrowing.narrowed(grams, request.rank))
    if error2 + narrow.distance2 >= goal * problem.norm2:
        return None
    factors = list(map(_mixed, model, spares, narrow.matrices))
    for mode in request.objective.keep_sign:
        factors[mode].clip(min=0, out=factors[mode])
    return Start(factors, cold=False, sized=True)


def _drawn(problem: Problem, request: Request, model: Factors, spare: int, number: int) -> Factors:
    """Random components find broad clusters. Half are aimed at single slices instead, to find narrow ones."""
    first, *_, last = problem.order
    fresh = random_factors(problem, request, spare, REDRAW, number)
    chances = _slice_residuals(problem, model, last) * np.abs(fresh[last][:, 0])
    for column in range(min(spare // 2, problem.shape[last])):
        aim = chances == problem.layout.max(float(chances.max(initial=-np.inf)))
        fresh[last][:, column], chances[aim] = aim, -np.inf
    fresh[first][:] = 0  # it is solved for first
    return [unit_columns(problem, factor) for factor in fresh]


def _slice_residuals(problem: Problem, model: Factors, mode: int) -> np.ndarray:
    """For the mode that was solved for last, the residual is about orthogonal to the model in each slice."""
    residuals, factor = problem.slice_squares(mode), model[mode]
    assert residuals is not None
    others = hadamard([problem.layout.sum(gram(each)) for other, each in enumerate(model) if other != mode])
    for rows in _blocks(factor):
        residuals[rows] -= np.einsum("ir,ir->i", factor[rows] @ others, factor[rows])
    return residuals


def _fitted(leftover: LeftoverProblem, request: Request, start: Factors) -> tuple[Factors, float]:
    """With their squared error, which need not be accurate where it is tiny."""
    point = Point(leftover, leftover.engine(start), request.objective, sized=True)
    start.clear()
    for mode in policy.SPARE_SWEEPS * point.free:
        point.solve(mode, hadamard(point.grams, skip=mode), point.rule(mode), 1.0)
    return [host(factor) for factor in point.factors], float(point.tracker.running)


def _blocks(factor: np.ndarray) -> list[slice]:
    return spans(len(factor), BLOCK_NUMBERS // factor.shape[1])


def _joint_gram(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    width = old.shape[1] + new.shape[1]
    return sum((gram(np.hstack([old[rows], new[rows]])) for rows in _blocks(old)), np.zeros((width, width)))


def _mixed(old: np.ndarray, new: np.ndarray, mixture: np.ndarray) -> np.ndarray:
    mixed = np.empty(old.shape)
    for rows in _blocks(old):
        np.matmul(np.hstack([old[rows], new[rows]]), mixture, out=mixed[rows])
    return mixed
