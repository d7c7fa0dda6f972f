"""A penalty brought in by stages.

At order 3 and up, a penalty on the factors' sizes makes a zero component a local minimum. One that is drawn at
random explains little at first, so the full penalty would kill it before it had found what it could explain.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence

from ..core.algebra import Factors
from ..machine.arrays import host
from ..objectives.objective import Objective
from .driver import Solver


def eased(
    solve: Callable[[Factors, Objective], Solver],
    start: Factors,
    objective: Objective,
    shares: Sequence[float],
    sweeps: int,
) -> Solver:
    """Take ``sweeps`` steps at each share of the penalty, and go on with all of it."""
    for share in shares if objective.can_kill else ():
        with contextlib.closing(solve(start, objective.weakened(share))) as solver:
            for step in itertools.islice(solver, sweeps):
                penalty = max(step.objective - step.error**2, 0) / share
                yield step._replace(objective=step.error**2 + penalty, settling=True)
                start = step.factors
            start = [host(factor).copy() for factor in start]
    return (yield from solve(start, objective))
