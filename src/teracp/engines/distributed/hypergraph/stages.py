"""The nonzeros are gathered into groups, whole groups are dealt to the parts, and single nonzeros then move."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .annealing import anneal
from .clustering import groups_of
from .coarse import parts_of_groups
from .pattern import Pattern, Sample

IMBALANCE = 0.025  # of the largest part's nonzeros, over the mean
GROUPS_IN_A_PART = 32  # at least. Fewer are harder to balance, and more take longer to deal


def assign(coords: np.ndarray, shape: Sequence[int], parts: int, seed: int) -> np.ndarray:
    """Each nonzero's part."""
    if parts == 1 or len(coords) <= parts:
        return np.arange(len(coords)) % parts
    rng, pattern = np.random.default_rng(seed), Pattern.of(coords, shape)
    sample = Sample.of(pattern)
    groups = groups_of(pattern, sample, -(-len(coords) // (GROUPS_IN_A_PART * parts)))
    assigned = parts_of_groups(groups, sample, parts, IMBALANCE, rng)[groups]
    del groups, sample
    most = max(int((1 + IMBALANCE) * len(coords) / parts), -(-len(coords) // parts))
    anneal(pattern, assigned, parts, most, rng)
    return assigned
