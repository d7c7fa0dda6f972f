"""What a fit learns besides its factors, under a prior."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .algebra import Factors


class Prior(NamedTuple):
    """Each mode's rows are drawn from a Gaussian, and each cell has Gaussian noise. A fixed mode has zeros."""

    noise: float  #: the standard deviation of a cell
    means: np.ndarray  #: (modes, rank)
    covariances: np.ndarray  #: (modes, rank, rank)
    variances: Factors  #: of each factor entry, given the data

    def rescaled(self, multipliers: np.ndarray, order: np.ndarray) -> Prior:
        """For factors whose columns were multiplied by ``multipliers``, (modes, rank), and then put in ``order``."""
        covariances = self.covariances * multipliers[:, :, None] * multipliers[:, None, :]
        variances = [(mode * factors**2)[:, order] for mode, factors in zip(self.variances, multipliers)]
        return Prior(self.noise, (self.means * multipliers)[:, order], covariances[:, order][:, :, order], variances)
