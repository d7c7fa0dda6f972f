"""The update for data with gaps, and for any loss: Newton steps on the rows that the new cells touch.

A row's old cells are replayed by a few made-up ones. They hold what the old model expects, so they pull the row
back to where it was, and together they weigh as much as its old cells did.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.algebra import Factors, hadamard, times
from ...machine.simd import kernel
from ...machine.threads import spans
from ...objectives.constraints.hals import LONG, descend
from ...objectives.losses.base import TINY
from .past import Past, known_cells
from .sums import JITTER, LEAST_DIAGONAL, PIECE

REPLAYED = 32  # made-up cells for each component
HESSIANS = 1 << 22  # numbers that a block of rows may hold in them
HALVINGS = 12  # of a step, before a row stays where it is
DESCENTS = 5  # calls of coordinate descent that solve a non-negative step
LEAST_SHARE = 0.01  # of a positive entry that one step leaves, since the loss is infinite at zero


@kernel
def _add_cells(
    rows: np.ndarray,
    fibers: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    for cell in range(len(rows)):
        row, fiber = rows[cell], fibers[cell]
        for r in range(len(fiber)):
            first[row, r] += slopes[cell] * fiber[r]
            line, scaled = second[row, r], curvatures[cell] * fiber[r]
            for s in range(len(fiber)):
                line[s] += scaled * fiber[s]


class _Replay(NamedTuple):
    """Made-up cells that a mode's rows share: each one's product of the other modes' rows, and its share."""

    fibers: np.ndarray
    shares: np.ndarray


class _Block(NamedTuple):
    """Some rows of one mode, with their new cells."""

    rows: np.ndarray
    owners: np.ndarray  #: each cell's place in ``rows``
    coords: np.ndarray
    values: np.ndarray


