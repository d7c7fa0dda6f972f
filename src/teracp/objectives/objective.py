"""What a fit minimises."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.prior import Prior
from ..core.seams import Problem, all_rows
from .constraints.base import Constraint
from .losses.base import SQUARED, Loss
from .update import LeastSquares, Projected, Stiffened, Update

LARGEST_EXPONENT = 200  # of e, in a rescaled penalty: it leaves room to multiply, and already kills every component


@dataclass(frozen=True)
class Objective:
    """A loss over the known cells plus the constraints' penalties, over the factors that are not fixed."""

    order: int
    constraints: Mapping[int, tuple[Constraint, ...]] = field(default_factory=dict)  #: by free mode
    fixed: frozenset[int] = frozenset()
    prior: bool | None = False  #: whether rows have a Gaussian prior. None until the policy has chosen
    held: Prior | None = None  #: the prior, in the data's units, if it is not to be learned
    loss: Loss = SQUARED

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
    def restrictions(self) -> list[str]:
        """The options in use that constrain the factors."""
        names = [constraint.name for mode in self.free for constraint in self.of(mode)]
        return list(dict.fromkeys(names + (["fixed"] if self.fixed else [])))

    def rule(self, mode: int, dtype: np.dtype) -> Update:
        projecting = [constraint for constraint in self.of(mode) if constraint.projects]
        if len(projecting) > 1:
            rule: Update = Projected(functools.partial(self.project, mode))
        else:
            rule = projecting[0].rule() if projecting else LeastSquares(dtype)
        curvature = sum(constraint.curvature for constraint in self.of(mode))
        return Stiffened(rule, curvature) if curvature else rule

    def project(self, mode: int, factor: np.ndarray, step: float = 0.0) -> np.ndarray:
        for constraint in self.of(mode):
            factor = constraint.project(factor, step)
        return factor

    def feasible(self, factors: Factors) -> Factors:
        """Whole factors near these that meet the constraints. Where sign matters, a column keeps its larger side."""
        factors = list(factors)
        signed = [mode for mode in self.free if mode not in self.keep_sign]
        for mode in self.keep_sign:
            signs = np.where((factors[mode] * np.abs(factors[mode])).sum(axis=0) < 0, -1.0, 1.0)
            for flipped in (mode, *signed[:1]):
                factors[flipped] = factors[flipped] * signs
        return [self.project(mode, factor) for mode, factor in enumerate(factors)]

    def penalty(self, problem: Problem, factors: Factors) -> Any:
        """Over all the processes, of which each gives its own rows."""
        layout, total = problem.layout, 0.0
        for mode in self.penalised:
            if mode in self.coupled:
                whole = all_rows(layout, mode, factors[mode], problem.shape[mode])
                total += sum(constraint.penalty(whole) for constraint in self.of(mode))
            else:
                total += layout.sum(sum(constraint.penalty(factors[mode]) for constraint in self.of(mode)))
        return total

    def weakened(self, share: float) -> Objective:
        """With ``share`` times the penalties."""
        return self._changed(lambda constraint: constraint.weakened(share))

    def for_scale(self, scale: float) -> Objective:
        """The same minimiser for data that was divided by ``scale``, which the scalable modes share evenly."""

        def rescaled(constraint: Constraint) -> Constraint:
            exponent = math.log(scale) * (constraint.degree / len(self.scalable) - 2)
            return constraint.weakened(math.exp(min(exponent, LARGEST_EXPONENT)))

        return self if scale == 1 else self._changed(rescaled)

    def _changed(self, change: Callable[[Constraint], Constraint]) -> Objective:
        constraints = {mode: tuple(map(change, some)) for mode, some in self.constraints.items()}
        return dataclasses.replace(self, constraints=constraints)
