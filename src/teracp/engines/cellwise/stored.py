"""Any loss on streamed nonzeros. Each run is a set of listed cells, and each question takes a pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.algebra import Factors
from ...core.axes import Axes
from ...core.seams import Layout
from ...machine.threads import SERIAL
from ..runs import kernels
from ..runs.rows import ArenaRows
from ..runs.scanner import ROWS, Run, RunScanner
from ..sparse.sample import add_slice_sums
from ..streamed.checkpoint import Sums
from .listed import Examined, ListedCells, census_of
from .ratios import TINY, Measure, thinned
from .seam import FLOAT64, SAMPLE, Answer, Census, Domain, Question, Sample

MEASURES = 2  # the sums that a ``Measure`` gives


class StoredCells:
    """It serves multiplicative updates too, always in float64."""

    dtype = FLOAT64

    def __init__(self, scanner: RunScanner) -> None:
        self._scanner, self.everyone, self.threads = scanner, scanner.resources.layout, scanner.resources.threads
        self.shape, self.entries, self.layout = scanner.runs.shape, scanner.entries, self.everyone.replicated()
        self._complete = scanner.runs.tensor.absent == "zero"
        self.zeros = float(math.prod(self.shape) - self.entries) if self._complete else 0.0
        self.name = scanner.name

    def _listed(self, run: Run) -> ListedCells:
        return ListedCells(run.coords, run.values, None, self.shape, self._complete, SERIAL, Layout())

    def census(self, domain: Domain, axes: Axes) -> Census:
        found: dict[int, tuple[Examined, Sample]] = {}

        def examine(run: Run, sums: Sums) -> None:
            cells, rng = self._listed(run), np.random.default_rng(run.number)
            found[run.number] = cells.examined(domain), cells.drawn(SAMPLE / max(self.entries, 1), rng)
            if sums:
                add_slice_sums(run.coords, run.values, self.shape, 1.0, 0, sums["counts"][:, 0])

        sums = self._scanner.scan("census", examine, {} if self._complete else {"counts": (sum(self.shape), 1)})
        counts = np.split(sums["counts"][:, 0].astype(np.int64), np.cumsum(self.shape[:-1])) if sums else None
        parts, samples = zip(*(found[number] for number in sorted(found)))
        return census_of(parts, samples, counts, self.zeros, self.everyone, domain, axes)

    def ask(self, question: Question, factors: Factors | None) -> Answer:
        rows, modes = tuple(np.ascontiguousarray(factor, np.float64) for factor in factors or ()), question.modes
        shapes = {"sums": (1, question.sums)} | {f"gradient {mode}": rows[mode].shape for mode in modes}
        if question.pairs is not None:
            shapes |= {f"curvature {mode}": (self.shape[mode], question.pairs.shape[1]) for mode in modes}

        def by_mode(sums: Sums, kind: str) -> dict[int, np.ndarray]:
            return {mode: sums[f"{kind} {mode}"] for mode in modes if f"{kind} {mode}" in sums}

        def add(run: Run, sums: Sums) -> None:
            if count := len(run.values):
                parts = by_mode(sums, "gradient"), by_mode(sums, "curvature")
                sums["sums"] += self._listed(run).add(slice(0, count), question, rows, *parts)

        keys = question.holdout.keys if question.holdout else ()
        sums = self._scanner.scan("loss", add, shapes, [*rows, *keys, np.frombuffer(question.name.encode(), np.uint8)])
        return Answer(sums["sums"][0], by_mode(sums, "gradient"), by_mode(sums, "curvature"))

    def pulls(
        self, rows: ArenaRows, mode: int, pull: Callable[..., Any], out: np.ndarray, measure: Measure | None
    ) -> Any:
        def add(run: Run, sums: Sums) -> None:
            values = run.values.astype(np.float64, copy=False)
            entries, pulls = rows.entries(run.coords) + TINY[8], np.empty(len(values))
            kernels.each_pull(pull)(values, entries, pulls)
            rows.scatter(run.coords, pulls, 1.0, mode, sums[ROWS])
            if measure:
                with np.errstate(all="ignore"):  # the sums tell of overflow
                    sums["measured"] += measure(values, entries)

        factors = [rows.arena[base : base + length] for base, length in zip(rows.bases, self.shape)]
        shapes = {ROWS: out.shape, "measured": (1, MEASURES)}
        sums = self._scanner.scan(f"mode {mode}" + (", and the loss" if measure else ""), add, shapes, factors)
        out[...] = sums[ROWS]
        return sums["measured"][0]

    def thinned(self, unit: float) -> ListedCells:
        """As ``ratios.thinned``, in a pass."""
        found: dict[int, ListedCells] = {}
        self._scanner.scan("sample", lambda run, _: found.__setitem__(run.number, thinned(self._listed(run), unit)), {})
        parts = [found.pop(number) for number in sorted(found)]
        coords, values = (
            np.concatenate([part.coords for part in parts]),
            np.concatenate([part.values for part in parts]),
        )
        return ListedCells(coords, values, None, self.shape, True, self.threads, self.everyone)
