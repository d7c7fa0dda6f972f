"""Split-half validation: components that are real come out of both halves of the samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import checks
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use
from .match import congruences, paired
from .slices import take

SPLITS = ("random", "alternate", "blocks")
SAME = 0.95  # the congruence above which two loadings are commonly taken for one


@dataclass(frozen=True, repr=False)
class SplitHalf:
    """Two models of disjoint halves, compared in every mode but the one that was split."""

    models: tuple[Any, Any]
    halves: tuple[np.ndarray, np.ndarray]  #: the indices of each half's slices
    pairs: np.ndarray  #: (component of the first model, its partner in the second)
    modes: list[int]  #: those compared
    congruence: np.ndarray  #: (pairs, modes): the absolute cosine between the partners' loadings

    @property
    def scores(self) -> np.ndarray:
        """For each pair, the product of its congruences."""
        return self.congruence.prod(axis=1)

    @property
    def score(self) -> float:
        """Their mean, as ``match`` gives it."""
        return float(self.scores.mean())

    @property
    def validated(self) -> bool:
        """Whether every congruence is at least 0.95."""
        return bool(self.congruence.min() >= SAME)

    def to_frame(self) -> Any:
        """Each component's congruence in each mode."""
        import pandas as pd

        names = [self.models[0].axes.name(mode) for mode in self.modes]
        return pd.DataFrame(self.congruence, pd.Index(self.pairs[:, 0], name="component"), names)

    def plot(self, figure: Any = None) -> Any:
        """Both halves' loadings, one over the other."""
        from .validation_plots import plot_split_half

        return plot_split_half(self.models, self.pairs, self.modes, self.congruence, figure)

    def __repr__(self) -> str:
        differing = self.pairs[self.congruence.min(axis=1) < SAME, 0]
        verdict = f"Validated: every congruence is at least {SAME}"
        if len(differing):
            verdict = f"Not validated: the halves differ in component {', '.join(map(str, differing))}"
        table = self.to_frame().reset_index(allow_duplicates=True).to_string(index=False, float_format="{:.4f}".format)
        return f"{table}\n{verdict}. The score is {self.score:.4f}."


def compare_halves(
    X: Any, mode: int | str, split: str, seed: int, fit: Callable[[Any, int, np.ndarray], Model]
) -> SplitHalf:
    """``fit(half, mode, rows)`` makes a model of some slices."""
    data, axes = as_tensor(X)
    mode = axes.number(mode)
    ids = rows_in_use(data)[1].ids(mode) if isinstance(data, SparseTensor) else None
    rows = np.arange(axes.shape[mode]) if ids is None else ids
    if len(rows) < 2:
        raise ValueError(f"{axes.name(mode)} has one slice, so it cannot be split")
    halves = _halves(rows, split, checks.whole(seed, "seed", 0))
    first, second = (fit(take(data, axes, mode, half), mode, half) for half in halves)
    cosines = congruences(first, second, mode)
    pairs = paired(list(cosines.values())).pairs
    congruence = np.column_stack([abs(matrix[*pairs.T]).clip(max=1) for matrix in cosines.values()])
    return SplitHalf((first, second), halves, pairs, list(cosines), congruence)


def _halves(rows: np.ndarray, split: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if split not in SPLITS:
        raise ValueError(f"split must be 'random', 'alternate' or 'blocks', not {split!r}")
    if split == "alternate":
        return rows[::2], rows[1::2]
    first, second = np.array_split(rows if split == "blocks" else np.random.default_rng(seed).permutation(rows), 2)
    return np.sort(first), np.sort(second)
