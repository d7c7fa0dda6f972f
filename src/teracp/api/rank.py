"""``select_rank``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..core.foreign import as_tensor
from ..core.tensor import SparseTensor
from . import weights
from .cp import cp
from .refit import refuse_one_fit_options

if TYPE_CHECKING:
    from ..analysis.rank import RankSelection


def select_rank(X: Any, ranks: Iterable[int], *, starts: int = 3, seed: int = 0, **options: Any) -> RankSelection:
    """Fit each rank, and recommend one where held-out cells give clear evidence.

    Args:
        X: a tensor, as ``cp`` takes it.
        ranks: those to compare.
        starts: fits of each rank: ``cp``'s own, and the rest from random starts.
        seed: of the starts and of the held-out cells.
        options: go to ``cp``. Held-out cells are scored by ``loss`` and ``cell_weights``.
    """
    refuse_one_fit_options(options, "select_rank")
    if options.get("cell_weights") is not None:
        data, axes = as_tensor(X)
        if isinstance(data, SparseTensor) and data.absent == "zero":
            raise ValueError("select_rank cannot honour cell_weights where unlisted cells are zeros: give dense data")
        options["cell_weights"] = weights.checked(options["cell_weights"], data, axes)
    from ..analysis.rank import compare_ranks

    return compare_ranks(X, ranks, cp, starts, seed, options)
