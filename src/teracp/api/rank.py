"""``select_rank``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..analysis.rank import RankSelection, compare_ranks
from .cp import cp

ONE_FIT_ONLY = ("checkpoint", "comm", "partition")


def select_rank(X: Any, ranks: Iterable[int], *, starts: int = 3, seed: int = 0, **options: Any) -> RankSelection:
    """Fit each rank, and recommend one where the evidence is clear. ``options`` go to ``cp``."""
    for name in ONE_FIT_ONLY:
        if options.get(name) is not None:
            raise ValueError(f"select_rank makes many fits, so it cannot honour {name}")
    return compare_ranks(X, ranks, cp, starts, seed, options)
