"""The fine-grain algorithm of Kaya and Ucar, as an engine around each process's own engine."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...core.algebra import Factors
from ...core.seams import Consumer, Problem, Result, collect
from ...machine.arrays import beside, host, scratch
from ...machine.threads import spans
from ..sparse.problem import ListedProblem, unlisted_as_zero
from .layout import MPILayout
from .scatter import Exchange, Share


def fold(layout: MPILayout, exchange: Exchange, partial: np.ndarray) -> np.ndarray:
    """Send the partial sums of borrowed rows to their owners, and return the owned rows' totals."""
    outgoing = partial[len(exchange.owned) :][: exchange.borrowed.sum()]
    received = layout.exchange(outgoing, exchange.borrowed, exchange.lent)
    ends, lent_rows = exchange.lent.cumsum(), beside(exchange.lent_rows, partial)
    for user in np.flatnonzero(exchange.lent):
        part = slice(ends[user] - exchange.lent[user], ends[user])
        partial[lent_rows[part]] += received[part]
    return partial[: len(exchange.owned)]


def whole_rows(layout: MPILayout, exchange: Exchange) -> np.ndarray:
    """The whole tensor's numbers for a process's rows. It has its own first, and then those that it borrows."""
    borrowed = layout.exchange(exchange.owned[exchange.lent_rows], exchange.lent, exchange.borrowed)
    return np.concatenate([exchange.owned, borrowed])


class DistributedProblem(Problem):
    """Solvers see the rows that this process owns."""

    layout: MPILayout

    def __init__(self, local: ListedProblem, share: Share) -> None:
        self.local, self.exchanges, self.layout = local, share.exchanges, share.layout
        self.shape, self.entries, self.dtype, self.order = share.axes.kept, share.nnz, local.dtype, local.order
        self.compiled = local.compiled
        self.survey = local.survey._replace(norm2=self.layout.sum(local.norm2))
        self.name = f"{local.name}, on {self.layout.size} processes"
        self.sent = np.zeros(len(self.shape), np.int64)  #: bytes, in each mode's last fold

    def engine(self, factors: Factors) -> _Engine:
        return _Engine(self, factors)

    def bytes_folded(self) -> int | None:
        return self.layout.sum(int(self.sent.sum()))

    def expand(self, exchange: Exchange, rows: np.ndarray) -> None:
        """Send each owned row to the processes that use it, and fill in the borrowed rows."""
        received = self.layout.exchange(rows[beside(exchange.lent_rows, rows)], exchange.lent, exchange.borrowed)
        rows[len(exchange.owned) :][: len(received)] = received

    def fold(self, mode: int, partial: np.ndarray) -> np.ndarray:
        exchange = self.exchanges[mode]
        self.sent[mode] = exchange.borrowed.sum() * partial.shape[1] * partial.itemsize
        return fold(self.layout, exchange, partial)

    def slice_squares(self, mode: int) -> np.ndarray:
        return fold(self.layout, self.exchanges[mode], self.local.slice_squares(mode))

    def everywhere(self, partials: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From each process's part of a sum for each of its rows, owned or borrowed: the whole sums, in place."""
        for exchange, partial in zip(self.exchanges, partials):
            fold(self.layout, exchange, partial)
            self.expand(exchange, partial)
        return list(partials)

    def row_numbers(self) -> list[np.ndarray]:
        """In the whole tensor, of this process's rows."""
        return [whole_rows(self.layout, exchange) for exchange in self.exchanges]

    def with_room(self, factors: Sequence[np.ndarray]) -> Factors:
        return [
            np.pad(host(factor), ((0, length - len(factor)), (0, 0)))
            for factor, length in zip(factors, self.local.shape)
        ]

    def touched(self, factors: Factors) -> Factors:
        """The owned rows, followed by the borrowed ones."""
        whole = self.with_room(factors)
        for exchange, rows in zip(self.exchanges, whole):
            self.expand(exchange, rows)
        return whole

    def residual(self, factors: Factors) -> float:
        return unlisted_as_zero(self, factors, self.local, self.touched(factors))

    def listed_error(self, factors: Factors) -> float:
        return self.layout.sum(self.local.listed_error(self.touched(factors)))


class _Engine:
    def __init__(self, problem: DistributedProblem, factors: Factors) -> None:
        self._problem, self._local = problem, problem.local.engine(problem.with_room(factors))
        self.factors = [rows[: len(factor)] for rows, factor in zip(self._local.factors, factors)]
        self._unsent = set(range(len(factors)))

    def changed(self, mode: int) -> None:
        self._unsent.add(mode)

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        problem = self._problem
        for other in sorted(self._unsent - {mode}):
            problem.expand(problem.exchanges[other], self._local.factors[other])
            self._local.changed(other)
        self._unsent &= {mode}
        rhs = problem.fold(mode, collect(self._local, mode))
        blocks = spans(len(rhs), scratch(rhs) // 2 // (rhs.shape[1] * rhs.itemsize))
        return problem.local.threads.map(lambda rows: consume(rows, rhs[rows], None), blocks)
