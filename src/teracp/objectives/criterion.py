"""A loss on some data, with its priors: the function that the solvers for any loss minimise."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.algebra import Factors, gram, hadamard
from ..core.scalar_search import least_between
from ..engines.cellwise.seam import FLOAT64, CellProblem, Census, Holdout, Question, weighted_sum
from .losses.base import TINY, Loss
from .shrinkage import Shrinkage
from .zeros import expected_squares, zeros_total

NOTHING = 1e-100  # a total below this comes from the floor alone
FLOORS = {4: 1e-18, 8: TINY}  # by the bytes of a number: the least entry that a positive loss is shown


class Baseline(NamedTuple):
    """Totals of the loss that need no model."""

    least: float  #: if every cell had its best entry
    constant: float  #: if all had the best single entry
    entry: float  #: which is this

    @property
    def unit(self) -> float:
        """What there is to explain. Constant data has nothing, and then any positive number will do."""
        gap = self.constant - self.least
        if gap > 1e-12 * abs(self.least) + NOTHING:
            return gap
        return abs(self.least) if abs(self.least) > NOTHING else 1.0


class Reading(NamedTuple):
    """The criterion at one point."""

    loss: float
    penalty: float
    error: float  #: |X - expected| / |X| over the known cells
    gradients: dict[int, np.ndarray]
    curvatures: dict[int, np.ndarray]  #: of the loss alone: (rows, pairs)
    stiffness: dict[int, Any]  #: the priors' curvature, entry by entry

    @property
    def value(self) -> float:
        return self.loss + self.penalty


@dataclass(frozen=True)
class Criterion:
    problem: CellProblem
    census: Census
    loss: Loss
    baseline: Baseline
    free: Sequence[int] = ()
    priors: tuple[Shrinkage, ...] = ()
    holdout: Holdout | None = None

    @classmethod
    def of(cls, problem: CellProblem, census: Census, loss: Loss, free: Sequence[int] = ()) -> Criterion:
        return cls(problem, census, loss, baseline_of(problem, census, loss), free)

    def but(self, **changes: Any) -> Criterion:
        changed = dataclasses.replace(self, **changes)
        if "loss" in changes or "holdout" in changes:
            baseline = baseline_of(self.problem, self.census, changed.loss, changed.holdout)
            return dataclasses.replace(changed, baseline=baseline)
        return changed

    def relative(self, value: float) -> float:
        """A value as a ``Step`` has it: 0 for a perfect model, and 1 for the best constant."""
        share = (value - self.baseline.least) / self.baseline.unit
        if share < -1e-3 and type(self.loss).least is Loss.least and not self.loss.mean_is_best:
            raise ValueError(f"the loss {self.loss.name} is not lowest where the model expects x: define its least(x)")
        return max(share, 0.0)

    def absolute(self, relative: float) -> float:
        return relative * self.baseline.unit + self.baseline.least

    def error(self, squares: float) -> float:
        return math.sqrt(max(squares, 0) / self.census.norm2) if self.census.norm2 else 0.0

    def at(
        self,
        factors: Factors,
        modes: Sequence[int] = (),
        pairs: np.ndarray | None = None,
        dtype: np.dtype = FLOAT64,
        careful: bool = False,
    ) -> Reading:
        """With the gradients of ``modes``, and these ``pairs`` of their rows' Hessians.

        ``careful`` is for an error that will be reported, where the zeros' part of it has no closed form.
        """
        loss, zeros = self.loss, bool(self.problem.zeros)

        def visit(x: np.ndarray, m: np.ndarray, weights: np.ndarray | None) -> tuple[list[float], Any, Any]:
            if loss.positive:
                m += FLOORS[m.itemsize]
            expected = loss.expected(m)
            residual = expected - x
            if weights is not None:
                residual *= weights > 0
            sums = [weighted_sum(loss.value(x, m), weights), float(np.vdot(residual, residual))]
            slope = _weighted(loss.slope(x, m), weights) if modes else None
            curvature = None if pairs is None else _weighted(loss.curvature(x, m), weights)
            if zeros:  # a listed cell takes the place of a zero, and those are added for all cells below
                nothing = np.zeros_like(x)
                sums = [sums[0] - float(loss.value(nothing, m).sum()), sums[1] - float(np.vdot(expected, expected))]
                slope = None if slope is None else slope - loss.slope(nothing, m)
                curvature = None if curvature is None else curvature - (2 if loss.zero_power == 2 else 0)
            return sums, slope, curvature

        name = f"{loss!r} {list(modes)} {pairs is not None} {self.holdout and self.holdout.held}"
        sums, gradients, curvatures = self.problem.ask(
            Question(name, visit, 2, modes, pairs, dtype, self.holdout), factors
        )
        value, squares = sums.tolist()
        if zeros:
            value += zeros_total(loss, factors, gradients)
            squares += expected_squares(loss, factors, careful)
            if loss.zero_power == 2 and pairs is not None:
                grams = [gram(factor) for factor in factors]
                curvatures = {m: own + 2 * hadamard(grams, skip=m)[*pairs] for m, own in curvatures.items()}
        penalty, stiffness = 0.0, dict.fromkeys(modes, 0.0)
        for prior in self.priors:
            for mode in self.free:
                own = prior.at(mode, factors[mode])
                penalty += own.value
                if mode in gradients:
                    gradients[mode] += own.gradient
                    stiffness[mode] += own.curvature
        value, penalty, squares = self.problem.layout.agree((value, penalty, squares))
        return Reading(value, penalty, self.error(squares), gradients, curvatures, stiffness)


def _weighted(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return values if weights is None else values * weights


def best_constant(census: Census, loss: Loss) -> float:
    """The one entry that costs least. Unless that is the mean's, it is sought on the sample."""
    _, values, weights = census.sample
    if loss.mean_is_best or not len(values):
        return float(loss.best(np.array(census.mean)))

    def cost(entry: float) -> float:
        return weighted_sum(loss.value(values, np.full_like(values, entry)), weights)

    # The best entries of the cells bracket it. Their quantiles narrow that, however wild the outliers.
    marks = np.unique(np.quantile(loss.best(values), np.linspace(0, 1, 9)))
    with np.errstate(all="ignore"):
        place = int(np.argmin(np.nan_to_num([cost(mark) for mark in marks], nan=np.inf)))
        return least_between(cost, marks[max(place - 1, 0)], marks[min(place + 1, len(marks) - 1)], steps=20)


def baseline_of(problem: CellProblem, census: Census, loss: Loss, holdout: Holdout | None = None) -> Baseline:
    entry = best_constant(census, loss)

    def visit(x: np.ndarray, m: np.ndarray, weights: np.ndarray | None) -> tuple[list[float], None, None]:
        m += entry
        return [weighted_sum(loss.least(x), weights), weighted_sum(loss.value(x, m), weights)], None, None

    name = f"baseline {loss!r} {holdout and holdout.held}"
    least, constant = problem.ask(Question(name, visit, 2, holdout=holdout), None).sums.tolist()
    if problem.zeros:
        constant += problem.zeros * float(loss.value(np.zeros(1), np.full(1, entry))[0])
    if not math.isfinite(least + constant):
        raise ValueError(f"the {loss.name} loss is not finite on this data: if its values are huge, divide them")
    return Baseline(least, constant, entry)
