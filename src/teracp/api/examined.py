"""The methods with which a model is checked and shown."""

from __future__ import annotations

import abc
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.algebra import Factors
from ..core.model import Model
from .fit import fit
from .options import Options
from .refit import own_options, refuse_one_fit_options

if TYPE_CHECKING:
    from ..analysis.bootstrap import Intervals


class Examined(Model, abc.ABC):
    @abc.abstractmethod
    def transform(self, X: Any, mode: int | str = 0) -> np.ndarray:
        """The factor rows of new slices."""

    def core_consistency(self, X: Any) -> float:
        """100 if the components act alone in ``X``, as CP says, and far less if there are too many.

        It is NaN where the core, of rank ** order entries, would be too large.
        """
        from ..analysis.consistency import core_consistency

        return core_consistency(self, X)

    def leverage(self, mode: int | str = 0) -> Any:
        """How much each row steers the model, from 0 to 1, as a pandas Series by label. They sum to the rank."""
        import pandas as pd

        from ..analysis.frames import row_index
        from ..analysis.outliers import leverage

        mode = self.axes.number(mode)
        return pd.Series(leverage(self, mode), row_index(self, mode), name="leverage")

    def outliers(self, X: Any, mode: int | str = 0) -> Any:
        """A data frame with a row for each slice of ``X`` along ``mode``, by label. The slices may be new.

        ``score`` is the slice's misfit against what its size and the loss would lead one to expect, in standard
        deviations: larger is odder. ``residual`` is as ``residuals`` gives it. ``leverage`` is its row's.
        """
        from ..analysis.outliers import outliers

        return outliers(self, X, mode, self.transform)

    def odd_cells(self, X: Any, n: int = 10, mode: int | str = 0) -> Any:
        """A data frame of the ``n`` most surprising cells, by their labels: ``value``, ``expected`` and ``score``.

        ``X`` may have new slices along ``mode``.
        """
        from ..analysis.odd_cells import odd_cells
        from ..analysis.placing import placed

        return odd_cells(placed(self, X, self.axes.number(mode), self.transform), n)

    def bootstrap(
        self,
        X: Any,
        mode: int | str | None = None,
        *,
        repeats: int = 200,
        level: float = 0.95,
        seed: int = 0,
        **options: Any,
    ) -> Intervals:
        """Intervals for the loadings and weights, from refits of resampled data under the model's own options.

        Args:
            X: the data that was fitted.
            mode: resample this mode's slices, which then has no intervals. By default each cell's noise is drawn
                anew, which takes the cells' errors to be independent.
            options: more for ``cp``, such as ``threads`` or ``tol``.
        """
        refuse_one_fit_options(options, "bootstrap")
        mode = None if mode is None else self.axes.number(mode)
        if self.info.weighted or "cell_weights" in options:
            raise ValueError("bootstrap cannot honour cell_weights")
        settings: dict[str, Any] = own_options(self) | {"progress": False} | options
        if mode is None and self.info.loss != "squared" and "prior" not in options:
            settings["prior"] = False  # the new data comes from a model that the prior has shrunk once already
        for constraint in settings["constraints"].get(mode, ()):
            if not constraint.by_row:
                raise ValueError(f"{constraint.name} ties that mode's slices together, so they cannot be resampled")

        def refit(data: Any, factors: Factors) -> Model:
            model, interrupted = fit(data, self.rank, Options(init=(self.weights, factors), **settings))
            if interrupted or model is None:
                raise KeyboardInterrupt
            return model

        from ..analysis.bootstrap import bootstrap

        return bootstrap(self, X, mode, repeats, level, seed, refit)

    def plot(
        self,
        components: Sequence[int] | None = None,
        figure: Any = None,
        *,
        kinds: Mapping[Any, str] | None = None,
        overlay: bool = False,
        color: Mapping[Any, Any] | None = None,
        map: Any = None,
    ) -> Any:
        """A matplotlib figure with a row for each component (the first 24 by default) and a panel for each mode.

        Args:
            kinds: by mode, "line", "bars", "points", or "top" for the largest loadings. By default it is chosen.
            overlay: draw up to 10 components in one row.
            color: by mode, a value for each row, such as ``{"trial": cues}``. A dict or a Series goes by label.
            map: two modes to draw as one map, up and across; or True for the two continuous ones. By default,
                latitude and longitude.
        """
        from ..analysis.plots import plot_components

        return plot_components(self, components, figure, kinds=kinds, overlay=overlay, color=color, map=map)

    def plot_influence(self, X: Any, mode: int | str = 0, figure: Any = None) -> Any:
        """A figure of each slice's ``outliers`` score against its leverage, with the worst named."""
        from ..analysis.validation_plots import plot_influence

        return plot_influence(self, self.axes.number(mode), self.outliers(X, mode), figure)

    def report(self, path: str | os.PathLike[str], X: Any = None, mode: int | str | None = None) -> None:
        """Write one self-contained HTML page: the fit, the weights and the components.

        Given the data, it adds core consistency, and residuals and outliers along every mode. With ``mode`` it
        shows them along that mode alone, whose slices may then be new.
        """
        from ..analysis.placing import placed
        from ..analysis.report import write_report

        if X is None and mode is not None:
            raise ValueError("mode says where to look for outliers, so it needs the data")
        modes = range(len(self.shape)) if mode is None else [self.axes.number(mode)]
        write_report(self, path, None if X is None else {m: placed(self, X, m, self.transform) for m in modes})
