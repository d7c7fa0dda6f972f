"""The seams between a solver and the data: a Problem, its Engines, and the Layout of the rows.

A solver sees the data only through these, so each solver is written once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ..machine.arrays import beside, namespace
from ..machine.threads import cores
from .algebra import Factors

Result = TypeVar("Result")
Rows = slice | np.ndarray

#: Takes one block of a mode's normal equations: its rows, their right-hand sides (the MTTKRP), and
#: under missing data a Gram matrix for each row. Called from several threads, once for every row.
Consumer = Callable[[Rows, np.ndarray, np.ndarray | None], Result]

#: The same, with the Gram matrices always given, and then what the other modes' variances add to their diagonals.
MomentConsumer = Callable[[Rows, np.ndarray, np.ndarray, np.ndarray], Result]


class Engine(Protocol):
    """What the data says at one point, with whatever products are worth caching."""

    #: The point. A solver writes into these arrays and then calls ``changed``.
    factors: Factors

    def changed(self, mode: int) -> None: ...

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        """Hand out the normal equations of ``mode``, and return the results in a fixed order."""
        ...


class UncertainEngine(Protocol):
    """An engine whose factors are the means of independent random entries."""

    factors: Factors

    def changed(self, mode: int, variances: np.ndarray) -> None: ...

    def moments(self, mode: int, consume: MomentConsumer[Result]) -> list[Result]: ...


class Slope(NamedTuple):
    """The squared error at a point, and half its gradient with respect to each factor."""

    error2: float
    gradients: Factors


class Slices(NamedTuple):
    """One mode's slices, over all the processes."""

    length: int
    seen: int  #: how many have a known cell
    fewest: float  #: known cells in any of those: infinity if there are none
    known: int  #: cells in all

    @classmethod
    def of(cls, counts: np.ndarray) -> Slices:
        seen = counts[counts > 0]
        return cls(len(counts), len(seen), int(seen.min()) if len(seen) else math.inf, int(seen.sum()))

    @classmethod
    def joined(cls, parts: Sequence[Slices]) -> Slices:
        lengths, seen, fewest, known = zip(*parts)
        return cls(sum(lengths), sum(seen), min(fewest), sum(known))


class Coverage(NamedTuple):
    """Where a tensor with missing cells has its known ones."""

    counts: Sequence[np.ndarray]  #: by mode: the known cells in the slice of each of this process's rows
    mean: float  #: of the known cells, as solvers see them
    everywhere: Sequence[Slices] | None = None  #: by mode, if other processes have other rows

    def slices(self, mode: int) -> Slices:
        return self.everywhere[mode] if self.everywhere else Slices.of(self.counts[mode])

    @property
    def shape(self) -> list[int]:
        return [mode.length for mode in self.everywhere] if self.everywhere else list(map(len, self.counts))

    @property
    def known(self) -> int:
        return self.everywhere[0].known if self.everywhere else int(self.counts[0].sum())

    @property
    def share(self) -> float:
        """Of all the cells."""
        return self.known / math.prod(self.shape)

    def shares(self, mode: int) -> np.ndarray:
        """Of each slice's cells."""
        return self.counts[mode] * self._one_cell(mode)

    def least_share(self, mode: int) -> float:
        """Among the slices that have a known cell."""
        return self.slices(mode).fewest * self._one_cell(mode)

    def _one_cell(self, mode: int) -> float:
        return self.shape[mode] / self.known * self.share


class Survey(NamedTuple):
    """What a first reading of the data tells."""

    norm2: float  #: the squared norm of the known cells, over ``scale`` squared
    scale: float = 1.0  #: engines and solvers see the data divided by this
    coverage: Coverage | None = None  #: None if no cell is missing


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


class Problem:
    """A tensor prepared for one rank. It does not change, and it makes an engine for each start."""

    name: str  #: the plan, in words
    shape: tuple[int, ...]  #: global
    dtype: np.dtype  #: the data's precision
    order: Sequence[int]  #: the modes, in the order that is cheapest to update
    entries: int  #: those that a sweep reads
    survey: Survey
    layout = Layout()
    #: Whether ``residual`` is |X|^2 - 2<X,M> + |M|^2 in float64 wherever that does not cancel, as a sweep's error is.
    residual_by_identity = False
    #: Whether its engines run compiled kernels and hand out contiguous rows, so that a solver may run its own on them.
    compiled = False

    @property
    def norm2(self) -> float:
        return self.survey.norm2

    @property
    def scale(self) -> float:
        return self.survey.scale

    @property
    def coverage(self) -> Coverage | None:
        return self.survey.coverage

    def engine(self, factors: Factors) -> Engine:
        """An engine at a copy of ``factors``. The copy lives where the data does."""
        raise NotImplementedError

    def uncertain_engine(self, factors: Factors) -> UncertainEngine:
        """The same for a fit under a prior, where cells are missing. The variances start at zero."""
        raise NotImplementedError

    def slice_squares(self, mode: int) -> np.ndarray | None:
        """The data's squared norm in the slice of each of this process's rows, where that is cheap to have."""
        return None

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


def own_rows(layout: Layout, mode: int, whole: np.ndarray) -> np.ndarray:
    """This process's part of an array that has a row for each index of a mode."""
    rows = layout.owned(mode)
    return whole if rows is None else whole[beside(rows, whole)]


def all_rows(layout: Layout, mode: int, own: np.ndarray, length: int) -> np.ndarray:
    """The reverse: every process gets the rows of all."""
    rows = layout.owned(mode)
    if rows is None:
        return own
    whole = namespace(own).zeros((length, *own.shape[1:]), own.dtype)
    whole[beside(rows, own)] = own
    return layout.sum(whole)
