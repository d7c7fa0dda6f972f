"""Any loss on a dense tensor: block by block, from memory or through a scanner.

A block is a matrix, with its leading modes down and the others across. A few of its rows at a time are
rebuilt, visited and multiplied into the gradients while they are in cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...core.algebra import Factors, khatri_rao
from ...core.axes import Axes
from ...core.seams import Layout
from ...core.sorting import index_dtype
from ...core.source import Box, Source
from ...machine.threads import Threads, spans
from ..streamed.scan import Scanner, Term
from .seam import FLOAT32, FLOAT64, SAMPLE, Answer, Census, Domain, Question, Sample, outside, weighted_sum

TILE = 1 << 16  # cells: a few temporaries of this many stay in the second level of cache
BLOCK = 1 << 20  # cells, at most, of a block in memory
LEAST_BLOCKS = 4  # where each still has two tiles, so that threads share the work


class Block(NamedTuple):
    """Contiguous, with the modes in the order of the source's storage. Missing cells hold a known value."""

    values: np.ndarray
    weights: np.ndarray | None
    box: Box


class DenseCells:
    """With a ``scanner`` the blocks are read for each pass. Otherwise float32 copies are kept, if ``keep``."""

    zeros = 0.0

    def __init__(
        self,
        source: Source,
        weights: np.ndarray | None,
        threads: Threads,
        block: Sequence[int],
        scanner: Scanner | None = None,
        keep: bool = False,
    ) -> None:
        self.source, self.threads, self.scanner = source, threads, scanner
        self.shape, self.entries = source.shape, source.size
        self.layout = scanner.resources.layout.replicated() if scanner else Layout()
        self.name = str(scanner.plan) if scanner else "dense blocks in cache"
        self._weights = None if weights is None else np.broadcast_to(weights, self.shape)
        self._boxes = [] if scanner else list(source.boxes(block))
        self._kept: dict[int, Block] | None = {} if keep else None

    def _block(self, read: np.ndarray, box: Box, dtype: np.dtype) -> Block:
        modes = self.source.modes
        values, weights = read.transpose(modes), None
        known = ~np.isnan(values)
        if self._weights is not None:
            weights = np.multiply(self._weights[box].transpose(modes), known, dtype=dtype, order="C")
            known = weights > 0
        if not known.all():
            weights = known.astype(dtype, order="C") if weights is None else weights
            first = np.unravel_index(known.argmax(), known.shape)
            values = np.where(known, values, values[first] if known[first] else 1)
        return Block(np.ascontiguousarray(values, dtype), weights, box)

    def scan(
        self,
        name: str,
        work: Callable[[Block], Iterable[Term]],
        shapes: Mapping[str, tuple[int, ...]],
        inputs: Sequence[np.ndarray] = (),
        dtype: np.dtype = FLOAT64,
    ) -> dict[str, np.ndarray]:
        """Add up the terms of every block."""
        if self.scanner:
            return self.scanner.scan(name, lambda read, box: work(self._block(read, box, dtype)), shapes, inputs)
        kept = self._kept if dtype == FLOAT32 else None

        def terms(number: int) -> list[Term]:
            box = self._boxes[number]
            with np.errstate(all="ignore"):  # the sums tell of overflow
                block = (kept or {}).get(number) or self._block(self.source.read(box), box, dtype)
                if kept is not None:
                    kept[number] = block
                return list(work(block))

        sums = {key: np.zeros(shape) for key, shape in shapes.items()}
        for some in spans(len(self._boxes), LEAST_BLOCKS * self.threads.count):
            for found in self.threads.map(terms, range(some.start, some.stop)):
                for key, rows, amount in found:
                    with np.errstate(invalid="ignore"):
                        sums[key][rows or ...] += amount
        return sums

    def census(self, domain: Domain, axes: Axes) -> Census:
        modes, drawn = list(self.source.modes), _drawn(self.shape)

        def examine(block: Block) -> Iterator[Term]:
            values, weights, box = block
            known = None if weights is None else weights > 0
            count = values.size if known is None else np.count_nonzero(known)
            if not count:
                return
            wrong = ~(domain.allows(values) & np.isfinite(values))
            if wrong.any():
                place = np.unravel_index((wrong if known is None else wrong & known).argmax(), values.shape)
                cell = [box[mode].start + place[modes.index(mode)] for mode in range(len(box))]
                raise outside(domain, axes, cell, float(values[place]))
            weight = count if weights is None else weights.sum()
            shown = values if known is None else values * known
            nonzeros = np.count_nonzero(shown)
            yield (
                "sums",
                None,
                np.array([count, weight, weighted_sum(values, weights), np.vdot(shown, shown), nonzeros]),
            )
            for axis, mode in enumerate(modes):
                others = tuple(other for other in range(len(modes)) if other != axis)
                each = np.full(values.shape[axis], count // values.shape[axis]) if known is None else known.sum(others)
                yield f"counts{mode}", box[mode], each
            yield from _sampled(block, modes, drawn)

        shapes = {f"counts{mode}": (length,) for mode, length in enumerate(self.shape)}
        sums = self.scan("survey", examine, {"sums": (5,), "sample": (len(drawn), 2), **shapes})
        known, weight, total, norm2, nonzeros = sums["sums"].tolist()
        counts = [sums[name].astype(np.int64) for name in shapes] if known < self.entries else None
        values, weights = sums["sample"].T
        sample = Sample(drawn[weights > 0], values[weights > 0], weights[weights > 0] * (self.entries / len(drawn)))
        return Census(counts, known, weight, total, norm2, nonzeros, sample)

    def listed(self, nonzeros: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The coordinates, values and weights of the known cells, or of the ``nonzeros``."""
        by_mode = np.argsort(self.source.modes)

        def pick(box: Box) -> tuple[np.ndarray, ...]:
            values, weights, _ = self._block(self.source.read(box), box, self.source.dtype)
            chosen = values != 0 if nonzeros else np.ones(values.shape, bool) if weights is None else weights > 0
            places = np.flatnonzero(chosen)
            coords = np.stack(np.unravel_index(places, values.shape), axis=1)[:, by_mode] + [part.start for part in box]
            picked = coords.astype(index_dtype(max(self.shape)), order="C"), values.ravel()[places]
            return picked if self._weights is None or weights is None else (*picked, weights.ravel()[places])

        coords, values, *weights = map(np.concatenate, zip(*map(pick, self._boxes)))
        return coords, values, weights[0].astype(np.float64) if weights else None

    def ask(self, question: Question, factors: Factors | None) -> Answer:
        factors = factors or [np.zeros((length, 1)) for length in self.shape]
        factors = [factor.astype(question.dtype) for factor in factors]
        shapes: dict[str, tuple[int, ...]] = {"sums": (question.sums,)}
        shapes |= {f"gradient{mode}": factors[mode].shape for mode in question.modes}
        paired = None
        if question.pairs is not None:
            paired = [factor[:, question.pairs[0]] * factor[:, question.pairs[1]] for factor in factors]
            shapes |= {f"curvature{mode}": paired[mode].shape for mode in question.modes}

        def work(block: Block) -> Iterator[Term]:
            return _terms(block, self.source.modes, question, factors, paired)

        sums = self.scan(question.name, work, shapes, factors, question.dtype)
        gradients = {mode: sums[f"gradient{mode}"] for mode in question.modes}
        return Answer(sums["sums"], gradients, {mode: sums[f"curvature{mode}"] for mode in question.modes if paired})


def block_shape(source: Source, most: int = BLOCK) -> tuple[int, ...]:
    return source.block(min(max(source.size // LEAST_BLOCKS, 2 * TILE), most))


def cut_of(shape: Sequence[int]) -> int:
    """How many of a block's modes run down its matrix, so that the matrix is as square as can be."""
    return min(range(1, len(shape)), key=lambda cut: math.prod(shape[:cut]) + 2 * math.prod(shape[cut:]))


def _drawn(shape: tuple[int, ...]) -> np.ndarray:
    """The coordinates of a sample, sorted in the first mode. A small tensor gives all its cells."""
    if math.prod(shape) <= SAMPLE:
        return np.indices(shape).reshape(len(shape), -1).T
    rng = np.random.default_rng(0)
    columns = [rng.integers(length, size=SAMPLE) for length in shape]
    return np.stack([np.sort(columns[0]), *columns[1:]], axis=1)


def _sampled(block: Block, modes: list[int], drawn: np.ndarray) -> Iterator[Term]:
    """The values and weights of the drawn cells that a block has, and zeros for the others."""
    low, high = np.array([(part.start, part.stop) for part in block.box]).T
    span = slice(*np.searchsorted(drawn[:, 0], [low[0], high[0]]).tolist())
    inside = ((drawn[span] >= low) & (drawn[span] < high)).all(axis=1)
    if inside.any():
        cells, found = tuple((drawn[span][inside] - low).T[modes]), np.zeros((len(inside), 2))
        found[inside, 0] = block.values[cells]
        found[inside, 1] = 1 if block.weights is None else block.weights[cells]
        yield "sample", span, found


class _Products:
    """The MTTKRPs of a block's matrix, which is given a few rows at a time."""

    def __init__(self, factors: Factors, cut: int) -> None:
        self._factors, self._cut = factors, cut
        self.down, self.across = khatri_rao(factors[:cut]), khatri_rao(factors[cut:])
        self._by_row, self._by_column = np.empty_like(self.down), np.zeros_like(self.across)

    def add(self, rows: slice, tile: np.ndarray) -> None:
        tile = tile.astype(self.down.dtype, copy=False)
        np.matmul(tile, self.across, out=self._by_row[rows])
        self._by_column += tile.T @ self.down[rows]

    def of(self, axis: int) -> np.ndarray:
        cut = self._cut
        side, partial = (self._factors[:cut], self._by_row) if axis < cut else (self._factors[cut:], self._by_column)
        place, columns = axis if axis < cut else axis - cut, partial.shape[1]
        if place:
            before = khatri_rao(side[:place])
            partial = np.einsum("aic,ac->ic", partial.reshape(len(before), -1, columns), before)
        if place + 1 < len(side):
            after = khatri_rao(side[place + 1 :])
            partial = np.einsum("ibc,bc->ic", partial.reshape(-1, len(after), columns), after)
        return partial


def _terms(
    block: Block, modes: Sequence[int], question: Question, factors: Factors, paired: Factors | None
) -> Iterator[Term]:
    values, weights, box = block
    if question.holdout:
        rows = np.ix_(*(np.arange(part.start, part.stop) for part in box))
        counted = question.holdout.counts(rows).transpose(modes)
        weights = np.multiply(counted, 1 if weights is None else weights, dtype=values.dtype, order="C")
    cut = cut_of(values.shape)
    slopes = _Products([factors[mode][box[mode]] for mode in modes], cut)
    curvatures = _Products([paired[mode][box[mode]] for mode in modes], cut) if paired else None
    matrix = (len(slopes.down), len(slopes.across))
    values, weights = values.reshape(matrix), None if weights is None else weights.reshape(matrix)
    sums, across = np.zeros(question.sums), np.ascontiguousarray(slopes.across.T)
    for part in spans(matrix[0], TILE // matrix[1]):
        entries = slopes.down[part] @ across
        found, slope, curvature = question.visit(values[part], entries, None if weights is None else weights[part])
        sums += found
        if question.modes:
            slopes.add(part, slope)
        if curvatures:
            curvatures.add(part, curvature)
    yield "sums", None, sums
    for mode in question.modes:
        yield f"gradient{mode}", box[mode], slopes.of(modes.index(mode))
        if curvatures:
            yield f"curvature{mode}", box[mode], curvatures.of(modes.index(mode))
