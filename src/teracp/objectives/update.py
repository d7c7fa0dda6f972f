"""Update rules: how one mode's small problem is solved, given its normal equations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.algebra import times
from ..core.seams import Solve, Update
from ..machine.arrays import namespace, on_card


@dataclass(frozen=True)
class LeastSquares:
    """The exact minimiser. ``dtype`` is the precision of the right-hand sides."""

    dtype: np.dtype

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        # The shift keeps a singular system from amplifying rounding errors. It damps only the move
        # from the current rows, so the fixed points are still those of exact least squares.
        shift, benign = (1e-6, 30.0) if self.dtype.itemsize == 4 else (1e-14 * gram.shape[-1], 1e3)
        shifted = gram.copy()
        diagonal = shifted.reshape(*gram.shape[:-2], -1)[..., :: gram.shape[-1] + 1]
        diagonal *= 1 + shift
        dead = diagonal == 0
        diagonal += dead

        def solve_each(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            return current + relax * np.linalg.solve(shifted, (rhs - times(current, gram))[:, :, None])[:, :, 0]

        if gram.ndim == 3:
            return solve_each
        inverses: list[np.ndarray] = []

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            if 2 * len(rhs) < len(gram):  # fewer rows than an inverse is worth
                return current + relax * np.linalg.solve(shifted, (rhs - current @ gram).T).T
            if not inverses:
                inverses.append(relax * np.linalg.inv(shifted))
            inverse = inverses[0]
            if len(rhs) < 1024 or on_card(rhs) or dead.any() or (inverse.diagonal() * diagonal).max() > relax * benign:
                return current + (rhs - current @ gram) @ inverse
            new = rhs @ inverse.astype(self.dtype)  # half the work, where rows are many
            if relax != 1:
                new -= (relax - 1) * current
            return new

        return solve


@dataclass(frozen=True)
class NonNegative:
    """Hierarchical ALS: a few rounds of coordinate descent, each coordinate clipped at zero."""

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        from .hals import descend

        return lambda rhs, current: descend(gram, rhs, current, relax)


@dataclass(frozen=True)
class Ridge:
    """Another rule, with ``penalty`` times the factor's squared norm added to the objective."""

    rule: Update
    penalty: float

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        return self.rule.solver(gram + self.penalty * namespace(gram).eye(gram.shape[-1]), relax)


@dataclass(frozen=True)
class Constraints:
    """What the user asked of the factors."""

    nonneg: frozenset[int] = frozenset()
    ridge: float = 0.0
    fixed: frozenset[int] = frozenset()

    def names(self) -> list[str]:
        """The options in use."""
        return [name for name, value in vars(self).items() if value]

    def rules(self, order: int, dtype: np.dtype, scale: float) -> dict[int, Update]:
        """The rule of each free mode, for data that was divided by ``scale``."""
        free = [mode for mode in range(order) if mode not in self.fixed]
        rules: dict[int, Update] = {m: NonNegative() if m in self.nonneg else LeastSquares(dtype) for m in free}
        if not self.ridge:
            return rules
        penalty = np.exp(min(np.log(self.ridge) + np.log(scale) * (2 / len(free) - 2), 200))
        return {mode: Ridge(rule, penalty) for mode, rule in rules.items()}
