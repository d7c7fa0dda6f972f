"""Variational Bayes, for data so thin that least squares would fit its noise.

Each factor entry is an independent Gaussian, of which the factors are the means. Each mode's rows have a Gaussian
prior, and the cells have Gaussian noise. With n known cells, every step lowers

    E|X - M|^2 * exp(2 KL / n),

where KL is the entries' divergence from their priors. That is the negative evidence bound at its best noise, turned
into a squared error. A sweep is that of ALS, with the prior and the other modes' variances added to the equations.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors, gram, hadamard, inner, times
from ..core.prior import Prior
from ..core.seams import Problem, Rows, UncertainEngine
from ..engines.complete import CompleteEngine
from ..machine.arrays import beside, host, namespace
from ..objectives.marginals import inverse_diagonals
from ..objectives.objective import Objective
from ..objectives.prior import Gaussian, RowSums
from .driver import Solver, Step
from .relaxation import Relaxation
from .tracker import resolution

#: Times the known cells' mean square that the prior may expect of one component. Without a bound, a few rows
#: can fit single cells, widen the prior to suit themselves, and predict thousands of times too much elsewhere.
MOST_ENERGY = 2.0
TINY = 1e-150
BELOW_ROUNDING = 10  # times less than it that the noise is still taken to be, in an exact fit
LARGEST_EXPONENT = 200  # of e, so that a hopeless start has a bound that is merely huge
VANISHED = 1e-12  # of its deviation: a mean below this is set to zero, before it turns subnormal and slows every sum


class Sweep(NamedTuple):
    """How one sweep is taken. While a start settles, they are gentler than the bound, which prunes too early."""

    learning: bool = True  #: whether the priors and the noise are learned
    noise_share: float = 1.0  #: that the rows reckon with
    resting: Collection[int] = ()  #: free modes that are left as they are
    #: Whether an entry's variance allows for the rest of its row. That leaves components free to turn.
    marginal: bool = False


class Beliefs(NamedTuple):
    """Where a fit under a prior starts."""

    factors: Factors
    priors: dict[int, Gaussian]  #: by free mode
    noise2: float
    settling: Sequence[Sweep] = ()  #: the first sweeps
    usual: Sweep = Sweep()  #: and the rest
    variances: Factors | None = None


def variational_bayes(problem: Problem, beliefs: Beliefs, objective: Objective, accelerate: bool = True) -> Solver:
    posterior = _Posterior(problem, beliefs, objective)
    priors, noise2, usual = dict(beliefs.priors), beliefs.noise2, beliefs.usual
    settling = list(beliefs.settling)
    del beliefs
    known = problem.coverage.known if problem.coverage else math.prod(problem.shape)
    least_noise2 = (float(np.finfo(posterior.dtype).eps) / BELOW_ROUNDING) ** 2 * problem.norm2 / known
    most_energy = MOST_ENERGY * problem.norm2 / known
    squares = [problem.layout.sum(host(gram(f)).diagonal()) / n for f, n in zip(posterior.factors, problem.shape)]
    relaxation = Relaxation()
    while True:
        sweep, divergence = settling.pop(0) if settling else usual, 0.0
        modes = [mode for mode in posterior.free if mode not in sweep.resting]
        reckoned2 = max(sweep.noise_share * noise2, least_noise2)
        for mode in modes:
            sums = posterior.update(mode, priors[mode], reckoned2, relaxation.factor, sweep.marginal, mode == modes[-1])
            squares[mode] = sums.mean_squares
            if sweep.learning:
                priors[mode] = Gaussian.learned(sums, most_energy / hadamard(squares, skip=mode).clip(min=TINY))
            divergence += priors[mode].divergence(sums)
        error2, expected2 = posterior.errors()
        if sweep.learning:
            noise2 = expected2 / known
        bound = _bound(expected2, noise2, divergence, known, sweep.learning) / problem.norm2
        if accelerate and sweep is usual:
            relaxation.observe(bound)
        error, prior = math.sqrt(error2 / problem.norm2), posterior.as_prior(priors, noise2)
        yield Step(posterior.factors, error, bound, settling=sweep is not usual, prior=prior)


def _bound(expected2: float, noise2: float, divergence: float, known: int, learning: bool) -> float:
    """With the noise given, it is the expected squared error plus twice the noise's variance times KL."""
    if not learning:
        return expected2 + 2 * noise2 * divergence
    return expected2 * math.exp(min(2 * divergence / known, LARGEST_EXPONENT))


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
        counts = coverage.counts if coverage else [np.ones(len(factor)) for factor in self.factors]
        self._seen = [
            beside(np.sign(counts[mode]).astype(np.float64)[:, None], factor)
            for mode, factor in enumerate(self.factors)
        ]
        self._fitted = self._uncertainty = 0.0

    def update(self, mode: int, prior: Gaussian, noise2: float, relax: float, marginal: bool, last: bool) -> RowSums:
        factor, variances, rank = self.factors[mode], self._variances[mode], len(prior.mean)
        stiffness = noise2 * prior.precision
        stiffness, pull, centre = (beside(small, factor) for small in (stiffness, stiffness @ prior.mean, prior.mean))

        def consume(rows: Rows, rhs: np.ndarray, grams: np.ndarray, spread: np.ndarray) -> np.ndarray:
            """Four numbers, then the offsets and the variances, then the scatter."""
            spread, seen = np.maximum(spread, 0), self._seen[mode][rows]
            expected = grams.diagonal(axis1=1, axis2=2) + spread
            system = grams + stiffness
            system.reshape(len(rhs), -1)[:, :: rank + 1] += spread
            new = self._rules[mode].solver(system, relax)(rhs + pull, factor[rows])
            variance = noise2 * (inverse_diagonals(system) if marginal else 1 / (expected + stiffness.diagonal()))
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
