"""A CP model's data, and the account of its fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ..machine import memory
from .algebra import Factors, reconstruct
from .axes import Axes
from .links import LINKS
from .preprocessing import Preprocessing, Where
from .prior import Prior


@dataclass
class FitInfo:
    """How a fit went."""

    rel_error: float  #: |X - M| / |X| over the known cells, for the expected values M of the returned model
    stop_reason: str  #: such as "converged"
    history: list[float]  #: the relative error after each iteration on the data
    times: list[float]  #: seconds from the call to the end of each of those iterations
    method: str
    engine: str
    seconds: dict[str, float]  #: by phase
    norm: float  #: of the known cells
    #: Seconds and relative error after each iteration on a compressed copy, before those on the data.
    lead_in: list[list[float]] = field(default_factory=list)
    seed: int = 0
    device: str = "cpu"
    starts: int = 1
    agreeing: int = 1  #: starts that reached the best error
    nnz: int | None = None  #: listed cells of sparse input
    absent: str | None = None  #: what unlisted cells of sparse input were taken as
    known: int | None = None  #: known cells, where some are missing
    passes: float | None = None  #: entries read over the tensor's size, out of core
    bytes_folded: int | None = None  #: sent between processes in one sweep's folds
    replicas: int | None = None
    replicas_kept: int | None = None
    nonneg: list[int] = field(default_factory=list)
    fixed: list[int] = field(default_factory=list)
    ridge: float = 0.0
    constraints: list[dict[str, Any]] | None = None  #: each has its "mode", its "text", and its settings
    prior: bool | None = None  #: True if one was learned, False if that was turned off, and None if none was needed
    unknown: list[list[int]] = field(default_factory=list)  #: by mode, if there are any: rows with no known cell
    loss: str = "squared"
    loss_settings: dict[str, Any] | None = None  #: such as a threshold, whether it was given or estimated
    link: str = "identity"  #: how the tensor's entries give expected values
    weighted: bool = False  #: whether cells had weights
    deviance: float | None = None  #: under another loss or with weights: the counterpart of the squared error
    null_deviance: float | None = None  #: the same for the best constant
    shrinkage: float | None = None  #: the strength of such a fit's prior, if it had one
    objective: float | None = None  #: what was minimised, penalties included
    objectives: list[float] = field(default_factory=list)  #: the same after each iteration on the data
    warnings: list[str] = field(default_factory=list)

    @property
    def fit(self) -> float:
        return 1 - self.rel_error

    @property
    def deviance_explained(self) -> float | None:
        """1 for a perfect model, and 0 for the best constant. None for plain least squares, and for constant data."""
        return 1 - self.deviance / self.null_deviance if self.deviance is not None and self.null_deviance else None

    @property
    def iterations(self) -> int:
        return len(self.history)


@dataclass(eq=False, repr=False)
class Model:
    """The sum over r of ``weights[r]`` times the outer product of the factors' columns r."""

    weights: np.ndarray
    factors: Factors
    axes: Axes
    info: FitInfo
    prior: Prior | None = None  #: of the factors as they are here, if the fit learned one
    loss: Any = None  #: the user's own ``Loss``, if the fit had one. A file keeps only what ``info`` says of it
    preprocessing: Preprocessing | None = None  #: what was taken out of the data, whose rest the factors model

    @classmethod
    def of(cls, weights: np.ndarray, factors: Factors) -> Self:
        """A model from elsewhere, as it is. Its error is unknown."""
        return cls(
            weights,
            factors,
            Axes.of(tuple(map(len, factors))),
            FitInfo(math.nan, "given", [], [], "", "", {}, math.nan),
        )

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.factors))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, place: int) -> Any:
        return (self.weights, self.factors)[place]

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's. A mode of raw ids has fewer factor rows: see ``labels``."""
        return self.axes.shape

    @property
    def modes(self) -> tuple[str, ...] | None:
        return self.axes.names

    @property
    def labels(self) -> tuple[np.ndarray | None, ...]:
        """For each mode, the label of each factor row, or None."""
        return self.axes.labels

    def unknown_rows(self, mode: int) -> np.ndarray:
        """The rows whose slice had no known cell. Their loadings are zeros that stand for nothing."""
        return np.array(self.info.unknown[mode] if self.info.unknown else [], np.int64)

    def loadings(self, mode: int) -> np.ndarray:
        """A copy of a factor, with NaN in its unknown rows."""
        factor = self.factors[mode].copy()
        factor[self.unknown_rows(mode)] = np.nan
        return factor

    def expected(self, entries: np.ndarray) -> np.ndarray:
        """The expected values of cells in which the CP tensor has these entries."""
        return LINKS[self.info.link].expected(entries)

    def expected_at(self, entries: np.ndarray, where: Where) -> np.ndarray:
        """The same for certain cells, with their means and scales put back. ``entries`` may be overwritten."""
        expected = self.expected(entries)
        return self.preprocessing.undo(expected, where) if self.preprocessing else expected

    def to_dense(self) -> np.ndarray:
        """Every expected value, over the rows that the model keeps.

        It is NaN in a slice that had no known cell, and in such a fiber along a centred mode.
        """
        memory.require(math.prod(self.axes.kept) * self.weights.itemsize, memory.budget(None), "the dense array")
        first, *others = map(self.loadings, range(len(self.factors)))
        return self.expected_at(reconstruct([first * self.weights, *others]), (slice(None),) * len(self.factors))
