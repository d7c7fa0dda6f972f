"""What a solver for any loss may ask of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...core.algebra import Factors
from ...core.axes import Axes
from ...core.seams import Layout

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
SAMPLE = 1 << 16  # cells, from which a median or a dispersion is good to about 1%
HELD_BELOW = 32  # of 256: an eighth of the cells are held out

#: From some cells' values, the model's entries there, and their weights (None for ones; 0 where missing): a few
#: sums, and then each cell's slope and curvature, either of which may be None. It may overwrite the entries.
Visit = Callable[[np.ndarray, np.ndarray, np.ndarray | None], tuple[Sequence[float], Any, Any]]


class Question(NamedTuple):
    """One pass over the cells."""

    name: str  #: with the factors, it determines the answer
    visit: Visit
    sums: int  #: how many ``visit`` returns
    modes: Sequence[int] = ()  #: whose gradients are wanted
    pairs: np.ndarray | None = None  #: (2, count): the entries of each row's Hessian that are wanted
    dtype: np.dtype = FLOAT64  #: the least precision that will do
    holdout: Holdout | None = None


class Answer(NamedTuple):
    sums: np.ndarray
    gradients: dict[int, np.ndarray]
    curvatures: dict[int, np.ndarray]  #: (rows, pairs)


class Holdout(NamedTuple):
    """A split of the cells that needs no list of them: the sum of a random byte for each of a cell's rows."""

    keys: Sequence[np.ndarray]
    held: bool  #: which side counts

    def counts(self, rows: Sequence[Any]) -> np.ndarray:
        """For the cells with these rows, which broadcast."""
        total = self.keys[0][rows[0]]
        for keys, some in zip(self.keys[1:], rows[1:]):
            total = total + keys[some]
        return (total < HELD_BELOW) == self.held


class Sample(NamedTuple):
    """Known cells, drawn evenly. Each weight includes the number of cells that the draw stands for."""

    coords: np.ndarray
    values: np.ndarray
    weights: np.ndarray


class Census(NamedTuple):
    """What a first reading tells. Cells of weight zero count as missing."""

    counts: list[np.ndarray] | None  #: by mode: the known cells of each slice. None if no cell is missing
    known: float
    weight: float  #: of all the known cells
    total: float  #: of their values times their weights
    norm2: float  #: without weights
    nonzeros: float
    sample: Sample

    @property
    def mean(self) -> float:
        return self.total / self.weight


class Domain(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def domain(self) -> str: ...

    def allows(self, x: np.ndarray) -> np.ndarray: ...


class CellProblem(Protocol):
    name: str
    shape: tuple[int, ...]
    entries: int  #: those that a pass visits
    zeros: float  #: cells that hold zero and have weight 1, which no pass visits
    layout: Layout  #: every process has every factor row, and gets the same answers

    def census(self, domain: Domain, axes: Axes) -> Census:
        """Raises ValueError for a value outside the domain."""
        ...

    def ask(self, question: Question, factors: Factors | None) -> Answer:
        """Without factors, the model's entries are zeros."""
        ...


def outside(domain: Domain, axes: Axes, cell: Sequence[int], value: float) -> ValueError:
    labels = [axes.row_labels(mode)[row] for mode, row in enumerate(cell)]
    place = ", ".join(f"{axes.name(mode)}={label}" if axes.names else str(label) for mode, label in enumerate(labels))
    if not math.isfinite(value):
        return ValueError(f"the cell ({place}) holds {value}, but every value must be finite")
    return ValueError(f"the cell ({place}) holds {value:.9g}, but the {domain.name} loss needs {domain.domain}")


def weighted_sum(values: np.ndarray, weights: np.ndarray | None) -> float:
    """NumPy adds in pairs, so that float32 loses no more here than it did in each value."""
    return float((values if weights is None else values * weights).sum())
