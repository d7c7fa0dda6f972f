"""Multiplicative updates with momentum, for a positive loss under which a zero costs ``m``.

For the Poisson loss the plain step is expectation-maximisation, and cannot raise the objective::

    A <- (A * MTTKRP(X / M) + prior) / (the product of the other factors' column sums + prior / centre)

Each entry is then multiplied by a power of its last step's ratio. A sweep that loses is undone, and
the next is a plain one. The first mode's gather also measures the point that it starts from.
"""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors
from ..engines.cellwise.ratios import RatioEngine, SortedCells
from ..objectives.criterion import Criterion
from ..objectives.shrinkage import Pseudocounts
from ..objectives.zeros import expected_squares
from .driver import Solver, Step

FIRST_MOMENTUM, MOST_MOMENTUM = 0.5, 0.95
GROWTH, CUT = 0.15, 0.8  # of the way to the most after a gain; of the momentum after a loss


def multiplicative(criterion: Criterion, cells: SortedCells, start: Factors) -> Solver:
    (prior,), free, pull = criterion.priors, criterion.free, criterion.loss.pull
    assert isinstance(prior, Pseudocounts) and pull is not None
    engine = RatioEngine(cells, pull, start)
    del start
    best = _measured(engine, criterion, prior)
    momentum, plain = FIRST_MOMENTUM, True
    while True:
        for mode in free:
            if mode != free[0]:
                engine.gather(mode)
            engine.step(mode, _gains(engine, mode, criterion, prior), prior.strength, 0 if plain else momentum)
        step = _measured(engine, criterion, prior)
        if step.objective <= best.objective or (plain and math.isfinite(step.objective)):  # by rounding, if at all
            momentum += 0 if plain else GROWTH * (MOST_MOMENTUM - momentum)
            best, plain = step, False
            yield step
        elif plain:
            raise ValueError(f"the {criterion.loss.name} loss is not finite on this data: divide it by a constant")
        else:
            for mode in free:
                engine.turn(mode)
            engine.gather(free[0])
            momentum, plain = CUT * momentum, True


def _gains(engine: RatioEngine, mode: int, criterion: Criterion, prior: Pseudocounts) -> np.ndarray:
    rows, sums = criterion.problem.shape[mode], engine.sums
    others = sums[:mode].prod(axis=0) * sums[mode + 1 :].prod(axis=0)
    return 1 / (others + prior.strength / prior.centre(mode, sums[mode], rows))


def _measured(engine: RatioEngine, criterion: Criterion, prior: Pseudocounts) -> Step:
    """The engine's point. The pulls on the first free mode are found on the way."""
    loss, shape = criterion.loss, criterion.problem.shape

    def measure(x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return np.array([(loss.value(x, m) - m).sum(), np.vdot(x, loss.expected(m))], np.float64)

    listed, agreement = engine.gather(criterion.free[0], measure)
    squares, logs = engine.moments()
    if loss.link != "identity":
        squares = expected_squares(loss, engine.factors, careful=False)
    penalty = sum(prior.total(mode, engine.sums[mode], logs[mode], shape[mode]) for mode in criterion.free)
    value = listed + engine.sums.prod(axis=0).sum() + penalty
    value, squares = criterion.problem.layout.agree((float(value), criterion.census.norm2 - 2 * agreement + squares))
    return Step(
        engine.factors, criterion.error(squares), criterion.relative(value) if math.isfinite(value) else math.inf
    )
