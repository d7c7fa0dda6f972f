"""The nonzeros are gathered into groups, whole groups are dealt to the parts, and single nonzeros then move."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....core.sorting import sort_order, take
from ..directory import Alone
from ..partitioners import grid, uses
from .annealing import anneal
from .clustering import groups_of
from .coarse import parts_of_groups
from .pattern import Pattern, Sample

IMBALANCE = 0.025  # of the largest part's nonzeros, over the mean
GROUPS_IN_A_PART = 32  # at least. Fewer are harder to balance, and more take longer to deal
# Where every row meets most others, there are no groups to find and the grid is hard to beat. Annealing takes a
# tenth or so from its volume there, so it is tried as a second start if it is within this factor of the first result.
GRID_MAY_WIN = 1.25


def assign(coords: np.ndarray, shape: Sequence[int], parts: int, seed: int) -> np.ndarray:
    """Each nonzero's part."""
    if parts == 1 or len(coords) <= parts:
        return np.arange(len(coords)) % parts
    rng, pattern = np.random.default_rng(seed), Pattern.of(coords, shape)
    most = max(int((1 + IMBALANCE) * len(coords) / parts), -(-len(coords) // parts))
    found, volume = _from_groups(pattern, parts, most, rng)
    layered = grid(coords, shape, parts, Alone())
    pairs = sum(len(uses(column, layered, parts)[0]) for column in coords.T)
    if pairs - np.count_nonzero(pattern.degrees) >= GRID_MAY_WIN * volume:
        return found
    layered = layered.astype(np.int32)
    return layered if anneal(pattern, layered, parts, most, rng) < volume else found


def _from_groups(pattern: Pattern, parts: int, most: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Each nonzero's part, and the volume."""
    coords, sample = pattern.coords, Sample.of(pattern)
    groups = groups_of(pattern, sample, -(-len(coords) // (GROUPS_IN_A_PART * parts)))
    dealt = parts_of_groups(groups, sample, parts, IMBALANCE, rng)
    order = sort_order([groups], [len(dealt)])  # group by group, the rows at hand stay in the cache
    ordered = np.repeat(dealt, np.bincount(groups))
    del groups, sample
    volume = anneal(pattern._replace(coords=take(coords, order, coords.dtype)), ordered, parts, most, rng)
    assigned = np.empty_like(ordered)
    assigned[order] = ordered
    return assigned, volume
