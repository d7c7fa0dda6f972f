"""Multiplicative updates with momentum, for a positive loss under which a zero costs ``m``.

For the Poisson loss the plain step is expectation-maximisation, and cannot raise the objective::

    A <- (A * MTTKRP(X / M) + prior) / (the product of the other factors' column sums + prior / centre)

Each entry is then multiplied by a power of its last step's ratio. A sweep that loses is undone, and
the next is a plain one. The first mode's gather also measures the point that it starts from.
"""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors, hadamard
from ..engines.cellwise.ratios import Nonzeros, RatioEngine
from ..objectives.criterion import Criterion
from ..objectives.shrinkage import Pseudocounts
from ..objectives.zeros import expected_squares
from .driver import Solver, Step

GROWTH, CUT = 0.15, 0.8  # the momentum goes this share of the way to 1 after a gain, and keeps this after a loss


def multiplicative(criterion: Criterion, cells: Nonzeros, start: Factors, errors: bool = True) -> Solver:
    """Without ``errors``, steps leave the relative error unmeasured."""
    (prior,), free, pull = criterion.priors, criterion.free, criterion.loss.pull
    assert isinstance(prior, Pseudocounts) and pull is not None
    engine = RatioEngine(cells, pull, start)
    del start
    engine.gather(free[0])
    best, momentum, plain = math.inf, 1.0, True
    while True:
        for mode in free:
            if mode != free[0]:
                engine.gather(mode)
            engine.step(mode, _gains(engine, mode, criterion, prior), prior.strength, 0 if plain else momentum)
        value, agreement = _measured(engine, criterion, prior)
        if value <= best or (plain and math.isfinite(value)):  # a plain step loses only by rounding
            momentum += 0 if plain else GROWTH * (1 - momentum)
            best, plain = value, False
            error = _error(engine, criterion, agreement) if errors else math.inf
            yield Step(engine.factors, error, criterion.relative(value))
        elif plain:
            raise ValueError(f"the {criterion.loss.name} loss is not finite on this data: divide it by a constant")
        else:
            for mode in free:
                engine.turn(mode)
            engine.gather(free[0])
            momentum, plain = CUT * momentum, True


def _gains(engine: RatioEngine, mode: int, criterion: Criterion, prior: Pseudocounts) -> np.ndarray:
    centre = prior.centre(mode, engine.sums[mode], criterion.problem.shape[mode])
    return 1 / (hadamard(engine.sums, skip=mode) + prior.strength / centre)


def _measured(engine: RatioEngine, criterion: Criterion, prior: Pseudocounts) -> tuple[float, float]:
    """The objective, and the data's product with the expected values. The first mode's pulls are found on the way."""
    loss, shape = criterion.loss, criterion.problem.shape

    def measure(x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return np.array([loss.value(x, m).sum() - m.sum(), np.vdot(x, loss.expected(m))], np.float64)

    listed, agreement = engine.gather(criterion.free[0], measure)
    penalty = sum(prior.total(mode, engine.sums[mode], engine.logs[mode], shape[mode]) for mode in criterion.free)
    return criterion.problem.layout.agree((float(listed + hadamard(engine.sums).sum() + penalty), agreement))


def _error(engine: RatioEngine, criterion: Criterion, agreement: float) -> float:
    loss = criterion.loss
    squares = engine.squares() if loss.link == "identity" else expected_squares(loss, engine.factors, careful=False)
    return criterion.problem.layout.agree(criterion.error(criterion.census.norm2 - 2 * agreement + squares))
