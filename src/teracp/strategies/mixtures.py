"""A positive model is a mixture, whose components can be split, seeded, pooled and merged.

A poor optimum spends two components on one thing and one on two. Spare components find the second
kind of place, and merging back removes the first.
"""

from __future__ import annotations

import numpy as np

from ..core.algebra import Factors, evaluate, hadamard
from ..objectives.criterion import Criterion

SPLIT = 0.8  # the most by which a split's halves differ from their mean, as a share of it
CANDIDATES = 256  # cells, among which a badly fitted one is drawn
LEAST_MASS = 1e-9  # of the whole: a component that has died is kept at this, so that it can be compared


class Mixture:
    """``columns`` each sum to 1, and ``masses`` are the components' totals."""

    def __init__(self, *models: Factors) -> None:
        """Several models are averaged, by pooling their components."""
        self.columns = [np.hstack(same_mode) for same_mode in zip(*models)]
        sums = [np.einsum("ir->r", column, dtype=np.float64) for column in self.columns]
        for column, own in zip(self.columns, sums):
            column /= own.astype(column.dtype)
        masses = hadamard(sums) / len(models)
        self.masses = np.maximum(masses, LEAST_MASS * masses.sum())

    def factors(self) -> Factors:
        """With entries of one mean size in all the columns of a component."""
        logs = np.log(self.masses) - sum(np.log(len(column)) for column in self.columns)
        sizes = np.exp(logs / len(self.columns))
        return [column * (sizes * len(column)).astype(column.dtype) for column in self.columns]

    def _add(self, columns: Factors, masses: np.ndarray) -> None:
        self.columns = [np.hstack([old, new], dtype=old.dtype) for old, new in zip(self.columns, columns)]
        self.masses = np.append(self.masses, masses)

    def split(self, count: int, rng: np.random.Generator) -> Mixture:
        """The heavier a component, the likelier it is to be halved."""
        parents, halves = rng.choice(len(self.masses), count, replace=False, p=self.masses / self.masses.sum()), []
        for column in self.columns:
            tilt = rng.uniform(-SPLIT, SPLIT, (len(column), count))
            halves.append(column[:, parents] * (1 + tilt))
            column[:, parents] *= 1 - tilt
        self.masses[parents] /= 2
        self._add(halves, self.masses[parents])
        return self

    def seed(self, count: int, criterion: Criterion, rng: np.random.Generator) -> Mixture:
        """Add components, each around a cell that holds more than the model expects."""
        coords, values, weights = criterion.census.sample
        if not len(values):
            return self
        some = rng.integers(len(values), size=CANDIDATES)
        entries = evaluate(self.columns, coords[some], self.masses)
        short = criterion.loss.expected(entries) < values[some]
        odds = weights[some] * criterion.loss.deviance(values[some], entries) * short + np.finfo(float).tiny
        cells, added = coords[rng.choice(some, count, p=odds / odds.sum())], []
        for column, rows in zip(self.columns, cells.T):
            added.append(np.repeat(column.mean(axis=1, keepdims=True) / 2, count, axis=1))
            added[-1][rows, np.arange(count)] += 1 / 2
        self._add(added, np.full(count, self.masses.mean() / 4))
        return self

    def merge_to(self, rank: int, rng: np.random.Generator | None = None) -> Mixture:
        """Merge the pairs that lose least by it, or with ``rng`` some that lose little. The marginals are kept."""
        overlaps = np.array([(roots := np.sqrt(column)).T @ roots for column in self.columns], np.float64)
        masses, groups = self.masses.copy(), np.diag(self.masses)
        noise = 1.0 if rng is None else rng.lognormal(size=groups.shape)
        costs = _merging_costs(overlaps, masses[:, None], masses) * noise
        np.fill_diagonal(costs, np.inf)
        alive = np.ones(len(masses), bool)
        for _ in range(len(masses) - rank):
            heir, lost = np.unravel_index(costs.argmin(), costs.shape)
            # The root of the merged column is taken to be a blend of the two roots, of length 1.
            shares = masses[[heir, lost]] / masses[[heir, lost]].sum()
            blend = np.einsum("k,nkr->nr", np.sqrt(shares), overlaps[:, [heir, lost]])
            length = np.sqrt(1 + 2 * np.sqrt(shares.prod()) * overlaps[:, heir, lost])
            overlaps[:, heir] = overlaps[:, :, heir] = blend / length[:, None]
            masses[heir] += masses[lost]
            groups[:, heir] += groups[:, lost]
            alive[lost] = False
            costs[heir] = costs[:, heir] = np.where(
                alive, _merging_costs(overlaps[:, heir], masses[heir], masses), np.inf
            )
            costs[lost] = costs[:, lost] = costs[heir, heir] = np.inf
        self.masses = masses[alive]
        self.columns = [column @ (groups[:, alive] / self.masses).astype(column.dtype) for column in self.columns]
        return self


def _merging_costs(overlaps: np.ndarray, masses: np.ndarray, others: np.ndarray) -> np.ndarray:
    """About the log-likelihood that is lost: what the modes each tell of which component a count is from, less what
    they tell together. ``overlaps`` are, by mode, the inner products of the columns' square roots.
    """
    totals = masses + others
    doubt = masses * np.log(totals / masses) + others * np.log(totals / others)
    return doubt * ((1 - overlaps).sum(axis=0) - (1 - overlaps.prod(axis=0)))
