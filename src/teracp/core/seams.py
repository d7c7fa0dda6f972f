"""The three seams between a solver and everything else: Engine, Layout and Update.

A solver sees the data only through these, so each solver is written once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ..machine.arrays import namespace
from ..machine.threads import cores
from .algebra import Factors

Result = TypeVar("Result")
Rows = slice | np.ndarray

#: Takes one block of a mode's normal equations: its rows, their right-hand sides (the MTTKRP), and
#: under missing data a Gram matrix for each row. Called from several threads, once for every row.
Consumer = Callable[[Rows, np.ndarray, np.ndarray | None], Result]

#: ``(rhs, current) -> new`` for a block of factor rows.
Solve = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Engine(Protocol):
    """What the data says at one point, with whatever products are worth caching."""

    #: The point. A solver writes into these arrays and then calls ``changed``.
    factors: Factors

    def changed(self, mode: int) -> None: ...

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        """Hand out the normal equations of ``mode``, and return the results in a fixed order."""
        ...


class HostShare(NamedTuple):
    cores: int  #: this process's
    processes: int  #: on its host
    place: int  #: among those


class Layout:
    """Who owns which factor rows. This one is for a single process, which owns them all."""

    size = 1
    rank = 0

    def sum(self, values: Any) -> Any:
        """Sum over the processes: the same bits on each."""
        return values

    def max(self, value: float) -> float:
        return value

    def least(self, values: np.ndarray) -> np.ndarray:
        return values

    def each(self, value: Result) -> list[Result]:
        """Every process's value, in order."""
        return [value]

    def share_of_host(self) -> HostShare:
        return HostShare(cores(), 1, 0)

    def agree(self, value: Result) -> Result:
        """The first process's value, for results that every process computes for itself."""
        return value

    def replicated(self) -> Layout:
        """The layout in which every process holds every row."""
        return self

    def owned(self, mode: int) -> np.ndarray | None:
        """The global numbers of this process's rows, ascending, or None for all."""
        return None

    def gather(self, factors: Factors) -> Factors:
        """Whole factors from each process's rows."""
        return factors


class Update(Protocol):
    """How the small problem of one mode is solved."""

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        """Prepare for rows that minimise ``a @ gram @ a - 2 rhs @ a``.

        ``gram`` is one matrix or one per row. The move is stretched by ``relax``, in [1, 2).
        """
        ...


class Problem:
    """A tensor prepared for one rank. It makes an engine for each start."""

    name: str  #: the plan, in words
    shape: tuple[int, ...]  #: global
    dtype: np.dtype  #: of the factors
    order: Sequence[int]  #: the modes, in the order that is cheapest to update
    entries: int  #: those that a sweep reads
    norm2: float  #: squared norm of the known cells, over ``scale`` squared
    scale = 1.0  #: engines and solvers see the data divided by this
    known: int | None = None  #: the number of known cells, where some are missing
    layout = Layout()

    def engine(self, factors: Factors) -> Engine:
        """An engine at a copy of ``factors``. The copy lives where the data does."""
        raise NotImplementedError

    def residual(self, factors: Factors) -> float:
        """The squared error over the known cells, as accurately as it can be had."""
        raise NotImplementedError

    def bytes_folded(self) -> int | None:
        """What the processes sent in the last sweep's folds, if there are several."""
        return None

    def covariance(self, mode: int) -> Callable[[np.ndarray], np.ndarray]:
        """``Q -> U @ U.T @ Q`` for the unfolding U of ``mode``, up to a scale."""
        raise ValueError(f"init='hosvd' is not available with {self.name}: use 'random' or your own start")


def collect(engine: Engine, mode: int) -> np.ndarray:
    """The whole MTTKRP of ``mode``."""
    whole = namespace(engine.factors[mode]).empty(engine.factors[mode].shape, engine.factors[mode].dtype)
    engine.equations(mode, lambda rows, rhs, _: whole.__setitem__(rows, rhs))
    return whole
