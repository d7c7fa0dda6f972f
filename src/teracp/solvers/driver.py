"""The one driver: it owns stopping, history, progress and interruption. Solvers only take steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Layout
from ..engines.resources import Resources
from ..machine.monitor import Monitor
from ..machine.threads import Threads
from ..objectives.update import Constraints

if TYPE_CHECKING:
    from ..engines.gpu.card import Card

DEFAULT_TOL = 1e-6
DEFAULT_MAX_ITER = 1000
WINDOW = 3  # iterations over which progress is judged


class Step(NamedTuple):
    """A point and its relative error. The solver may overwrite the factors in its next step."""

    factors: Factors
    error: float


#: A solver yields accepted steps. It may return a stop reason when it can do no more.
Solver = Generator[Step, None, str]


@dataclass(frozen=True)
class Job:
    """A validated request, and the resources to meet it with."""

    rank: int
    init: str | Factors | None
    starts: int | None
    seed: int
    tol: float | None
    max_iter: int
    constraints: Constraints
    memory: int
    threads: Threads
    monitor: Monitor
    layout: Layout = field(default_factory=Layout)
    checkpoint: str | None = None
    card: Card | None = None

    @property
    def room(self) -> int:
        """The memory budget where the data is worked on."""
        return self.card.memory if self.card else self.memory

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.threads, self.monitor, self.layout, self.card)

    def interrupted(self) -> bool:
        """Whether any process has had Ctrl-C. Every process must ask at the same points."""
        return bool(self.layout.max(float(self.monitor.signalled)))

    def rng(self, *purpose: int) -> np.random.Generator:
        """A stream that depends on the seed and the purpose alone."""
        return np.random.default_rng([self.seed, len(purpose), *purpose])


class Run:
    """One solver on its way, which can be advanced a few steps at a time."""

    def __init__(self, solver: Solver, job: Job, floor: float) -> None:
        """``floor`` is the relative error at which the fit counts as exact."""
        self._solver, self._job, self._floor = solver, job, floor
        self.factors: Factors = []
        self.history: list[float] = []
        self.times: list[float] = []
        self.stop_reason = ""

    @property
    def error(self) -> float:
        return self.history[-1]

    def advance(self, steps: float = math.inf) -> Run:
        if self.stop_reason:
            return self
        monitor = self._job.monitor
        until = len(self.history) + steps
        while not self.stop_reason and len(self.history) < until:
            try:
                self.factors, error = next(self._solver)
            except StopIteration as end:
                self.stop_reason = end.value
                break
            self.history.append(error)
            self.times.append(monitor.elapsed())
            monitor.progress.step(len(self.history), error)
            self.stop_reason = self._verdict()
        if self.stop_reason:
            self.factors = [factor.copy() for factor in self.factors]  # they may be views of all the engine's memory
            self._solver.close()
        return self

    def succeed(self, other: Run) -> Run:
        """Take over from a run that this one has beaten: the history is of the best point so far."""
        kept = [step for step, error in enumerate(self.history) if error < other.error]
        self.history = other.history + [self.history[step] for step in kept]
        self.times = other.times + [self.times[step] for step in kept]
        return self

    def _verdict(self) -> str:
        tol = DEFAULT_TOL if self._job.tol is None else self._job.tol
        if self._job.interrupted():
            return "interrupted"
        if tol and self.error <= self._floor:
            return "exact"
        recent = self.history[-WINDOW - 1 :]
        if tol and len(recent) > WINDOW:
            gains = [abs(before - after) / self.error for before, after in itertools.pairwise(recent)]
            # Small gains that grow are the end of a swamp, and no convergence.
            if max(gains) < tol and (gains[-1] <= gains[0] or gains[-1] < tol / 1000):
                return "converged"
        return "max_iter" if len(self.history) >= self._job.max_iter else ""


@dataclass
class Outcome:
    """What a strategy hands back. The model is ``scale`` times the tensor of ``factors``."""

    factors: Factors
    error: float
    stop_reason: str
    method: str
    engine: str
    norm: float = 0.0  #: of the data over ``scale``
    scale: float = 1.0
    history: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  #: further fields of the model's ``info``

    @classmethod
    def zero(cls, shape: tuple[int, ...], rank: int, engine: str) -> Outcome:
        """For a tensor of zeros."""
        return cls([np.zeros((length, rank)) for length in shape], 0.0, "exact", "none needed", engine)
