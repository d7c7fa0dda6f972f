"""The variance of each entry of a row, when the others are unknown too."""

from __future__ import annotations

import numpy as np

from ..machine.arrays import namespace, on_card
from .update import COMPILED_NUMBERS, OWN_SHIFT


def inverse_diagonals(systems: np.ndarray) -> np.ndarray:
    """Of a stack of positive definite matrices."""
    if systems.size >= COMPILED_NUMBERS and not on_card(systems):
        from . import cholesky

        return cholesky.inverse_diagonals(systems, OWN_SHIFT)
    shifted = systems * (1 + OWN_SHIFT * namespace(systems).eye(systems.shape[-1]))
    return np.linalg.inv(shifted).diagonal(axis1=1, axis2=2)
