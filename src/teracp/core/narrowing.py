"""A model of lower rank that is near a given one, found from the Gram matrices alone."""

from __future__ import annotations

import numpy as np

from .algebra import hadamard

SHIFT = 1e-10  # of a Gram matrix's diagonal, since two components may be the same
COPIES = 12  # of the Gram matrices, at most
SWEEPS = 3  # in which the components make up for those taken out, or make room for another
TANGLED, MOST_TANGLED = 0.8, 4  # a component's worth over its own energy, and how many below that are a group


def worth(grams: np.ndarray) -> np.ndarray:
    """By mode and component: what the squared distance would be without it, if that mode's other columns made up."""
    inverses = np.linalg.inv(_shifted(np.array([hadamard(grams, skip=mode) for mode in range(len(grams))])))
    return np.einsum("nrr->nr", grams) / np.einsum("nrr->nr", inverses)


def tangled(grams: np.ndarray) -> list[int]:
    """The components that others can partly make up for, the most so first."""
    shares = worth(grams).min(axis=0) / grams.prod(axis=0).diagonal().clip(min=1e-300)
    return [int(component) for component in np.argsort(shares)[:MOST_TANGLED] if shares[component] < TANGLED]


class Mixture:
    """A model whose factors are the given ones times ``matrices``. All arrays have a matrix for each mode."""

    def __init__(self, grams: np.ndarray, matrices: np.ndarray) -> None:
        self._given, self.matrices = grams, matrices
        self._overlaps = grams @ matrices
        self.grams = matrices.transpose(0, 2, 1) @ self._overlaps

    @property
    def distance2(self) -> float:
        """From the given model, squared."""
        given, overlap, own = (array.prod(axis=0).sum() for array in (self._given, self._overlaps, self.grams))
        return float(given - 2 * overlap + own)

    def without(self, components: list[int]) -> Mixture:
        return Mixture(self._given, np.delete(self.matrices, components, axis=2))

    def with_another(self) -> Mixture:
        """It has a part of every given component, and no size until the first mode is solved for."""
        norms = np.sqrt(np.einsum("nrr->nr", self._given))
        columns = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        columns[0] = 0
        return Mixture(self._given, np.dstack([self.matrices, columns]))

    def solved(self, updates: int, first: int = 0) -> Mixture:
        """Solve for the modes in turn, in place."""
        for turn in range(first, first + updates):
            self._solve(turn % len(self.grams))
        return self

    def _solve(self, mode: int) -> None:
        gram, overlap = hadamard(self.grams, skip=mode), hadamard(self._overlaps, skip=mode)
        self.matrices[mode] = np.linalg.solve(_shifted(gram), overlap.T).T
        self._overlaps[mode] = self._given[mode] @ self.matrices[mode]
        self.grams[mode] = self.matrices[mode].T @ self._overlaps[mode]


def narrowed(grams: np.ndarray, rank: int) -> Mixture:
    """Take out the component of least worth, one at a time. ``grams`` has shape (modes, components, components).

    Three components can hold two clusters, with none that one mode makes up for. So the tangled ones are also all
    taken out, and come back one by one, each to what the others then leave.
    """
    order, count = grams.shape[:2]
    model = Mixture(grams, np.array([np.eye(count)] * order))
    for width in range(count, rank, -1):
        mode, weakest = divmod(int(worth(model.grams).argmin()), width)
        model = model.without([weakest]).solved(1, first=mode)
    model.solved(SWEEPS * order)
    if len(group := tangled(model.grams)) < 2:
        return model
    other = model.without(group)
    for _ in group:
        other = other.with_another().solved(SWEEPS * order)
    return min(model, other, key=lambda mixture: mixture.distance2)


def _shifted(grams: np.ndarray) -> np.ndarray:
    return grams + np.eye(grams.shape[-1]) * (SHIFT * grams + 1e-300)
