"""The update of a mode whose rows are coupled: one column at a time, with the others held.

A column ``a`` minimises ``sum(w a^2 - 2 b a + slope |a|) + stiffness |D a|^2`` over a set, where D holds the
stencils. The set is given as a kernel that minimises the sum alone. With stiffness, a majorised step by that kernel
shows which entries are tied or zero, and Newton's step moves the rest: the gradient projection of More and Toraldo.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...machine.simd import kernel
from ..update import Solve
from .banded import bands_of, face_step, roughness, stiff_product
from .base import Terms

#: ``(b, w, slope, floor, out)``, with every w positive.
Minimiser = Callable[[np.ndarray, np.ndarray, float, bool, np.ndarray], None]

ROUNDS = 3  # over the columns. More take longer than the sweeps that they save
LONG = 4096  # rows from which a round costs more than the rest of a sweep, so that they get only one
FACES = 3  # Newton steps on a column in one round, while each is cut short by the set
HALVINGS = 10  # of such a step
WEIGHTLESS = 1e-12  # of the largest weight: that of a row with no known cell, which is drawn to its neighbours


@kernel
def level(total: float, weight: float, slope: float, floor: bool) -> float:
    """The ``a`` that minimises ``weight a^2 - 2 total a + slope |a|``."""
    if total > slope / 2:
        return (total - slope / 2) / weight
    return 0.0 if floor or total >= -slope / 2 else (total + slope / 2) / weight


@kernel
def apart(b: np.ndarray, w: np.ndarray, slope: float, floor: bool, out: np.ndarray) -> None:
    """The minimiser where entries are free of each other."""
    for i in range(len(b)):
        out[i] = level(b[i], w[i], slope, floor)


@kernel
def _equations(grams: np.ndarray, rhs: np.ndarray, columns: np.ndarray, r: int, b: np.ndarray, w: np.ndarray) -> None:
    rank, count = columns.shape
    for i in range(count):
        b[i], w[i] = rhs[r, i], grams[min(i, len(grams) - 1), r, r]
    for s in range(rank):
        if s == r:
            continue
        if len(grams) == 1:
            shared = grams[0, r, s]
            for i in range(count):
                b[i] -= shared * columns[s, i]
        else:
            for i in range(count):
                b[i] -= grams[i, r, s] * columns[s, i]


@kernel
def _fill_weightless(a: np.ndarray, b: np.ndarray, w: np.ndarray, largest: float) -> None:
    for i in range(len(a)):
        if w[i] <= 0:
            w[i] = WEIGHTLESS * largest
            b[i] = w[i] * (a[abs(i - 1) % len(a)] + a[i + 1 if i + 1 < len(a) else max(i - 1, 0)]) / 2


@kernel
def _rise(
    old: np.ndarray, new: np.ndarray, b: np.ndarray, w: np.ndarray, slope: float, stiffness: float, stencils: np.ndarray
) -> float:
    """Of a column's objective, as a product with the move, so that nothing large cancels."""
    total = 0.0
    for i in range(len(old)):
        total += (new[i] - old[i]) * (w[i] * (new[i] + old[i]) - 2 * b[i]) + slope * (abs(new[i]) - abs(old[i]))
    return total + stiffness * (roughness(new, stencils) - roughness(old, stencils))


