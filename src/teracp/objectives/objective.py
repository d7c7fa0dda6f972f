"""What a fit minimises."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.algebra import Factors, column_norms
from ..core.prior import Prior
from ..core.seams import Coverage, Problem, all_rows
from .constraints.base import Constraint, Terms
from .losses.base import SQUARED, Loss
from .update import LeastSquares, Stiffened, Update, Weighted

LARGEST_EXPONENT = 200  # of e, in a rescaled penalty: it leaves room to multiply, and already kills every component
COUPLED_COPIES, COUPLED_GRAMS = 10, 4  # of a factor, and of its rows' Gram matrices, that a rule on all of it may hold


@dataclass(frozen=True)
class Objective:
    """A loss over the known cells plus the constraints' penalties, over the factors that are not fixed."""

    order: int
    constraints: Mapping[int, tuple[Constraint, ...]] = field(default_factory=dict)  #: by free mode
    fixed: frozenset[int] = frozenset()
    prior: bool | None = False  #: whether rows have a Gaussian prior. None until the policy has chosen
    held: Prior | None = None  #: the prior, in the data's units, if it is not to be learned
    loss: Loss = SQUARED
    #: Where no mode is scalable, the weights stay as they were given. Solvers hold them in the ``carrier``'s columns.
    weights: np.ndarray | None = None
    _leads: Mapping[int, Constraint | None] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_leads", {mode: self._lead(mode) for mode in self.free})
        if self.prior:
            self.refuse_beside("prior=True")
        if self.loss.name != SQUARED.name:
            self.refuse_beside(f"loss={self.loss.name!r}")

    @property
    def shaped(self) -> list[str]:
        """The names of the constraints that do not work anywhere."""
        return list(dict.fromkeys(one.name for mode in self.free for one in self.of(mode) if not one.anywhere))

    def refuse_beside(self, option: str) -> None:
        """For an option that serves only the constraints that work anywhere."""
        if self.shaped:
            raise ValueError(f"{' and '.join(self.shaped)} cannot go with {option}")

    def _lead(self, mode: int) -> Constraint | None:
        """The constraint whose rule serves all of the mode's."""
        acting = [one for one in self.of(mode) if one.projects]
        for place, lead in enumerate(acting):
            if all(other.term in lead.takes for other in acting[:place] + acting[place + 1 :]):
                return lead
        if acting:
            names = " and ".join(one.name for one in acting if one.term != "floor")
            raise ValueError(f"{names} cannot go together in one mode, as they do in mode {mode}")
        return None

    @functools.cached_property
    def free(self) -> list[int]:
        return [mode for mode in range(self.order) if mode not in self.fixed]

    def of(self, mode: int) -> tuple[Constraint, ...]:
        return self.constraints.get(mode, ())

    def _modes(self, test: Callable[[Constraint], Any]) -> frozenset[int]:
        return frozenset(mode for mode in self.free if any(map(test, self.of(mode))))

    @functools.cached_property
    def penalised(self) -> frozenset[int]:
        return self._modes(lambda constraint: constraint.degree)

    @property
    def can_kill(self) -> bool:
        """Whether a zero component is a local minimum. It is not where penalties fall as fast as its squared size."""
        return bool(self._modes(lambda one: one.degree and not (one.on_components and one.degree == 2)))

    @functools.cached_property
    def priced(self) -> dict[int, list[Constraint]]:
        """By mode, where there are any: the penalties on whole components."""
        modes = sorted(self._modes(lambda constraint: constraint.on_components))
        return {mode: [one for one in self.of(mode) if one.on_components] for mode in modes}

    @functools.cached_property
    def bridged(self) -> frozenset[int]:
        """The modes in which rows with no known cell are determined all the same."""
        return self._modes(lambda constraint: constraint.bridges)

    @functools.cached_property
    def coupled(self) -> frozenset[int]:
        """The modes whose rows must be solved for together."""
        return self._modes(lambda constraint: not constraint.by_row)

    @functools.cached_property
    def keep_sign(self) -> frozenset[int]:
        return self._modes(lambda constraint: not constraint.any_sign)

    @functools.cached_property
    def keep_scale(self) -> frozenset[int]:
        return self._modes(lambda constraint: not constraint.any_scale)

    @functools.cached_property
    def scalable(self) -> list[int]:
        """The modes among which a component's scale may move."""
        return [mode for mode in self.free if mode not in self.keep_scale]

    @property
    def carrier(self) -> int:
        """The mode that takes the model's overall size."""
        return (self.scalable or self.free)[0]

    def couples_empty_rows(self, coverage: Coverage | None) -> bool:
        """If so, only each row's own equations tell a rule which rows the data says nothing of."""
        return coverage is not None and not all(coverage.counts[mode].all() for mode in self.coupled)

    def coupling_bytes(self, shape: tuple[int, ...], rank: int, gaps: bool) -> int:
        """What every process holds while it solves for a whole mode."""
        rows = max((shape[mode] for mode in self.coupled), default=0)
        return 8 * rows * (COUPLED_COPIES * (rank + 3) + (COUPLED_GRAMS * rank**2 if gaps else 0))

    @property
    def restrictions(self) -> list[str]:
        """The options in use that constrain the factors."""
        names = [constraint.name for mode in self.free for constraint in self.of(mode)]
        return list(dict.fromkeys(names + (["fixed"] if self.fixed else [])))

    def floor(self, mode: int) -> bool:
        """Whether the mode is to be non-negative, besides what else is asked of it."""
        return any(constraint.term == "floor" for constraint in self.of(mode))

    def _held_weights(self, mode: int) -> np.ndarray | None:
        return self.weights if mode == self.carrier else None

    def rule(self, mode: int, dtype: np.dtype, others: Any = 1.0, curvature: Any = 0.0) -> Update:
        """With penalties on whole components, ``Rules`` gives the other modes' norms, and what their penalties add."""
        terms, lead, weights = Terms(), self._leads[mode], self._held_weights(mode)
        others = others if weights is None else others * weights
        for constraint in self.of(mode):
            terms = constraint.added_to(terms, others**constraint.degree)
            curvature = curvature + constraint.curvature
        rule = lead.rule(terms) if lead else LeastSquares(dtype)
        rule = rule if weights is None else Weighted(rule, weights)
        return Stiffened(rule, curvature) if np.count_nonzero(curvature) else rule

    def project(self, mode: int, factor: np.ndarray) -> np.ndarray:
        """A whole factor near this one that meets the mode's constraints."""
        lead, weights = self._leads.get(mode), self._held_weights(mode)
        if lead is None:
            return factor
        if weights is None:
            return lead.project(factor, self.floor(mode))
        return lead.project(factor / weights, self.floor(mode)) * weights

    def fitting_scales(self, mode: int, factor: np.ndarray) -> np.ndarray:
        """Multipliers that bring the columns of a whole factor that is not scalable near its set."""
        return next(one for one in self.of(mode) if not one.any_scale).fitting_scales(factor)

    def feasible(self, factors: Factors) -> Factors:
        """Whole factors near these that meet the constraints. Where sign matters, a column keeps its larger side."""
        factors = list(factors)
        signed = [mode for mode in self.free if mode not in self.keep_sign]
        for mode in self.keep_sign:
            signs = np.where((factors[mode] * np.abs(factors[mode])).sum(axis=0) < 0, -1.0, 1.0)
            for flipped in (mode, *signed[:1]):
                factors[flipped] = factors[flipped] * signs
        for mode in self.keep_scale if self.scalable else ():
            scales = self.fitting_scales(mode, factors[mode])
            factors[mode], factors[self.carrier] = factors[mode] * scales, factors[self.carrier] / scales
        return [self.project(mode, factor) for mode, factor in enumerate(factors)]

    def penalty(self, problem: Problem, factors: Factors) -> Any:
        """Over all the processes, of which each gives its own rows."""
        total = self.plain_penalty(problem, factors)
        if self.priced:
            norms = np.sqrt(problem.layout.sum(np.square([column_norms(factor) for factor in factors])))
            costs = {mode: self.unit_costs(problem, mode, factors[mode], norms[mode]) for mode in self.priced}
            total += self.priced_penalty(costs, norms)
        return total

    def plain_penalty(self, problem: Problem, factors: Factors) -> Any:
        """The part that is on the factors as they are."""
        plain = [(mode, one) for mode in sorted(self.penalised) for one in self.of(mode) if not one.projects]
        return problem.layout.sum(sum(one.penalty(factors[mode]) for mode, one in plain)) if plain else 0.0

    def unit_costs(self, problem: Problem, mode: int, factor: np.ndarray, norms: np.ndarray) -> list[np.ndarray]:
        """For each of the mode's ``priced`` constraints: its columns' costs at unit length."""
        layout, unit = problem.layout, factor / np.where(norms > 0, norms, 1.0)
        if mode in self.coupled:
            whole = all_rows(layout, mode, unit, problem.shape[mode])
            return [constraint.costs(whole) for constraint in self.priced[mode]]
        return [layout.sum(constraint.costs(unit)) for constraint in self.priced[mode]]

    def priced_penalty(self, unit_costs: Mapping[int, list[np.ndarray]], norms: np.ndarray) -> float:
        """``norms`` are the columns', by mode."""
        sizes = norms.prod(axis=0)
        pairs = (pair for mode, some in self.priced.items() for pair in zip(some, unit_costs[mode]))
        return sum(float(costs @ sizes**constraint.degree) for constraint, costs in pairs)

    def weakened(self, share: float) -> Objective:
        """With ``share`` times the penalties."""
        return self._changed(lambda _, constraint: constraint.weakened(share))

    def for_scale(self, scale: float) -> Objective:
        """The same minimiser for data that was divided by ``scale``, which the scalable modes share evenly."""
        if scale == 1:
            return self
        sharing = self.scalable or [self.carrier]

        def rescaled(mode: int, constraint: Constraint) -> Constraint:
            part = 1.0 if constraint.on_components else (mode in sharing) / len(sharing)
            exponent = math.log(scale) * (constraint.degree * part - 2)
            return constraint.weakened(math.exp(min(exponent, LARGEST_EXPONENT)))

        weights = None if self.weights is None else self.weights / scale
        return dataclasses.replace(self._changed(rescaled), weights=weights)

    def _changed(self, change: Callable[[int, Constraint], Constraint]) -> Objective:
        constraints = {mode: tuple(change(mode, one) for one in some) for mode, some in self.constraints.items()}
        return dataclasses.replace(self, constraints=constraints)
