"""Damped steps (Levenberg-Marquardt): each minimises a local model that needs the gradient and Gram matrices alone.

So one reading of the data moves every mode, whatever the constraints.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from typing import NamedTuple, Protocol

from ..core.algebra import Factors, gram, hadamard, inner
from ..core.seams import Problem, Slope, collect
from ..objectives.objective import Objective
from .driver import Step
from .gauss_newton import NewtonModel
from .scale import balanced
from .surrogate import SurrogateModel
from .tracker import resolution

MAX_REJECTIONS = 12
LEAST_DAMPING = 1e-14  # of the mean curvature
LEAST_GAIN = 1e-13  # of the objective: less is lost in its rounding
FASTEST_EASING = 0.2  # of the damping, after a step that gained what was predicted


class LocalModel(Protocol):
    def solve(self, damping: float, thorough: bool) -> tuple[Factors, float]:
        """The new factors, and the fall in the objective that is predicted for them."""
        ...


class Pace(NamedTuple):
    damping: float = 1e-3  #: at first, relative to the mean curvature
    thorough: bool = False  #: whether a slope costs so much that each local model should be solved to the end
    #: ``(objective, predicted gain) ->`` whether to stop without trying the step.
    enough: Callable[[float, float], bool] = lambda objective, gain: False
    too_stiff: float = 1.6  #: a gain over its prediction that shows the local model to be so. At 2 the data is flat
    patience: float = math.inf  #: such steps, before giving up


class Ending(NamedTuple):
    factors: Factors
    too_stiff: bool = False  #: if not, the steps have converged


def slopes_of(problem: Problem, start: Factors) -> Callable[[Factors], Slope]:
    """The error and the gradient of complete data, from an engine's MTTKRPs."""
    engine, layout = problem.engine(start), problem.layout

    def slope(factors: Factors) -> Slope:
        for mode, factor in enumerate(factors):
            engine.factors[mode][...] = factor
            engine.changed(mode)
        grams = [layout.sum(gram(factor)) for factor in factors]
        gradients = list(factors)
        for mode in problem.order:
            gradients[mode] = factors[mode] @ hadamard(grams, skip=mode) - collect(engine, mode)
        # <A, gradient> = |M|^2 - <X, M>, whichever the mode.
        error2 = float(problem.norm2 + 2 * layout.sum(inner(factors[0], gradients[0])) - hadamard(grams).sum())
        cancels = error2 <= resolution(problem.norm2, problem.dtype)
        return Slope(problem.residual(engine.factors) if cancels else error2, gradients)

    return slope


def step_at(problem: Problem, objective: Objective, factors: Factors, slope: Slope) -> Step:
    total = slope.error2 + float(objective.penalty(problem, factors))
    return Step(factors, math.sqrt(slope.error2 / problem.norm2), total / problem.norm2)


def damped_steps(
    problem: Problem,
    slope_at: Callable[[Factors], Slope],
    factors: Factors,
    slope: Slope,
    objective: Objective,
    pace: Pace,
    on_residual: bool = False,
) -> Generator[Step, None, Ending]:
    """Yield each step that lowers the objective. ``factors`` must come from ``balanced``, and have that ``slope``.

    ``on_residual`` says that slopes are taken on the residual itself.
    """
    too_stiff = 0
    damping, here = pace.damping, step_at(problem, objective, factors, slope)
    while True:
        model: LocalModel = (
            SurrogateModel(problem, here.factors, slope.gradients, objective)
            if objective.restrictions
            else NewtonModel(problem, here.factors, slope.gradients)
        )
        value = here.objective * problem.norm2
        for rejections in range(MAX_REJECTIONS):
            trial, predicted = model.solve(damping, pace.thorough)
            if pace.enough(value, predicted) or not predicted > LEAST_GAIN * value:
                return Ending(here.factors)
            trial = balanced(trial, objective, problem.layout, problem.dtype)
            slope = slope_at(trial)
            there = step_at(problem, objective, trial, slope)
            agreement = (value - there.objective * problem.norm2) / predicted
            if agreement > 0:
                break
            damping *= 2.0 ** (rejections + 1)
        else:
            return Ending(here.factors)
        damping = max(damping * max(FASTEST_EASING, 1 - (2 * min(agreement, 1) - 1) ** 3), LEAST_DAMPING)
        here = there
        del model
        yield here._replace(measured=on_residual)
        too_stiff += agreement > pace.too_stiff
        if too_stiff >= pace.patience:
            return Ending(here.factors, too_stiff=True)
