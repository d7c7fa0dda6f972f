"""``split_half``."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..analysis.split_half import SplitHalf, compare_halves
from ..core.alignment import mode_order
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.given import factors_on
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use
from . import weights as cell_weights
from .cp import cp
from .preprocess import check_start
from .refit import own_options, refuse_one_fit_options


def split_half(
    X: Any, rank: int | Model, mode: int | str = 0, *, split: str = "random", seed: int = 0, **options: Any
) -> SplitHalf:
    """Fit two halves of the slices along ``mode``, each from scratch, and compare their other modes.

    Args:
        rank: the number of components, or a model, whose rank, loss, constraints and preprocessing are then used.
        split: "random", "alternate" for every other slice, or "blocks" for the first half against the second.
        options: for ``cp``.
    """
    refuse_one_fit_options(options, "split_half")
    data, axes = as_tensor(X)
    weights = cell_weights.checked(options.get("cell_weights"), data, axes)
    axes = rows_in_use(data)[1] if isinstance(data, SparseTensor) else axes
    if isinstance(rank, Model):
        if rank.info.weighted and weights is None:
            raise ValueError("the model was fitted with cell_weights, which it does not keep: give them again")
        options = _on_modes(rank, axes) | options
        rank = rank.rank
    components = rank
    check_start(options.get("init"), options.get("center"), options.get("scale"), axes)

    def fit(half: Any, mode: int, rows: np.ndarray) -> Model:
        own = dict(options)
        if not isinstance(init := options.get("init"), str | None):
            own["init"] = _rows_of(init, axes, components, mode, rows)
        if weights is not None:
            own["cell_weights"] = _weights_of(weights, data, mode, rows)
        return cp(half, components, seed=seed, **own)

    return compare_halves(X, mode, split, seed, fit)


def _on_modes(model: Model, axes: Axes) -> dict[str, Any]:
    """A model's options, for data that may have its modes in another order. Only fixed modes keep their factors."""
    places, options = mode_order(model.axes, axes), own_options(model)
    for name in ("nonneg", "fixed", "center", "scale"):
        options[name] = [places[mode] for mode in options[name]]
    options["constraints"] = {places[mode]: some for mode, some in options["constraints"].items()}
    if options["fixed"]:
        _, factors = factors_on(model, axes, "the model", model.rank, options["fixed"])
        options["init"] = None, [factor if place in options["fixed"] else None for place, factor in enumerate(factors)]
    return options


def _weights_of(weights: np.ndarray, data: Any, mode: int, rows: np.ndarray) -> np.ndarray:
    if isinstance(data, SparseTensor):
        return weights[np.isin(data.coords[:, mode], rows)]
    return weights if weights.shape[mode] == 1 else weights.take(rows, mode)


def _rows_of(init: Any, axes: Axes, rank: int, mode: int, indices: np.ndarray) -> Any:
    """A start that is cut down to some slices. Labels see to that where it has them."""
    if isinstance(init, Model) and init.axes.labelled(mode) and init.modes == axes.names:
        return init
    weights, factors = factors_on(init, axes, "init", rank)
    factors[mode] = factors[mode][axes.rows_of_indices(mode, indices)]
    return weights, [None if np.isnan(factor).any() else factor for factor in factors]
