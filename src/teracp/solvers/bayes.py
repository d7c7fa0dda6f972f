"""Variational Bayes, for data so thin that least squares would fit its noise.

Each factor entry is an independent Gaussian, of which the factors are the means. Each mode's rows have a Gaussian
prior, and the cells have Gaussian noise. With n known cells, every step lowers

    E|X - M|^2 * exp(2 KL / n),

where KL is the entries' divergence from their priors. That is the negative evidence bound at its best noise, turned
into a squared error. A sweep is that of ALS, with the prior and the other modes' variances added to the equations.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors, gram, inner, times
from ..core.prior import Prior
from ..core.seams import Problem, Rows, UncertainEngine, own_rows
from ..engines.complete import CompleteEngine
from ..machine.arrays import beside, host, namespace
from ..objectives.objective import Objective
from ..objectives.prior import Gaussian, RowSums
from .driver import Solver, Step
from .relaxation import Relaxation
from .tracker import resolution

VANISHED = 1e-12  # of its deviation: a mean below this is set to zero, before it turns subnormal and slows every sum


class Beliefs(NamedTuple):
    """Where a fit under a prior starts."""

    factors: Factors
    priors: dict[int, Gaussian]  #: by free mode
    noise2: float
    hold: float  #: sweeps before the priors and the noise are learned
    variances: Factors | None = None


def variational_bayes(problem: Problem, beliefs: Beliefs, objective: Objective, accelerate: bool = True) -> Solver:
    posterior = _Posterior(problem, beliefs, objective)
    priors, noise2, hold = dict(beliefs.priors), beliefs.noise2, beliefs.hold
    del beliefs
    known = problem.coverage.known if problem.coverage else math.prod(problem.shape)
    least_noise2 = float(np.finfo(posterior.dtype).eps) ** 2 * problem.norm2 / known / 100
    relaxation = Relaxation()
    for sweep in itertools.count():
        learning, divergence = sweep >= hold, 0.0
        for mode in posterior.free:
            sums = posterior.update(mode, priors[mode], max(noise2, least_noise2), relaxation.factor)
            priors[mode] = Gaussian.learned(sums) if learning else priors[mode]
            divergence += priors[mode].divergence(sums)
        error2, expected2 = posterior.errors()
        noise2 = expected2 / known if learning else noise2
        bound = expected2 * math.exp(min(2 * divergence / known, 700)) / problem.norm2
        if accelerate and learning:
            relaxation.observe(bound)
        error, settling = math.sqrt(error2 / problem.norm2), not learning and hold < math.inf
        yield Step(posterior.factors, error, bound, settling=settling, prior=posterior.as_prior(priors, noise2))
    raise AssertionError("the sweeps have no end")


class _Posterior:
    """The entries' means and variances, where the data is."""

    def __init__(self, problem: Problem, beliefs: Beliefs, objective: Objective) -> None:
        self._problem, coverage = problem, problem.coverage
        self._engine: UncertainEngine = (
            problem.uncertain_engine(beliefs.factors) if coverage else CompleteEngine(problem, beliefs.factors)
        )
        self.factors = self._engine.factors
        self.dtype, self._xp = self.factors[0].dtype, namespace(self.factors[0])
        self.free = [mode for mode in problem.order if mode in objective.free]
        self._rules = {mode: objective.rule(mode, self.dtype) for mode in self.free}
        self._variances = [self._xp.zeros(factor.shape) for factor in self.factors]
        for mode, given in enumerate(beliefs.variances or ()):
            self._variances[mode][...] = beside(given, self.factors[0])
            self._engine.changed(mode, self._variances[mode])
        counts = coverage.counts if coverage else [np.ones(length) for length in problem.shape]
        self._seen = [
            beside(own_rows(problem.layout, mode, np.sign(counts[mode]).astype(np.float64))[:, None], factor)
            for mode, factor in enumerate(self.factors)
        ]
        self._fitted = self._uncertainty = 0.0

    def update(self, mode: int, prior: Gaussian, noise2: float, relax: float) -> RowSums:
        factor, variances, rank = self.factors[mode], self._variances[mode], len(prior.mean)
        stiffness = noise2 * prior.precision
        stiffness, pull, centre = (beside(small, factor) for small in (stiffness, stiffness @ prior.mean, prior.mean))
        last = mode == self.free[-1]

        def consume(rows: Rows, rhs: np.ndarray, grams: np.ndarray, spread: np.ndarray) -> np.ndarray:
            """Four numbers, then the offsets and the variances, then the scatter."""
            spread, seen = np.maximum(spread, 0), self._seen[mode][rows]
            expected = grams.diagonal(axis1=1, axis2=2) + spread
            system = grams + stiffness
            system.reshape(len(rhs), -1)[:, :: rank + 1] += spread
            new = self._rules[mode].solver(system, relax)(rhs + pull, factor[rows])
            variance = noise2 / (expected + stiffness.diagonal())
            squares = np.square(new)
            new = new * (squares > VANISHED**2 * variance)
            factor[rows], variances[rows] = new, variance
            offsets, sums = (new - centre) * seen, self._xp.zeros(4 + 2 * rank + rank * rank)
            sums[0], sums[1] = seen.sum(), (np.log(variance) * seen).sum()
            if last:
                sums[2] = inner(new, times(new, grams) - 2 * rhs)
                sums[3] = inner(squares, spread) + inner(variance, expected)
            sums[4 : 4 + rank], sums[4 + rank : 4 + 2 * rank] = offsets.sum(axis=0), (variance * seen).sum(axis=0)
            sums[4 + 2 * rank :] = gram(offsets).ravel()
            return host(sums)

        blocks = self._engine.moments(mode, consume)
        sums = self._problem.layout.sum(sum(blocks, np.zeros(4 + 2 * rank + rank * rank)))
        self._engine.changed(mode, variances)
        (count, logs, self._fitted, self._uncertainty), offsets, total, scatter = np.split(
            sums, [4, 4 + rank, 4 + 2 * rank]
        )
        return RowSums(count, offsets, scatter.reshape(rank, rank) + np.diag(total), logs, prior.mean)

    def errors(self) -> tuple[float, float]:
        """After a sweep: the squared error of the means, and the expected squared error."""
        error2 = self._problem.norm2 + self._fitted
        if error2 < resolution(self._problem.norm2, self.dtype):
            error2 = self._problem.residual(self.factors)
        return float(error2), float(error2 + self._uncertainty)

    def as_prior(self, priors: dict[int, Gaussian], noise2: float) -> Prior:
        order, rank = len(self.factors), self.factors[0].shape[1]
        means, covariances = np.zeros((order, rank)), np.zeros((order, rank, rank))
        for mode, prior in priors.items():
            means[mode], covariances[mode] = prior.mean, prior.covariance
        return Prior(math.sqrt(noise2), means, covariances, self._variances)
