"""Any loss on listed cells. Under MPI each process has some of the cells, and all of the factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.algebra import Factors
from ...core.axes import Axes
from ...core.seams import Layout
from ...machine.threads import Threads, spans
from .seam import SAMPLE, Answer, Census, Domain, Question, Sample, outside, weighted_sum

CHUNK = 1 << 15  # cells whose temporaries stay in cache
ROUND = 1 << 19  # cells whose slopes are held at once


class Examined(NamedTuple):
    sums: np.ndarray  #: the numbers of a Census, from ``known`` to ``nonzeros``
    faults: list[tuple[list[int], float]]  #: the first cell outside the domain and its value, if there is one


def census_of(
    parts: Sequence[Examined],
    samples: Sequence[Sample],
    counts: list[np.ndarray] | None,
    zeros: float,
    everyone: Layout,
    domain: Domain,
    axes: Axes,
) -> Census:
    """From the parts of every process's cells."""
    for faults in everyone.each([fault for part in parts for fault in part.faults][:1]):
        if faults:
            raise outside(domain, axes, *faults[0])
    known, weight, total, norm2, nonzeros = everyone.sum(sum(part.sums for part in parts)).tolist()
    pieces = [piece for theirs in everyone.each(samples) for piece in theirs]
    sample = Sample(*map(np.concatenate, zip(*pieces)))
    return Census(counts, known + zeros, weight + zeros, total, norm2, nonzeros, sample)


class ListedCells:
    """``everyone`` adds up over the processes. With ``zeros``, the cells that no process lists hold zero."""

    def __init__(
        self,
        coords: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray | None,
        shape: tuple[int, ...],
        zeros: bool,
        threads: Threads,
        everyone: Layout,
    ) -> None:
        self.coords, self.values, self.weights = coords.view(), values.view(), weights
        for array in (self.coords, self.values):
            array.flags.writeable = False  # or each kernel would be compiled for both kinds of array
        self.shape, self.threads, self.everyone, self.layout = shape, threads, everyone, everyone.replicated()
        self.entries = everyone.sum(len(values))
        self.zeros = float(math.prod(shape) - self.entries) if zeros else 0.0
        self.complete = zeros  #: whether every cell is known, unless its weight is zero
        self.name = "listed cells" + (f", on {everyone.size} processes" if everyone.size > 1 else "")

    def _cells(self, part: slice) -> tuple[np.ndarray, np.ndarray | None]:
        values = self.values[part].astype(np.float64, copy=False)
        if self.weights is None:
            return values, None
        return np.where(self.weights[part] > 0, values, 1), self.weights[part]

    def census(self, domain: Domain, axes: Axes) -> Census:
        counts = None if self.complete else [self._counts(mode) for mode in range(len(self.shape))]
        sample = self.drawn(SAMPLE / max(self.entries, 1), np.random.default_rng(0))
        return census_of([self.examined(domain)], [sample], counts, self.zeros, self.everyone, domain, axes)

    def examined(self, domain: Domain) -> Examined:
        def examine(part: slice) -> tuple[list[Any], int]:
            values, weights = self._cells(part)
            known = None if weights is None else weights > 0
            wrong = ~domain.allows(values) if known is None else ~domain.allows(values) & known
            shown = values if known is None else values * known
            count, weight = (len(values),) * 2 if weights is None else (np.count_nonzero(weights), weights.sum())
            with np.errstate(over="ignore"):
                sums = [count, weight, weighted_sum(values, weights), shown @ shown, np.count_nonzero(shown)]
            return sums, part.start + int(wrong.argmax()) if wrong.any() else -1

        found = self.threads.map(examine, spans(len(self.values), 4 * CHUNK))
        faults = [(self.coords[place].tolist(), float(self.values[place])) for _, place in found if place >= 0]
        return Examined(sum((np.array(sums, float) for sums, _ in found), np.zeros(5)), faults[:1])

    def _counts(self, mode: int) -> np.ndarray:
        counts = np.zeros(self.shape[mode], np.int64)
        for part in spans(len(self.values), max(ROUND, len(counts))):
            rows = self.coords[part, mode]
            counts += np.bincount(rows if self.weights is None else rows[self.weights[part] > 0], None, len(counts))
        return self.everyone.sum(counts)

    def drawn(self, share: float, rng: np.random.Generator) -> Sample:
        """Of this process's listed cells."""
        count, share = len(self.values), min(share, 1)
        if share < 1 and count:
            places = np.sort(rng.integers(count, size=math.ceil(share * count)))
        else:
            places = np.arange(count)
        weights = np.ones(len(places)) if self.weights is None else self.weights[places]
        places, weights = places[weights > 0], weights[weights > 0]
        return Sample(self.coords[places], self.values[places].astype(np.float64), weights / share)

    def ask(self, question: Question, factors: Factors | None) -> Answer:
        rows = tuple(np.ascontiguousarray(factor, np.float64) for factor in factors or ())
        gradients = {mode: np.zeros(rows[mode].shape) for mode in question.modes}
        curvatures = {}
        if question.pairs is not None:
            curvatures = {mode: np.zeros((self.shape[mode], question.pairs.shape[1])) for mode in question.modes}
        sums = np.zeros(question.sums)
        for part in spans(len(self.values), ROUND):
            sums += self.add(part, question, rows, gradients, curvatures)
        gradients, curvatures = ({m: self.everyone.sum(a) for m, a in own.items()} for own in (gradients, curvatures))
        return Answer(self.everyone.sum(sums), gradients, curvatures)

    def add(
        self,
        cells: slice,
        question: Question,
        rows: tuple[np.ndarray, ...],
        gradients: dict[int, np.ndarray],
        curvatures: dict[int, np.ndarray],
    ) -> np.ndarray:
        """Add some cells to an answer, and return their sums.

        Threads share out the cells to visit them, and then the modes, so that no two write to one row.
        """
        coords = self.coords[cells]
        if rows:  # a census alone needs no compiler
            from . import kernels
        slopes, bends = np.empty(len(coords) if gradients else 0), np.empty(len(coords) if curvatures else 0)

        def visit(part: slice) -> Sequence[float]:
            values, weights = self._cells(slice(cells.start + part.start, cells.start + part.stop))
            if question.holdout:
                weights = question.holdout.counts(tuple(coords[part].T)) * (1.0 if weights is None else weights)
            entries = np.zeros(len(values))
            if rows:
                kernels.evaluate(coords[part], rows, entries)
            with np.errstate(all="ignore"):  # the sums tell of overflow
                sums, slope, curvature = question.visit(values, entries, weights)
            if gradients:
                slopes[part] = slope
            if curvatures:
                bends[part] = curvature
            return sums

        def spread(mode: int) -> None:
            others = np.delete(np.arange(len(rows)), mode)
            kernels.spread(coords, rows, mode, others, slopes, gradients[mode])
            if curvatures:
                kernels.spread_pairs(coords, rows, mode, others, bends, curvatures[mode])

        sums = np.sum(self.threads.map(visit, spans(len(coords), CHUNK)), axis=0)
        self.threads.map(spread, list(gradients))
        return sums
