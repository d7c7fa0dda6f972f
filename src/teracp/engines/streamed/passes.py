"""The questions that a pass over the data can answer. Each block is a small dense problem.

A pass returns what it learns, and changes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.algebra import Factors, reconstruct, safe_scale
from ...core.seams import Coverage, Layout, Slope, Survey
from ...core.source import Box
from ..dense import survey as surveys
from ..dense.compress import project
from ..dense.engine import UNSURVEYED, DenseEngine, DenseProblem, Stored
from ..dense.gaps import masked
from ..dense.products import Products, without_nan
from ..dense.residual import Residual, known_energies
from .checkpoint import Sums
from .scan import Scanner, Term, Work

LEAST_SHARE = 0.55  # by which a residual is divided: a slice that is complete must not overshoot by twice
HEADROOM = 2.0**40  # blocks' magnitudes are divided by this, so that their sum cannot overflow
FUSED_RANK = 16  # the fused gradient takes 0.4 of the time of separate products at rank 5, and as long at rank 32
FUSED_FIBER = 24  # cells for each component. In shorter fibers its sums across lanes cost more than it saves

Shapes = dict[str, tuple[int, ...]]
StoredWork = Callable[[Stored, Box], Iterable[Term]]


class Glance(NamedTuple):
    """What a first pass finds, whatever else it is for."""

    norm2: float
    scale: float
    missing: int

    @property
    def gaps(self) -> bool:
        return self.missing > 0


@dataclass(frozen=True)
class Passes:
    """Over the data divided by ``scale``. With ``gaps``, the data is known to have missing cells."""

    scanner: Scanner
    scale: float = 1.0
    gaps: bool = False

    @property
    def dtype(self) -> np.dtype:
        return self.scanner.source.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.scanner.source.shape

    @property
    def layout(self) -> Layout:
        return self.scanner.resources.layout.replicated()

    @property
    def products(self) -> Products:
        return Products(compiled=self.scanner.plan.compiled and not self.scanner.resources.card)

    def cast(self, matrices: Sequence[np.ndarray]) -> Factors:
        return [np.ascontiguousarray(matrix, self.dtype) for matrix in self.layout.agree(matrices)]

    def _placed(self, matrices: Sequence[np.ndarray]) -> Factors:
        return self.scanner.place(self.cast(matrices))

    def _scan(self, name: str, work: Work, shapes: Shapes, inputs: Factors, readers: int | None = None) -> Sums:
        return self.scanner.scan(name, work, shapes, inputs, scale=self.scale, readers=readers)

    def _per_mode(self, name: str, *columns: int) -> Shapes:
        return {f"{name}{mode}": (length, *columns) for mode, length in enumerate(self.shape)}

    def _by_mode(self, name: str, sums: Sums) -> Factors:
        return [sums[f"{name}{mode}"] for mode in range(len(self.shape))]

    def _mttkrps(self, stored: Stored, factors: Factors, box: Box, modes: Iterable[int]) -> Iterator[Term]:
        rank, room = factors[0].shape[1], stored.data.nbytes
        problem = DenseProblem(stored, rank, self.products, room, survey=UNSURVEYED, rotate=False)
        engine = DenseEngine(problem, _rows(factors, box))
        for mode in sorted(modes, key=problem.order.index):
            yield f"mode{mode}", box[mode], engine.mttkrp(mode)

    def first(self, name: str, work: StoredWork, shapes: Shapes, inputs: Factors) -> tuple[Sums, Glance]:
        """A pass that also finds the norm, and any gaps. ``work`` sees zeros in those.

        Data whose squares overflow or vanish is read a second time, scaled.
        """

        def examine(block: np.ndarray, box: Box) -> Iterator[Term]:
            stored, missing = Stored(block, self.dtype), 0
            norm2 = self.products.square_sum(stored.data)
            if math.isnan(norm2):
                missing = int(np.count_nonzero(np.isnan(stored.data)))
                stored.data = without_nan(stored.data.copy())
                norm2 = self.products.square_sum(stored.data)
            size = math.sqrt(norm2) if surveys.is_moderate(norm2, self.dtype) else surveys.peak(stored.data)
            yield "survey", None, (norm2, missing, size / HEADROOM)
            yield from work(stored, box)

        sums = self._scan(name, examine, shapes | {"survey": (3,)}, inputs)
        norm2, missing, size = sums["survey"].tolist()
        if round(missing) == self.scanner.source.size:
            raise ValueError("every cell is missing, so there is nothing to fit")
        reach = 2.0 ** (np.finfo(self.dtype).maxexp // 2)
        scale = safe_scale(min(size * HEADROOM, np.finfo(np.float64).max), self.dtype)
        if self.scale == 1 and scale != 1 and not 1 / reach < norm2 < reach:
            return Passes(self.scanner, scale).first(name, work, shapes, inputs)
        return sums, Glance(norm2, self.scale, round(missing))

    def sketch(self, tests: Factors, bases: Factors) -> tuple[Factors, np.ndarray, Glance]:
        """Every mode's MTTKRP with ``tests``, and the tensor multiplied by ``bases``."""
        tests, bases = self._placed(tests), self._placed(bases)

        def work(stored: Stored, box: Box) -> Iterator[Term]:
            yield from self._mttkrps(stored, tests, box, range(len(tests)))
            yield "core", None, project(stored, _rows(bases, box), self.products)

        shapes = self._per_mode("mode", tests[0].shape[1]) | {"core": tuple(basis.shape[1] for basis in bases)}
        sums, glance = self.first("sketch", work, shapes, tests)
        return self._by_mode("mode", sums), sums["core"], glance

    def core(self, bases: Factors, guess: Factors | None) -> np.ndarray:
        """The tensor multiplied by ``bases``. Gaps hold the model ``guess``, or zeros.

        What the known cells differ from that by is scaled up, so that it stands for the gaps too.
        """
        placed = self._placed(bases)
        model = self._placed(guess) if self.gaps and guess else []

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            stored = Stored(block, self.dtype)
            if self.gaps:
                yield "missing", None, np.count_nonzero(np.isnan(stored.data))
            if model:
                stored.data = self._less(stored, model, box).whole()
            elif self.gaps:
                stored.data = without_nan(stored.data.copy())
            yield "core", None, project(stored, _rows(placed, box), self.products)

        shapes = {"core": tuple(basis.shape[1] for basis in bases)}
        sums = self._scan("core", work, shapes | ({"missing": ()} if self.gaps else {}), [*placed, *model])
        known_share = 1 - float(sums.get("missing", 0)) / self.scanner.source.size
        core = sums["core"] / max(known_share, LEAST_SHARE)
        return core + reconstruct([basis.T @ factor for basis, factor in zip(bases, guess or ())]) if model else core

    def mttkrp(self, factors: Factors, mode: int, region: Box) -> np.ndarray:
        """Over a small region only, and in float64: a start that is exact to rounding saves two passes."""
        factors = self.scanner.place(factors)

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            return self._mttkrps(Stored(block, factors[0].dtype), factors, box, [mode])

        return self.scanner.scan("sample", work, {f"mode{mode}": factors[mode].shape}, factors, region)[f"mode{mode}"]

    def _less(self, stored: Stored, factors: Factors, box: Box) -> Residual:
        return Residual(stored.data, stored.by_axis(_rows(factors, box)), self.products, gaps=self.gaps)

    def error2(self, factors: Factors) -> float:
        """NaN if there are gaps that were not known of."""
        placed = self._placed(factors)

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            yield "error", None, self._less(Stored(block, self.dtype), placed, box).error2()

        return float(self._scan("error", work, {"error": ()}, placed)["error"])

    def _fuses(self, fiber: int, rank: int) -> bool:
        return self.products.compiled and not self.gaps and rank <= min(FUSED_RANK, fiber // FUSED_FIBER)

    def _slope_terms(self, stored: Stored, factors: Factors, box: Box) -> Iterator[Term]:
        if self._fuses(stored.data.shape[-1], factors[0].shape[1]):
            from .fused import residual_products

            error2, mttkrps = residual_products(stored.data, stored.by_axis(_rows(factors, box)))
        else:
            error2, gradients = self._less(stored, factors, box).slope()
            mttkrps = [-gradient for gradient in gradients]
        yield "error", None, error2
        for mode, mttkrp in zip(stored.modes, mttkrps):
            yield f"mode{mode}", box[mode], mttkrp

    def _slope_of(self, sums: Sums) -> Slope:
        return Slope(float(sums["error"]), [-mttkrp for mttkrp in self._by_mode("mode", sums)])

    def slope(self, factors: Factors) -> Slope:
        """NaN if there are gaps that were not known of."""
        placed = self._placed(factors)
        shapes = {"error": ()} | self._per_mode("mode", placed[0].shape[1])

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            return self._slope_terms(Stored(block, self.dtype), placed, box)

        return self._slope_of(self._scan("gradient", work, shapes, placed))

    def slope_and_survey(self, factors: Factors) -> tuple[Slope, Survey, np.ndarray]:
        """For data with gaps: the slope, where the known cells are, and each component's squared norm over those."""
        placed = self._placed(factors)
        rank = placed[0].shape[1]
        shapes = (
            {"error": (), "sums": (2,), "energies": (rank,)} | self._per_mode("mode", rank) | self._per_mode("known")
        )

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            stored = Stored(block, self.dtype)
            norm2, _, coverage = surveys.tally(stored, self.products)
            assert coverage is not None
            yield "sums", None, (norm2, coverage.mean * coverage.known)
            yield "energies", None, known_energies(stored.data, stored.by_axis(_rows(factors, box)), self.products)
            for mode, counts in enumerate(coverage.counts):
                yield f"known{mode}", box[mode], counts
            yield from self._slope_terms(stored, placed, box)

        sums = self._scan("gaps", work, shapes, placed)
        counts = [known.astype(np.int64) for known in self._by_mode("known", sums)]
        norm2, total = sums["sums"].tolist()
        survey = Survey(norm2, self.scale, Coverage(counts, total / int(counts[0].sum())))
        return self._slope_of(sums), survey, sums["energies"]

    def moments(self, factors: Factors, variances: Factors, mode: int, readers: int) -> Factors:
        """One mode's MTTKRP, each row's Gram matrix, and what the variances add to its diagonal."""
        factors, variances = self._placed(factors), self.scanner.place(self.layout.agree(variances))
        length, rank = factors[mode].shape
        shapes = {"rhs": (length, rank), "grams": (length, rank, rank), "spread": (length, rank)}

        def work(block: np.ndarray, box: Box) -> Iterator[Term]:
            problem = masked(Stored(block, self.dtype), UNSURVEYED, rank, True, self.products, block.nbytes)
            engine = problem.uncertain_engine(_rows(factors, box))
            for other, rows in enumerate(_rows(variances, box)):
                engine.changed(other, rows)
            for name, parts in zip(shapes, zip(*engine.moments(mode, lambda _, *sums: sums))):
                yield name, box[mode], np.concatenate(parts)

        sums = self._scan(f"rows of mode {mode}", work, shapes, [*factors, *variances], readers)
        return [sums[name] for name in shapes]


def _rows(matrices: Sequence[np.ndarray], box: Box) -> Factors:
    return [matrix[rows] for matrix, rows in zip(matrices, box)]
