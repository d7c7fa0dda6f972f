"""A dense tensor in memory with NaN in its missing cells.

Its error, its gradient and its compression are all products of the residual, which is zero in the gaps,
so they copy nothing. Only each row's own normal equations need a copy, and the pattern of the gaps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from ...core.algebra import Factors
from ...core.seams import Engine, Problem, Slope, Survey, UncertainEngine
from ...machine.arrays import beside, host, inverse, namespace
from ...machine.threads import spans
from ..masked import MaskedProblem, pattern_columns
from .engine import UNSURVEYED, DenseProblem, Stored
from .products import Products, piece, without_nan
from .residual import Panel, Residual, known_energies


def masked(
    stored: Stored, survey: Survey, rank: int, uncertain: bool, products: Products, room: int, textbook: bool = False
) -> MaskedProblem:
    """The problem with each row's own equations. ``room`` is the working memory of each of its two engines."""
    data, by_mode = stored.data, inverse(stored.modes)
    filled = data.copy()
    for part in spans(data.size, piece(data)):
        without_nan(filled.reshape(-1)[part])
    values = DenseProblem(Stored(filled.transpose(by_mode), data.dtype), rank, products, room, textbook, survey)
    known = Stored((data == data).transpose(by_mode), np.dtype(bool))
    pattern = DenseProblem(known, pattern_columns(rank, uncertain), products, room, textbook, UNSURVEYED)

    def residual(factors: Factors) -> float:
        return Residual(data, stored.by_axis(factors), products, 1 / survey.scale, gaps=True).error2()

    return MaskedProblem(values, pattern, survey.coverage, residual)


class GapsProblem(Problem):
    """``by_rows`` makes the masked problem, if a solver ever asks for an engine. It is None without the memory."""

    name = "dense, on the residual"

    def __init__(
        self, stored: Stored, survey: Survey, products: Products, by_rows: Callable[[], Problem] | None
    ) -> None:
        self.stored, self.survey, self.products = stored, survey, products
        self.shape, self.dtype, self.entries = stored.array().shape, stored.data.dtype, stored.data.size
        self.order, self.has_rows, self._make_by_rows = stored.modes, by_rows is not None, by_rows

    @functools.cached_property
    def _by_rows(self) -> Problem:
        assert self._make_by_rows is not None
        return self._make_by_rows()

    def engine(self, factors: Factors) -> Engine:
        return self._by_rows.engine(factors)

    def uncertain_engine(self, factors: Factors) -> UncertainEngine:
        return self._by_rows.uncertain_engine(factors)

    def _less(self, factors: Factors, cut: int | None = None) -> Residual:
        return Residual(self.stored.data, self.stored.by_axis(factors), self.products, 1 / self.scale, True, cut)

    def residual(self, factors: Factors) -> float:
        return self._less(factors).error2()

    def slope(self, factors: Factors) -> Slope:
        error2, gradients = self._less(factors).slope()
        return Slope(error2, self.stored.by_mode([host(gradient) for gradient in gradients]))

    def known_energies(self, factors: Factors) -> np.ndarray:
        return known_energies(self.stored.data, self.stored.by_axis(factors), self.products)

    def filled(self, guess: Factors, cut: int) -> Filled:
        return Filled(self._less(guess, cut))


class Filled:
    """The tensor with a model's values in its gaps, as a matrix U of its leading axes by the others.

    That is the residual plus the model, so a product with it is the sum of two.
    """

    def __init__(self, residual: Residual) -> None:
        self._residual = residual

    def _times(self, panel: Panel, basis: np.ndarray, model_times_basis: np.ndarray) -> np.ndarray:
        product = self._residual.serial.contract(panel.difference[:, :, None], basis)[:, :, 0]
        return product.T + panel.left @ model_times_basis

    def _placed(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        right = self._residual.right
        basis = beside(np.ascontiguousarray(basis, right.dtype), right)
        return basis, right @ basis

    def covariance(self, basis: np.ndarray) -> np.ndarray:
        """``U.T @ U @ basis``."""
        residual, placed = self._residual, self._placed(basis)

        def share(panels: Iterator[Panel]) -> np.ndarray:
            total = namespace(residual.right).zeros(basis.T.shape)
            for panel in panels:
                product = self._times(panel, *placed)
                total += residual.serial.contract(panel.difference[None], product)[:, 0]
                total += (product.T @ panel.left) @ residual.right
            return host(total)

        return np.sum(residual.each_share(share), axis=0).T

    def times(self, basis: np.ndarray) -> np.ndarray:
        """``U @ basis``."""
        matrix, placed = self._residual.matrix, self._placed(basis)
        product = namespace(matrix).empty((len(matrix), basis.shape[1]), matrix.dtype)

        def share(panels: Iterator[Panel]) -> None:
            for panel in panels:
                product[panel.rows] = self._times(panel, *placed)

        self._residual.each_share(share)
        return product
