"""Kernels for K = D'D, where each row of D is a stencil on three entries in a row, so that K has five diagonals."""

from __future__ import annotations

import numpy as np

from ...machine.simd import kernel

SHIFT = 1e-13  # of the diagonal: K is singular, and the weights may all be zero but one


@kernel
def bands_of(stencils: np.ndarray, count: int) -> np.ndarray:
    """K's diagonal, the two above it, and a diagonal that is no less than K."""
    bands = np.zeros((4, count))
    for i in range(len(stencils)):
        size = abs(stencils[i, 0]) + abs(stencils[i, 1]) + abs(stencils[i, 2])
        for j in range(3):
            bands[3, i + j] += size * abs(stencils[i, j])
            for k in range(j, 3):
                bands[k - j, i + j] += stencils[i, j] * stencils[i, k]
    return bands


@kernel
def roughness(a: np.ndarray, stencils: np.ndarray) -> float:
    """a'K a."""
    total = 0.0
    for i in range(len(stencils)):
        total += (stencils[i, 0] * a[i] + stencils[i, 1] * a[i + 1] + stencils[i, 2] * a[i + 2]) ** 2
    return total


@kernel
def stiff_product(a: np.ndarray, stencils: np.ndarray, out: np.ndarray) -> None:
    """K a."""
    here, ahead = 0.0, 0.0
    for i in range(len(stencils)):
        bend = stencils[i, 0] * a[i] + stencils[i, 1] * a[i + 1] + stencils[i, 2] * a[i + 2]
        out[i] = here + stencils[i, 0] * bend
        here, ahead = ahead + stencils[i, 1] * bend, stencils[i, 2] * bend
    out[-2], out[-1] = here, ahead


@kernel
def _factor(system: np.ndarray, count: int) -> None:
    """L P L', in place of the diagonal (which becomes 1 / P) and the two above it."""
    for i in range(count):
        inverse = 1 / system[0, i] if system[0, i] > 0 else 0.0
        near, far = system[1, i], system[2, i]
        system[0, i], system[1, i], system[2, i] = inverse, near * inverse, far * inverse
        if i + 1 < count:
            system[0, i + 1] -= near * near * inverse
            system[1, i + 1] -= near * far * inverse
        if i + 2 < count:
            system[0, i + 2] -= far * far * inverse


@kernel
def _substitute(system: np.ndarray, x: np.ndarray, count: int) -> None:
    owed, owed_next = 0.0, 0.0
    for i in range(count):
        x[i] -= owed
        owed, owed_next = owed_next + system[1, i] * x[i], system[2, i] * x[i]
    after, beyond = 0.0, 0.0
    for i in range(count - 1, -1, -1):
        x[i] = x[i] * system[0, i] - system[2, i] * beyond - system[1, i] * after
        after, beyond = x[i], after


@kernel
def face_step(
    a: np.ndarray,
    pull: np.ndarray,
    w: np.ndarray,
    stiffness: float,
    bands: np.ndarray,
    ties: bool,
    zeros: bool,
    step: np.ndarray,
    room: np.ndarray,
) -> None:
    """Solve ``(w + stiffness K) step = pull``, with ``a``'s equal neighbours moving as one and zeros held, if asked.

    That leaves one unknown for each run of entries, and their system still has five diagonals.
    """
    count, runs, x, numbers = len(a), 0, room[3], room[4]
    for i in range(count):
        if zeros and a[i] == 0:
            numbers[i] = -1
            continue
        if not (ties and i > 0 and a[i] == a[i - 1]):
            room[0, runs], room[1, runs], room[2, runs], x[runs] = 0.0, 0.0, 0.0, 0.0
            runs += 1
        run = runs - 1
        numbers[i] = run
        x[run] += pull[i]
        room[0, run] += w[i] + stiffness * bands[0, i] * (1 + SHIFT)
        for back in range(1, min(i, 2) + 1):
            other = int(numbers[i - back])
            if other >= 0:
                room[run - other, other] += (2 if other == run else 1) * stiffness * bands[back, i - back]
    _factor(room, runs)
    _substitute(room, x, runs)
    for i in range(count):
        step[i] = x[int(numbers[i])] if numbers[i] >= 0 else 0.0


@kernel
def smoothed(y: np.ndarray, w: np.ndarray, stiffness: float, bands: np.ndarray, out: np.ndarray) -> float:
    """Solve ``(w + stiffness K) out = w y``, and return the trace of that map from y to ``out``."""
    count = len(y)
    room = np.empty((5, count))
    face_step(y, w * y, w, stiffness, bands, False, False, out, room)
    # The inverse's entries within the band follow from the factors, from the last row up.
    trace, after, beyond, between = 0.0, 0.0, 0.0, 0.0
    for i in range(count - 1, -1, -1):
        near = -room[1, i] * after - room[2, i] * between
        far = -room[1, i] * between - room[2, i] * beyond
        own = room[0, i] - room[1, i] * near - room[2, i] * far
        trace += w[i] * own
        after, beyond, between = own, after, near
    return trace
