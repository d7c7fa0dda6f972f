"""The CP model, and the account of its fit."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import checks
from .algebra import Factors, evaluate, reconstruct
from .axes import Axes
from .machine import memory
from .machine.arrays import plain

STOP_REASONS = {
    "converged": "converged",
    "exact": "the fit is exact, to rounding",
    "max_iter": "hit max_iter before converging",
    "passes": "used all its passes before converging",
    "interrupted": "interrupted before converging",
    "given": "not fitted here",
    "complete": "the method ran to its end",
}


@dataclass
class FitInfo:
    """How a fit went."""

    rel_error: float  #: |X - M| / |X| over the known cells, measured on the returned model
    stop_reason: str  #: a key of STOP_REASONS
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
class CPModel:
    """The sum over r of ``weights[r]`` times the outer product of the factors' columns r.

    It unpacks as ``weights, factors``, so TensorLy's functions take it. A fitted model has unit
    columns and descending weights, and in every mode but one each column's largest entry is positive.
    """

    weights: np.ndarray
    factors: Factors
    axes: Axes
    info: FitInfo

    @classmethod
    def of(cls, weights: np.ndarray, factors: Factors) -> CPModel:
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned .npz (or .ktensor text), atomically. ``teracp.load_model`` reads it."""
        from .io.model_file import save_model

        save_model(self, path)

    def transform(self, X: Any, mode: int | str = 0) -> np.ndarray:
        """The factor rows of new slices along ``mode``, under the constraints of the fit.

        ``X`` has the model's other modes. One slice without that mode gives one row.
        """
        from .analysis.projection import transform

        return transform(self, X, mode)

    def residuals(self, X: Any, mode: int | str = 0) -> np.ndarray:
        """The norm of ``X - M`` in each slice along ``mode``, over the known cells. Large ones are outliers."""
        from .analysis.projection import residuals

        return residuals(self, X, mode)

    def recommend(self, given: Mapping[Any, Any], mode: int | str | None = None, n: int = 10, known: Any = None) -> Any:
        """The ``n`` rows of ``mode`` with the highest values, as a pandas Series by label.

        ``given`` maps other modes to a label each, and modes that it omits are summed over. Rows that
        the SparseTensor ``known`` lists together with those labels are left out.
        """
        from .analysis.frames import recommend

        return recommend(self, given, mode, n, known)

    def top(self, n: int = 10, mode: int | str | None = None) -> Any:
        """A data frame of the ``n`` largest loadings, by magnitude, of each component in each mode."""
        from .analysis.frames import top

        return top(self, n, mode)

    def to_frames(self) -> dict[str, Any]:
        """Each factor as a data frame with its labels, by the mode's name."""
        from .analysis.frames import to_frames

        return to_frames(self)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """One table of the weights and of every factor row, with its mode and label."""
        from .analysis.frames import to_csv

        to_csv(self, path)

    def plot(self, components: Sequence[int] | None = None, figure: Any = None) -> Any:
        """A matplotlib figure with a row for each component (the first 24 by default) and a panel for each mode."""
        from .analysis.plots import MOST_COMPONENTS, plot_components

        chosen = range(min(self.rank, MOST_COMPONENTS)) if components is None else components
        return plot_components(self, [checks.whole(c, "a component", 0, self.rank - 1) for c in chosen], figure)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the fit, the weights and the components."""
        from .analysis.report import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        title, facts = self.summary()
        return "\n".join([title, *(f"  {key:9}{text}" for key, text in facts)])

    def summary(self) -> tuple[str, list[tuple[str, str]]]:
        """A title, and named facts."""
        info, names = self.info, self.modes
        sizes = " x ".join(f"{n:,}" + (f" {names[mode]}" if names else "") for mode, n in enumerate(self.shape))
        lines = {"fit": f"{info.fit:.6f} (relative error {info.rel_error:.6g})"}
        lines["stopped"] = f"{STOP_REASONS[info.stop_reason]}, after {_counted(info.iterations, 'iteration')}"
        lines["stopped"] += f" and {sum(info.seconds.values()):.2f} s"
        lines["method"] = f"{info.method}; {info.engine}" + f"; on {info.device}" * (info.device != "cpu")
        if info.nnz is not None:
            lines["data"] = f"{info.nnz:,} listed cells; the others are taken as {info.absent}"
        elif info.known is not None:
            lines["data"] = f"{info.known:,} known cells; the others are missing"
        if info.starts > 1:
            lines["starts"] = f"{info.agreeing} of {info.starts} reached the best error"
        if info.passes is not None:
            lines["passes"] = f"{info.passes:.3g}"
        if info.replicas is not None:
            lines["replicas"] = f"{info.replicas_kept} of {info.replicas} kept"
        rules = [
            f"{word} in {', '.join(map(self.axes.name, modes))}"
            for word, modes in (("non-negative", info.nonneg), ("fixed", info.fixed))
            if modes
        ]
        if rules or info.ridge:
            lines["factors"] = "; ".join(rules + [f"ridge {info.ridge:g}"] * bool(info.ridge))
        lines = {} if info.stop_reason == "given" else lines
        lines["weights"] = " ".join(f"{weight:.5g}" for weight in self.weights[:12]) + " ..." * (self.rank > 12)
        return f"CP model of rank {self.rank} for {sizes}", [
            *lines.items(),
            *(("warning", text) for text in info.warnings),
        ]


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
