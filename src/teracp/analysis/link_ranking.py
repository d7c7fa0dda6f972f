"""How well models pick held-out nonzeros from among the cells around them.

In very sparse counts, the squared error is that of a few heavy cells, and is blind to this.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ..core.algebra import evaluate
from ..core.model import Model
from .validation import SURE

CELLS, RIVALS = 2000, 24  # each rival differs from its cell in the same one mode
SPARSE = 0.02  # share of nonzeros above which the rivals are too often nonzeros themselves
BETTER = 1.1  # times the mean reciprocal place, for a gain to matter


def link_places(models: Mapping[int, Model], held: np.ndarray, seed: int) -> dict[int, np.ndarray]:
    """By rank, the reciprocal place of some held cells among their rivals. Ties count against a cell."""
    rng, shape = np.random.default_rng(seed), np.array(next(iter(models.values())).axes.kept)
    cells = held[rng.choice(len(held), min(len(held), CELLS), replace=False)].astype(np.int64)
    modes = rng.choice(len(shape), len(cells), p=np.log(shape + 1) / np.log(shape + 1).sum())
    lineups = np.repeat(cells[:, None], 1 + RIVALS, axis=1)
    lineups[np.arange(len(cells)), 1:, modes] = rng.integers(shape[modes, None], size=(len(cells), RIVALS))
    places = {}
    for rank, model in models.items():
        factors = model.preprocessing.unscaled(model.factors) if model.preprocessing else model.factors
        entries = evaluate(factors, lineups.reshape(-1, len(shape)), model.weights).reshape(-1, 1 + RIVALS)
        places[rank] = 1 / (entries >= entries[:, :1]).sum(axis=1)
    return places


def higher_ranks_link_better(places: Mapping[int, np.ndarray], rank: int) -> bool:
    ours = places.get(rank, np.empty(0))
    return len(ours) > 1 and any(
        theirs.mean() > BETTER * ours.mean()
        and (theirs - ours).mean() > SURE * (theirs - ours).std() / math.sqrt(len(ours))
        for higher, theirs in places.items()
        if higher > rank
    )
