"""Settings that a constraint chooses for itself, from a rough fit without it."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from ..core.algebra import column_norms, gram, hadamard
from ..engines.resources import Resources
from ..objectives.constraints import named
from ..objectives.constraints.base import Constraint
from ..objectives.objective import Objective
from . import routes
from .methods import Streamed
from .outcome import Outcome
from .request import Request

PILOT_TOL, PILOT_ITERATIONS = 1e-4, 60  # the noise's variance and the columns' shapes are all that is wanted
LEAST_PASSES = 4  # two for each fit
LEAST_FREE = 0.1  # share of the cells that count as left over for the noise, however many unknowns there are


def solve(data: routes.Data, request: Request, resources: Resources) -> tuple[Outcome, Request]:
    """With the outcome, the request that it answers. After Ctrl-C that may be the rough fit's."""
    objective = request.objective
    undecided = [one for mode in objective.free for one in objective.of(mode) if one.undecided]
    if not undecided:
        return routes.solve(data, request, resources), request
    routes.applicable(data, request, resources)  # refuses what the rough fit alone would not
    rough = _pilot(request, undecided[0].name)
    pilot = routes.solve(data, rough, resources)
    if pilot.stop_reason == "interrupted":
        return pilot, rough
    decided = resources.layout.agree(None if resources.layout.rank else _decided(objective, pilot))
    assert decided is not None
    request, spent = _under(request, decided), pilot.details.get("passes", 0)
    del pilot
    if isinstance(request.method, Streamed) and request.method.passes:
        request = request.but(method=Streamed(request.method.passes - math.ceil(spent)))
    outcome = routes.solve(data, request, resources)
    if "passes" in outcome.details:
        outcome.details["passes"] += spent
    return outcome, request


def _under(request: Request, constraints: named.Chosen) -> Request:
    objective = dataclasses.replace(request.objective, constraints=constraints)
    return request.but(objective=objective, wording={**request.wording, "constraints": named.described(constraints)})


def _pilot(request: Request, name: str) -> Request:
    method = request.method or (Streamed() if request.checkpoint else None)
    if isinstance(method, Streamed) and method.passes:
        if method.passes < LEAST_PASSES:
            raise ValueError(f"{name}() needs passes={LEAST_PASSES} or more to choose its strength: or give it one")
        method = Streamed(method.passes // 2)
    others = {
        mode: tuple(one for one in some if not one.undecided) for mode, some in request.objective.constraints.items()
    }
    # Out of core, the default stops sooner than any tolerance.
    tol = None if isinstance(method, Streamed) else PILOT_TOL
    most = min(request.max_iter, PILOT_ITERATIONS)
    return _under(request, others).but(method=method, tol=tol, max_iter=most, starts=1, checkpoint=None)


def _decided(objective: Objective, pilot: Outcome) -> named.Chosen:
    factors, coverage = pilot.factors, pilot.survey.coverage
    norms = np.array([column_norms(factor) for factor in factors])
    units = [factor / np.where(own > 0, own, 1.0) for factor, own in zip(factors, norms)]
    cosines = [gram(unit) for unit in units]
    cells = coverage.known if coverage else math.prod(float(len(factor)) for factor in factors)
    unknowns = sum(factors[mode].size for mode in objective.free)
    noise2 = pilot.error**2 * pilot.survey.norm2 / max(cells - unknowns, LEAST_FREE * cells)

    def tuned(mode: int, constraint: Constraint) -> Constraint:
        if not constraint.undecided:
            return constraint
        shares = coverage.shares(mode) if coverage else np.ones(len(factors[mode]))
        return constraint.tuned(units[mode] * norms.prod(axis=0), hadamard(cosines, skip=mode), noise2, shares)

    return {mode: tuple(tuned(mode, one) for one in some) for mode, some in objective.constraints.items()}