class RowUpdate:
    def __init__(self, past: Past, coords: np.ndarray, values: np.ndarray, zeros: bool) -> None:
        """With ``zeros``, a new label's old cells held zero. Otherwise it had none."""
        self._past, self._loss, self._zeros = past, past.loss, zeros
        self._pulls = {mode: past.pull(mode) for mode in past.free}
        self._replays = {mode: self._replay(mode) for mode in past.free}
        self._blocks = {mode: self._in_blocks(mode, coords, values) for mode in past.free}
        self.factors = [factor.copy() for factor in past.factors]
        self.variances = [own.copy() for own in past.prior.variances] if past.prior else []
        self._counts = {mode: self._old_cells(mode) for mode in past.free}
        for mode in past.free:
            touched = np.unique(coords[:, mode])
            fresh = touched[past.blank[mode][touched]]
            self.factors[mode][fresh] = past.typical(mode)
            if past.prior:
                self.variances[mode][fresh] = past.prior.covariances[mode].diagonal()

    def sweeps(self) -> Iterator[Factors]:
        while True:
            for mode in self._past.free:
                for block in self._blocks[mode]:
                    self._step(mode, block)
            yield [factor.copy() for factor in self.factors]

    def _in_blocks(self, mode: int, coords: np.ndarray, values: np.ndarray) -> list[_Block]:
        order = np.argsort(coords[:, mode], kind="stable")
        rows, owners = np.unique(coords[order, mode], return_inverse=True)
        blocks = []
        for part in spans(len(rows), min(LONG - 1, HESSIANS // self._past.model.rank**2)):
            cells = slice(*np.searchsorted(owners, [part.start, part.stop]))
            blocks.append(_Block(rows[part], owners[cells] - part.start, coords[order[cells]], values[order[cells]]))
        return blocks

    def _replay(self, mode: int) -> _Replay:
        past, rank = self._past, self._past.model.rank
        others = [other for other in range(len(past.factors)) if other != mode]
        shares = {other: past.recency[other] * ~past.blank[other] for other in others}
        shares = {other: own / own.sum() for other, own in shares.items()}
        if self._loss.zero_power == 2:  # squares see only second moments, and a square root of those is exact
            moments = []
            for other in others:
                unsure = shares[other] @ past.prior.variances[other] if past.prior else np.zeros(rank)
                moments.append(past.factors[other].T * shares[other] @ past.factors[other] + np.diag(unsure))
            sizes, directions = np.linalg.eigh(hadamard(moments))
            return _Replay((directions * np.sqrt(sizes.clip(min=0))).T, np.ones(rank))
        # Each component draws cells where it is large, so that none is missed, and one more draws them evenly.
        rng, fibers, chances, even = np.random.default_rng(past.model.info.seed), [], [], []
        for other in others:
            masses = np.column_stack([abs(past.factors[other]) + LEAST_DIAGONAL, np.ones(len(shares[other]))])
            masses *= shares[other][:, None]
            masses /= masses.sum(axis=0)
            rows = np.concatenate([rng.choice(len(masses), REPLAYED, p=column) for column in masses.T])
            fibers.append(past.factors[other][rows])
            chances.append(masses[rows])
            even.append(shares[other][rows])
        return _Replay(hadamard(fibers), hadamard(even) / hadamard(chances).sum(axis=1) / REPLAYED)

    def _entries(self, rows: np.ndarray, replay: _Replay) -> np.ndarray:
        return self._allowed(rows @ replay.fibers.T)

    def _allowed(self, entries: np.ndarray) -> np.ndarray:
        return np.maximum(entries, TINY**0.5) if self._loss.positive else entries

    def _old_cells(self, mode: int) -> np.ndarray:
        """How many each row had, less those forgotten. A prior's variances tell, and are kept up to date."""
        past, replay, blank = self._past, self._replays[mode], self._past.blank[mode]
        counts = np.where(blank & (not self._zeros), 0, known_cells(past.model) / np.count_nonzero(~blank))
        if past.union.growing is None:
            counts *= past.decay
        elif past.union.growing == mode:
            counts[blank] = 0
        else:
            counts *= past.recency[past.union.growing][~past.blank[past.union.growing]].mean()
        if not past.prior:
            return counts
        unit, stiffness = 2 * past.prior.noise**2 / self._loss.deviance_scale, 2 * self._pulls[mode][0].diagonal()
        known = np.flatnonzero(~blank)
        for part in spans(len(known), PIECE // len(replay.shares)):
            rows = known[part]
            entries = self._entries(past.factors[mode][rows], replay)
            each = self._loss.curvature(self._loss.expected(entries), entries) * replay.shares @ replay.fibers**2
            if past.model.prior:  # every entry has 1 / variance = (count * each + stiffness) / unit
                spread = past.prior.variances[mode][rows] / unit
                told = (1 - stiffness * spread).clip(min=0).sum(axis=1) / ((each * spread).sum(axis=1) + TINY)
                counts[rows] = told * past.decay
            if past.decay < 1 or not past.model.prior:
                self.variances[mode][rows] = unit / (counts[rows, None] * each + stiffness)
        return counts

    def _fibers(self, mode: int, block: _Block, matrices: Factors) -> Iterator[tuple[slice, np.ndarray]]:
        for part in spans(len(block.values), PIECE // self._past.model.rank):
            rows = [own.take(block.coords[part, other], axis=0) for other, own in enumerate(matrices) if other != mode]
            yield part, hadamard(rows)

    def _doubt(self, mode: int, block: _Block) -> np.ndarray:
        """What the other modes' variances add to the expected squared error, for each squared entry of a row."""
        doubt = np.zeros((len(block.rows), self._past.model.rank))
        if self._loss.zero_power != 2 or not self.variances:
            return doubt
        others = [other for other in range(len(self.factors)) if other != mode]
        for part in spans(len(block.values), PIECE // doubt.shape[1]):
            squares = [self.factors[other].take(block.coords[part, other], axis=0) ** 2 for other in others]
            unsure = [self.variances[other].take(block.coords[part, other], axis=0) for other in others]
            added = hadamard([square + more for square, more in zip(squares, unsure)]) - hadamard(squares)
            owners, firsts = np.unique(block.owners[part], return_index=True)
            doubt[owners] += np.add.reduceat(added, firsts)
        return doubt

    def _step(self, mode: int, block: _Block) -> None:
        past, loss, replay, rank = self._past, self._loss, self._replays[mode], self._past.model.rank
        current, doubt = self.factors[mode][block.rows], self._doubt(mode, block)
        stiffness, centres = self._pulls[mode][0], self._pulls[mode][1][block.rows]
        weights = self._counts[mode][block.rows, None] * replay.shares
        remembered = loss.expected(self._entries(past.factors[mode][block.rows], replay))
        replayed = self._entries(current, replay)
        gradient = weights * loss.slope(remembered, replayed) @ replay.fibers
        gradient += 2 * (current - centres) @ stiffness + 2 * doubt * current
        hessian = replay.fibers.T * (weights * loss.curvature(remembered, replayed))[:, None] @ replay.fibers
        hessian += 2 * stiffness
        entries = np.empty(len(block.values))
        for part, fibers in self._fibers(mode, block, self.factors):
            owners, x = block.owners[part], block.values[part]
            m = entries[part] = self._allowed(np.einsum("cr,cr->c", fibers, current[owners]))
            _add_cells(owners, fibers, loss.slope(x, m), loss.curvature(x, m), gradient, hessian)
        diagonal = hessian.reshape(len(current), -1)[:, :: rank + 1]
        diagonal += 2 * doubt + JITTER * diagonal + LEAST_DIAGONAL
        move = self._move(mode, hessian, gradient, current)
        if past.prior:
            self.variances[mode][block.rows] = 2 * past.prior.noise**2 / loss.deviance_scale / diagonal
        if loss.zero_power != 2:  # for squares, the whole step is the best
            change = np.empty(len(entries))
            for part, fibers in self._fibers(mode, block, self.factors):
                change[part] = np.einsum("cr,cr->c", fibers, move[block.owners[part]])

            def costs(lengths: np.ndarray) -> np.ndarray:
                rows = current + lengths[:, None] * move
                new = loss.value(block.values, self._allowed(entries + lengths[block.owners] * change))
                old = weights * loss.value(remembered, self._entries(rows, replay))
                pulled = (rows - centres) @ stiffness * (rows - centres)
                return np.bincount(block.owners, new, len(rows)) + old.sum(axis=1) + pulled.sum(axis=1)

            lengths, before = np.ones(len(current)), costs(np.zeros(len(current)))
            rounding = abs(before) * math.ulp(1e3)
            for _ in range(HALVINGS):
                worse = ~(costs(lengths) <= before + rounding)
                if not worse.any():
                    break
                lengths[worse] /= 2
            move *= np.where(worse, 0, lengths)[:, None]
        self.factors[mode][block.rows] = current + move

    def _move(self, mode: int, hessian: np.ndarray, gradient: np.ndarray, current: np.ndarray) -> np.ndarray:
        if not self._past.nonneg(mode):
            return -np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        floor = current * (LEAST_SHARE if self._loss.positive else 0)
        above = current - floor
        rhs = times(above, hessian) - gradient
        for _ in range(DESCENTS):
            above = descend(hessian, rhs, above, 1.0)
        return above + floor - current
