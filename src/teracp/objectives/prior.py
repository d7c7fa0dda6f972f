"""The Gaussian that one mode's rows are drawn from, and how it is learned from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

ROWS_PER_COLUMN = 3  # with fewer, correlations between columns are mostly chance
LEAST_EIGENVALUE = 1e-10  # of the correlations, since rows may lie in a subspace
LEAST_VARIANCE = 1e-30  # over the largest mean square: a column may be constant, or zero


class RowSums(NamedTuple):
    """Over the rows with known cells, each of which is a mean and its entries' variances."""

    rows: float
    offsets: np.ndarray  #: of the means from ``centre``
    scatter: np.ndarray  #: of those offsets, with the variances on its diagonal
    log_variances: float
    centre: np.ndarray

    @property
    def mean_squares(self) -> np.ndarray:
        """Of each column."""
        return (self.scatter.diagonal() + 2 * self.centre * self.offsets) / self.rows + self.centre**2


class Gaussian:
    def __init__(self, mean: np.ndarray, covariance: np.ndarray) -> None:
        floor = max(LEAST_VARIANCE * float((mean**2 + covariance.diagonal()).max()), np.finfo(np.float64).tiny ** 0.5)
        deviations = np.sqrt(covariance.diagonal().clip(min=floor))
        sizes = np.outer(deviations, deviations)
        correlations = covariance / sizes
        np.fill_diagonal(correlations, 1 + LEAST_EIGENVALUE)
        self.mean, self.covariance = mean, correlations * sizes
        self.precision = np.linalg.inv(correlations) / sizes
        self._log_determinant = np.linalg.slogdet(correlations)[1] + 2 * np.log(deviations).sum()

    @classmethod
    def learned(cls, sums: RowSums, most: np.ndarray) -> Gaussian:
        """The one from which these rows diverge least, with variances of ``most`` at most."""
        shift = sums.offsets / sums.rows
        covariance = sums.scatter / sums.rows - np.outer(shift, shift)
        if sums.rows <= ROWS_PER_COLUMN * len(shift):
            covariance = np.diag(covariance.diagonal())
        narrowing = np.sqrt(most / np.maximum(covariance.diagonal(), most))
        return cls(sums.centre + shift, covariance * np.outer(narrowing, narrowing))

    def divergence(self, sums: RowSums) -> float:
        """Kullback and Leibler's, of the rows from this, in nats."""
        shift = self.mean - sums.centre
        crossed = np.outer(shift, sums.offsets)
        scatter = sums.scatter - crossed - crossed.T + sums.rows * np.outer(shift, shift)
        sizes = sums.rows * (self._log_determinant - len(shift)) - sums.log_variances
        return max(float(np.vdot(self.precision, scatter) + sizes) / 2, 0.0)