@functools.cache
def _kernel(minimise: Minimiser, ties: bool) -> Callable[..., None]:
    @kernel
    def improve(
        a: np.ndarray,
        b: np.ndarray,
        w: np.ndarray,
        slope: float,
        floor: bool,
        stiffness: float,
        stencils: np.ndarray,
        bands: np.ndarray,
        leap: bool,
        work: np.ndarray,
    ) -> None:
        count, kinked = len(a), floor or slope > 0
        bound, pull, step, aim, trial, room = work[0], work[1], work[2], work[3], work[4], work[5:]
        if ties or kinked:
            stiff_product(a, stencils, pull)
            for i in range(count):
                bound[i] = w[i] + stiffness * bands[3, i]
                aim[i] = b[i] + stiffness * (bands[3, i] * a[i] - pull[i])
            minimise(aim, bound, slope, floor, a)
        for face in range(-1 if leap and (ties or kinked) else 0, FACES):
            bounded = face >= 0  # a leap heeds no tie and no zero, so that a peak can move far
            stiff_product(a, stencils, pull)
            for i in range(count):
                pull[i] = b[i] - w[i] * a[i] - stiffness * pull[i] - slope / 2 * np.sign(a[i])
            face_step(a, pull, w, stiffness, bands, ties and bounded, kinked and bounded, step, room)
            if not (ties or kinked):
                for i in range(count):
                    a[i] += step[i]
                return
            for halving in range(HALVINGS if bounded else 1):
                length, cut = 0.5**halving, halving > 0
                for i in range(count):
                    moved = a[i] + length * step[i]
                    aim[i] = 0.0 if slope > 0 and moved * a[i] < 0 else moved * bound[i]
                minimise(aim, bound, 0.0, floor, trial)
                if _rise(a, trial, b, w, slope, stiffness, stencils) <= 0:
                    for i in range(count):
                        cut |= abs(trial[i] - a[i] - step[i]) > 1e-9 * (abs(a[i]) + abs(step[i]))
                        a[i] = trial[i]
                    if bounded and not cut:
                        return
                    break
                if bounded and halving == 0 and np.abs(step).max() <= 1e-9 * np.abs(a).max():
                    return  # the rise is rounding

    @kernel
    def sweep(
        grams: np.ndarray,
        rhs: np.ndarray,
        columns: np.ndarray,
        slopes: np.ndarray,
        floor: bool,
        stiffness: np.ndarray,
        stencils: np.ndarray,
        relax: float,
        rounds: int,
    ) -> None:
        rank, count = columns.shape
        b, w, ones, work = np.empty(count), np.empty(count), np.ones(count), np.empty((10, count))
        bands, start = bands_of(stencils, count), columns.copy()
        for turn in range(rounds):
            for r in range(rank):
                _equations(grams, rhs, columns, r, b, w)
                largest = w.max()
                if not largest > 0:  # a component that has died in another mode keeps its column, and may revive
                    minimise(columns[r].copy(), ones, 0.0, floor, columns[r])
                elif stiffness[r] > 0:
                    improve(columns[r], b, w, slopes[r], floor, stiffness[r], stencils, bands, turn == 0, work)
                else:
                    _fill_weightless(columns[r], b, w, largest)
                    minimise(b, w, slopes[r], floor, columns[r])
        if relax == 1:
            return
        # Stretch the whole move, if that still lowers the objective.
        far, rise = start.copy(), 0.0
        for r in range(rank):
            aim, trial = work[0], work[1]
            for i in range(count):
                aim[i] = start[r, i] + relax * (columns[r, i] - start[r, i])
                if slopes[r] > 0 and aim[i] * columns[r, i] <= 0:
                    aim[i] = 0.0
            minimise(aim, ones, 0.0, floor, trial)
            _equations(grams, rhs, far, r, b, w)
            rise += _rise(start[r], trial, b, w, slopes[r], stiffness[r], stencils)
            for i in range(count):
                far[r, i] = trial[i]
        if rise < 0:
            for r in range(rank):
                for i in range(count):
                    columns[r, i] = far[r, i]

    return sweep


@dataclass(frozen=True)
class ByColumn:
    terms: Terms
    minimise: Minimiser = apart
    ties: bool = False  #: whether the set can hold neighbours equal

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        terms, none = self.terms, np.zeros(gram.shape[-1])
        grams = np.ascontiguousarray(gram, np.float64).reshape(-1, *gram.shape[-2:])
        slopes = none if terms.slopes is None else terms.slopes
        stencils = np.zeros((0, 3)) if terms.stencils is None else terms.stencils
        stiffness = terms.stiffness if len(stencils) else none

        def solve(rhs: np.ndarray, current: np.ndarray) -> np.ndarray:
            targets, columns = (np.array(rows.T, np.float64, order="C") for rows in (rhs, current))
            sweep, rounds = _kernel(self.minimise, self.ties), ROUNDS if len(rhs) < LONG else 1
            sweep(grams, targets, columns, slopes, terms.floor, stiffness, stencils, float(relax), rounds)
            return np.ascontiguousarray(columns.T)

        return solve
