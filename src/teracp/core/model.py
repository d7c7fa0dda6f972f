"""A CP model's data, and the account of its fit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ..machine import memory
from ..machine.arrays import plain
from . import checks
from .algebra import Factors, evaluate, reconstruct
from .axes import Axes


@dataclass
class FitInfo:
    """How a fit went."""

    rel_error: float  #: |X - M| / |X| over the known cells, measured on the returned model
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
    warnings: list[str] = field(default_factory=list)

    @property
    def fit(self) -> float:
        return 1 - self.rel_error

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

    def rows(self, cells: Any) -> np.ndarray:
        """The factor rows of cells given as ``predict`` takes them. An id that was not in use is -1."""
        order = len(self.shape)
        if isinstance(cells, Mapping) or hasattr(cells, "columns"):
            named = {
                self.axes.number(key): cells[key] for key in getattr(cells, "columns", cells) if self._is_mode(key)
            }
            if absent := [self.axes.name(mode) for mode in range(order) if mode not in named]:
                raise ValueError(f"labels are needed for {', '.join(absent)}")
            arrays = (np.asarray(named[m], None if hasattr(named[m], "dtype") else object) for m in range(order))
            found = [self.axes.rows_of_labels(m, np.atleast_1d(array)) for m, array in enumerate(arrays)]
        elif (array := np.atleast_2d(plain(cells))).dtype.kind in "OUTM" and array.shape[1:] == (order,):
            found = [self.axes.rows_of_labels(mode, array[:, mode]) for mode in range(order)]
        else:
            coords, _ = checks.coordinates(array, self.shape)
            found = [self.axes.rows_of_indices(mode, coords[:, mode]).astype(np.int64) for mode in range(order)]
        return np.stack(np.broadcast_arrays(*found), axis=1)

    def _is_mode(self, key: Any) -> bool:
        return not isinstance(key, str) or key in (self.modes or ())

    def predict(self, cells: Any) -> np.ndarray:
        """The model's value in some cells.

        ``cells`` is an (entries, order) array of zero-based indices. Or it gives labels: a dict or data
        frame with a column per mode, or rows that hold some text, such as ``[("UA", "ORD", 7, 1)]``.
        """
        rows = self.rows(cells)
        unused = (rows < 0).any(axis=1)
        if unused.any() and self.info.absent == "missing":
            raise ValueError(f"cell {np.argmax(unused)} has an id that the data never had, so nothing is known of it")
        return np.where(unused, 0, evaluate(self.factors, rows, self.weights))

    def to_dense(self) -> np.ndarray:
        """The whole tensor, over the rows that the model keeps."""
        memory.require(math.prod(self.axes.kept) * self.weights.itemsize, memory.budget(None), "the dense array")
        return reconstruct([self.factors[0] * self.weights, *self.factors[1:]])
