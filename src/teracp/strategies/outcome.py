"""What a route hands back."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.prior import Prior
from ..core.seams import Problem, Survey
from ..engines.resources import Resources
from ..machine.arrays import host
from ..objectives.losses.base import SQUARED, Loss
from ..solvers.driver import Record, Run


@dataclass
class Outcome:
    """The model is ``survey.scale`` times the tensor of ``factors``. Objectives are as in a ``Step``."""

    factors: Factors
    error: float
    objective: float
    stop_reason: str
    method: str
    engine: str
    survey: Survey
    history: list[Record] = field(default_factory=list)
    prior: Prior | None = None
    details: dict[str, Any] = field(default_factory=dict)  #: further fields of the model's ``info``
    loss: Loss = SQUARED  #: with the settings that were estimated

    @classmethod
    def zero(cls, shape: tuple[int, ...], rank: int, engine: str, survey: Survey, **details: Any) -> Outcome:
        """For a tensor of zeros."""
        factors = [np.zeros((length, rank)) for length in shape]
        return cls(factors, 0.0, 0.0, "exact", "none needed", engine, survey, details=details)

    @classmethod
    def of(cls, problem: Problem, run: Run, method: str, resources: Resources, **details: Any) -> Outcome:
        """Of a finished run, with its error measured on the residual."""
        step, layout, error = run.step, problem.layout, run.step.error
        if not step.measured:
            with resources.monitor.phase("error"):
                error = math.sqrt(problem.residual(step.factors) / problem.norm2)
        objective = max(step.objective - step.error**2, 0.0) + error**2
        factors = layout.gather([host(factor) for factor in step.factors])
        prior = step.prior and step.prior._replace(variances=layout.gather(list(map(host, step.prior.variances))))
        reason = "interrupted" if resources.interrupted() else run.stop_reason
        details["bytes_folded"] = problem.bytes_folded()
        survey = gathered_survey(problem)
        return cls(factors, error, objective, reason, method, problem.name, survey, run.history, prior, details)


def gathered_survey(problem: Problem) -> Survey:
    """With every row's known cells on the first process, which makes the model."""
    coverage = problem.coverage
    if coverage is None or coverage.everywhere is None:
        return problem.survey
    return problem.survey._replace(coverage=coverage._replace(counts=problem.layout.gather(list(coverage.counts))))
