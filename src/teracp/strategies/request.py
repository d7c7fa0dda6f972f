"""What was asked of a fit, once it has been checked."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.axes import Axes
from ..objectives.objective import Objective
from ..objectives.shrinkage import Shrinkage
from .methods import Method

DEFAULT_MAX_ITER = 1000

RANDOM, SUBSPACE, PENCIL, SKETCH, REPLICAS, REDRAW, HOLDOUT = range(7)  # purposes of random streams


@dataclass(frozen=True)
class Request:
    rank: int
    objective: Objective
    method: Method | None = None
    init: str | None = None  #: the name of a start
    given: Factors | None = None  #: or its factors, in the data's units. Rows of NaN are left to the fit
    starts: int | None = None
    seed: int = 0
    tol: float | None = None
    max_iter: int = DEFAULT_MAX_ITER
    checkpoint: str | None = None
    #: The options that make the objective, as JSON can hold them: a checkpoint is for one objective only.
    wording: Mapping[str, Any] = field(default_factory=dict)
    weights: np.ndarray | None = None  #: of this process's listed cells, or broadcasting against dense data
    shrinkage: Shrinkage | None = None  #: an earlier fit's prior under its loss, for new rows
    axes: Axes | None = None  #: by which a message names a cell

    @property
    def is_least_squares(self) -> bool:
        """With equal weights, which is what ALS and Gauss-Newton solve."""
        return self.objective.loss.name == "squared" and self.weights is None

    @property
    def has_start(self) -> bool:
        return self.init is not None or self.given is not None

    @property
    def has_whole_start(self) -> bool:
        return self.given is not None and not any(np.isnan(factor[:, 0]).any() for factor in self.given)

    def but(self, **changes: Any) -> Request:
        return dataclasses.replace(self, **changes)

    def without_prior(self) -> Request:
        return self.but(objective=dataclasses.replace(self.objective, prior=False, held=None))

    def rng(self, *purpose: int) -> np.random.Generator:
        """A stream that depends on the seed and the purpose alone."""
        return np.random.default_rng([self.seed, len(purpose), *purpose])

    def refuse(self, *options: str) -> None:
        """For a named method that cannot honour these."""
        if options:
            name = type(self.method).__name__
            raise ValueError(f"{name} cannot honour {' and '.join(options)}: leave `method` unset")
