"""Columns at right angles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...core.algebra import column_norms, times
from ..update import Solve, Update
from .base import Constraint, Terms

ROUNDS = 3  # between the columns' directions and their lengths, or of majorising rows' own Gram matrices
SEED = 1e-4  # of its best length, at least, that a column is given a say with, so that one of zero can grow
SHIFT = 1e-8  # of the mean Gram matrix's diagonal, since it may be singular


@dataclass(frozen=True)
class Orthogonal(Constraint):
    """The columns are orthonormal. With ``nonneg``, each row therefore belongs to one component at most."""

    name = "Orthogonal"
    by_row = False
    takes = frozenset({"floor"})

    def check(self, length: int, rank: int) -> None:
        if rank > length:
            raise ValueError(f"Orthogonal needs as many rows as the rank, {rank}, and there are {length}")

    def rule(self, terms: Terms) -> Update:
        return _Disjoint() if terms.floor else _Procrustes()

    def project(self, factor: np.ndarray, floor: bool) -> np.ndarray:
        return self.rule(Terms(floor)).solver(np.eye(factor.shape[1]), 1.0)(factor, factor)

    def finished(self, factor: np.ndarray, dead: np.ndarray, floor: bool) -> np.ndarray:
        if not dead.any():
            return factor
        live, count = factor[:, ~dead].astype(np.float64), int(dead.sum())
        spare = np.zeros((len(factor), count))
        spare[np.argsort(live.any(axis=1), kind="stable")[:count], np.arange(count)] = 1
        if not floor:  # Householder's Q is orthonormal even where these depend on the live columns
            spare = np.linalg.qr(np.hstack([live, spare]))[0][:, -count:]
        factor[:, dead] = spare
        return factor


class _Procrustes:
    """Between orthogonal columns only a shared Gram matrix's diagonal counts. Rows' own are majorised by one."""

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        shared, known = gram, None
        if gram.ndim == 3:
            shared, known = _above(gram), np.einsum("irr->i", gram) > 0

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            new = current.astype(np.float64)
            # A row with no known cell stays zero, or it could make any others orthogonal at no cost.
            rows = known if known is not None and known.sum() >= len(shared) else slice(None)
            for _ in range(ROUNDS):
                target = rhs if known is None else rhs - times(new, gram) + new @ shared
                turned = _turned(target[rows], column_norms(new), shared.diagonal())
                new = np.zeros(rhs.shape)
                new[rows] = turned
            return new

        return solve


def _turned(target: np.ndarray, lengths: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """The best directions for these lengths, at their own best lengths. A dead component keeps its length."""
    inverses = 1 / np.where(curvatures > 0, curvatures, np.inf)
    say = np.maximum(lengths, SEED * column_norms(target) * inverses)
    left, _, right = np.linalg.svd(target * say, full_matrices=False)
    directions = left @ right
    return directions * np.where(curvatures > 0, np.einsum("ir,ir->r", directions, target) * inverses, lengths)


def _above(grams: np.ndarray) -> np.ndarray:
    """A multiple of their mean that is no less than any of them, by Gershgorin's bound."""
    mean = grams.mean(axis=0)
    diagonal = mean.diagonal()
    whiten = np.linalg.inv(np.linalg.cholesky(mean + np.diag(SHIFT * diagonal + (diagonal == 0))))
    return (mean + np.diag(SHIFT * diagonal)) * np.abs(whiten @ grams @ whiten.T).sum(axis=2).max()


class _Disjoint:
    """The exact minimiser: each row takes its best component, but every component keeps a row."""

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        curvatures = np.einsum("...rr->...r", gram)

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            values = np.maximum(rhs, 0) / np.where(curvatures > 0, curvatures, np.inf)
            gains, rows = values * rhs, np.arange(len(rhs))
            choices, best = gains.argmax(axis=1), gains.max(axis=1)
            if len(np.unique(choices[best > 0])) + (best == 0).sum() < rhs.shape[1]:
                from scipy.optimize import linear_sum_assignment

                kept, components = linear_sum_assignment(best[:, None] - gains)
                choices[kept] = components
            new = np.zeros(rhs.shape)
            new[rows, choices] = values[rows, choices]
            return new

        return solve
