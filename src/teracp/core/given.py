"""A model that a user gives, from this library or another, checked and put on some data's rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import checks
from .algebra import Factors
from .alignment import lacking, mode_order, row_map
from .axes import Axes, label_array
from .model import Model


class Given(NamedTuple):
    weights: np.ndarray
    factors: list[np.ndarray | None]  #: None for a mode that was left out
    axes: Axes


def given_model(model: Any, name: str, rank: int | None = None) -> Given:
    """A model, pyttb's ``ktensor``, tensortools' ``KTensor``, or a pair ``(weights, factors)``."""
    weights, matrices = _parts(model, name)
    factors: list[np.ndarray | None] = []
    for mode, matrix in enumerate(matrices):
        factor = None if matrix is None else checks.real_array(matrix, f"factor {mode} of {name}")
        if factor is not None:
            if factor.ndim != 2 or not factor.size:
                raise ValueError(f"factor {mode} of {name} has shape {factor.shape}, and must be a matrix")
            rank = rank or factor.shape[1]
            if factor.shape[1] != rank:
                raise ValueError(f"factor {mode} of {name} has shape {factor.shape}, not {(len(factor), rank)}")
        factors.append(factor)
    weights = np.ones(rank or 0) if weights is None else checks.real_array(weights, f"the weights of {name}")
    if rank and weights.shape != (rank,):
        raise ValueError(f"{name} has {weights.size} weights, not {rank}")
    return Given(weights, factors, model.axes if isinstance(model, Model) else _axes_of(matrices))


def _parts(model: Any, name: str) -> tuple[Any, Sequence[Any]]:
    if hasattr(model, "factor_matrices"):  # pyttb
        return model.weights, model.factor_matrices
    if hasattr(model, "factors") and not hasattr(
        model, "weights"
    ):  # tensortools' KTensor, or the result that holds one
        return None, list(model.factors)
    try:
        weights, factors = model
        if np.ndim(weights) <= 1 and isinstance(factors, Sequence | np.ndarray):
            return weights, list(factors)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be a model or a pair (weights, factors)")


def _axes_of(matrices: Sequence[Any]) -> Axes:
    """A factor that is a pandas frame, as ``to_frames`` gives, brings its index as labels and that index's name."""
    indexes = [matrix.index if hasattr(matrix, "iloc") else None for matrix in matrices]
    labels = [
        None if index is None or type(index).__name__ == "RangeIndex" else label_array(index) for index in indexes
    ]
    names = [str(getattr(index, "name", None) or f"mode {mode}") for mode, index in enumerate(indexes)]
    shape = tuple(0 if matrix is None else len(matrix) for matrix in matrices)
    return Axes(shape, tuple(names), tuple(labels))


def factors_on(model: Any, axes: Axes, name: str, rank: int, fixed: Collection[int] = ()) -> tuple[np.ndarray, Factors]:
    """The weights, and the factors on the modes and rows of ``axes``. A row that the model lacks is NaN.

    Rows are copied bit for bit. A mode among ``fixed`` may lack none.
    """
    weights, given, own = given_model(model, name, rank)
    if len(given) != len(axes.shape):
        raise ValueError(f"{name} must hold one factor matrix for each of the {len(axes.shape)} modes")
    factors = []
    for place, mode in enumerate(np.argsort(mode_order(own, axes)).tolist()):
        factor = given[mode]
        if factor is None:
            if place in fixed:
                raise ValueError(f"{axes.name(place)} is fixed, but {name} has no factor for it")
            factor = np.full((axes.kept[place], rank), np.nan)
        elif (rows := row_map(own, mode, axes, place)) is not None:
            if place in fixed and (rows < 0).any():
                reason = lacking(own, mode, axes, place, int(np.argmin(rows)))
                raise ValueError(f"{axes.name(place)} is fixed, but in {name} it {reason}")
            factor = factor[rows]
            factor[rows < 0] = np.nan
        factors.append(factor)
    return weights, factors
