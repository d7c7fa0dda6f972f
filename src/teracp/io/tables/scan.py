"""The one pass over a table, which turns its rows into numbers and sets them aside."""

from __future__ import annotations

import itertools
import pickle
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from ...core.columns import places_of
from ...core.numerals import NUMBER
from ...machine.memory import NotEnoughMemory, describe
from ...machine.progress import Progress
from ...machine.threads import cores
from .modes import Mode
from .pieces import ROW_BYTES, Asked, Column, Part, Piece, is_position
from .request import Request
from .sources import pieces_of
from .values import Values, decimal_mark
from .vocabulary import Specimens, Vocabulary

LINE_BITS = 40  # a row's place is its part's number, and below that its line
BLOCK_SHARE, MOST_BLOCK = 96, 1 << 23  # of the budget, and bytes. Irregular text takes 12 times its size to parse
BATCH_SHARE, MOST_BATCH = 128, 1 << 24  # likewise, of the text whose rows are numbered together
LABEL_BYTES, LABEL_COPIES = 220, 5  # what it takes to make a label and store it: a fixed part, and copies of its text
LIBRARY_BYTES = 250_000_000  # what pandas and Arrow hold once a large table has been read
TOTALS = ("total", "totals", "grand total", "sum")


class Rows(NamedTuple):
    """A batch, as it is set aside."""

    numbers: list[np.ndarray]  #: by mode, in its vocabulary
    values: list[np.ndarray]  #: as ``Values.read`` gives them, or none if rows are counted
    places: np.ndarray | None  #: only where two rows may have to be named
    semicolons: bool


def where(parts: Sequence[Part], place: int) -> str:
    return f"{parts[place >> LINE_BITS].row} {line_of(place)}"


def line_of(place: int) -> int:
    return place & ((1 << LINE_BITS) - 1)


def pieces_within(mine: dict[int, Part], request: Request) -> Generator[Piece, None, None]:
    """Of some of the parts, by number. Their ``lines`` are places, and ``done`` is the share of all these parts."""
    asked = Asked(request.columns, request.header, _block_bytes(request))
    total, before = sum(part.size for part in mine.values()), 0
    headed: tuple[Part, list[Column]] | None = None
    for number, part in mine.items():
        last = None
        for piece in pieces_of(part, asked):
            if isinstance(piece.columns[0].key, str):
                headed = headed or (part, piece.columns)
                _check_same_names(*headed, part, piece.columns)
            if len(piece.lines):
                last = piece.lines[-1], [cells.iloc[-1] for cells in piece.cells[: len(request.keys)]]
            done = None if piece.done is None else (before + piece.done * part.size) / max(total, 1)
            yield piece._replace(lines=piece.lines + (number << LINE_BITS), done=done)
        if last and part.span.stop is None and _is_total(last[1]):
            raise ValueError(f"{part.row} {last[0]} is a total, which would count everything twice: remove it")
        before += part.size


def _block_bytes(request: Request) -> int:
    return min(request.budget // BLOCK_SHARE, MOST_BLOCK)


def _check_same_names(first: Part, firsts: list[Column], part: Part, columns: list[Column]) -> None:
    for ours, theirs in zip(firsts, columns):
        if is_position(ours.asked) and not places_of(ours.name, [theirs.name]):
            raise ValueError(
                f"column {ours.place} is {ours.name!r} in {first.title}, and {theirs.name!r} in {part.title}: "
                "name the columns instead"
            )


def _is_total(keys: Sequence[Any]) -> bool:
    """Beside its word, such a row has blanks, and perhaps the sums of keys that are numbers."""
    last = ["" if pd.isna(cell) is True else str(cell).strip(" :").lower() for cell in keys]
    words = [cell for cell in last if cell and not NUMBER.fullmatch(cell)]
    return "" in last and len(words) == 1 and words[0] in TOTALS


class Scan:
    """Takes a table's pieces. Its rows can then be gone through as often as need be."""

    def __init__(self, parts: Sequence[Part], modes: Sequence[Mode], request: Request, store: IO[bytes]) -> None:
        self._parts, self._modes, self._request, self._store = parts, modes, request, store
        #: By axis. Modes that share their labels have one between them.
        self.vocabularies = {mode.axis: Vocabulary(mode.reading) for mode in modes}
        self.values = {semicolons: Values(request.decimal) for semicolons in (False, True)}
        self.count = 0
        self._batches = 0

    def take(self, pieces: Iterable[Piece]) -> None:
        """The columns of one batch are numbered side by side, while the next is parsed."""
        progress, began = Progress(self._request.progress), time.perf_counter()
        progress.phase("reading")
        working = None
        try:
            with ThreadPoolExecutor(cores(), "teracp") as pool:
                for batch in itertools.chain(self._gathered(pieces), [None]):
                    if working:
                        self._set_aside(*working)
                        _show(progress, self.count, working[0].done, time.perf_counter() - began)
                    working = batch and self._begin(batch, pool)
        finally:
            progress.close()
        for vocabulary in self.vocabularies.values():
            vocabulary.close()

    def rows(self) -> Iterator[Rows]:
        self._store.seek(0)
        for _ in range(self._batches):
            yield pickle.load(self._store)

    def _gathered(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Pieces of one kind together, since each batch has a cost of its own."""
        waiting: list[Piece] = []
        least, rows = min(self._request.budget // BATCH_SHARE, MOST_BATCH) // ROW_BYTES, 0
        for piece in pieces:
            if not len(piece.lines):
                continue
            if waiting and _kind(piece) != _kind(waiting[0]):
                yield _joined(waiting)
                rows = 0
            waiting.append(piece)
            rows += len(piece.lines)
            if rows >= max(least, *(vocabulary.recent for vocabulary in self.vocabularies.values())):
                yield _joined(waiting)
                rows = 0
        if waiting:
            yield _joined(waiting)

    def _begin(self, batch: Piece, pool: ThreadPoolExecutor) -> tuple[Piece, list[Future], Future]:
        def numbers(axis: int) -> dict[int, np.ndarray]:
            return {
                place: self.vocabularies[axis].numbers(
                    Specimens(batch.cells[mode.place], batch.lines, mode.column, batch.semicolons)
                )
                for place, mode in enumerate(self._modes)
                if mode.axis == axis
            }

        longest_first = sorted(self.vocabularies, key=lambda axis: -self.vocabularies[axis].size)
        return batch, [pool.submit(numbers, axis) for axis in longest_first], pool.submit(self._values_of, batch)

    def _values_of(self, batch: Piece) -> list[np.ndarray]:
        if self._request.value is None:
            return []

        def cell(place: int) -> str:
            return f"{where(self._parts, place)}, {batch.columns[-1].name}"

        column = self.values[batch.semicolons]
        values = column.read(batch.cells[-1], batch.lines)
        if column.refuted:
            decimal_mark(column.witnesses, self._request.decimal, batch.semicolons, cell)
        if self._request.absent != "missing" and (blank := np.isnan(values[0])).any():
            place = batch.lines[blank.argmax()]
            raise ValueError(f"{cell(place)}: no value. With absent='missing', such cells are unknown")
        if (infinite := np.isinf(values[0])).any():
            raise ValueError(f"{cell(batch.lines[infinite.argmax()])}: the value is infinite")
        return values

    def _set_aside(self, batch: Piece, numbering: list[Future], values: Future) -> None:
        by_mode = {place: numbers for future in numbering for place, numbers in future.result().items()}
        places = batch.lines if self._request.must_be_single else None
        rows = Rows([by_mode[place] for place in sorted(by_mode)], values.result(), places, batch.semicolons)
        pickle.dump(rows, self._store, pickle.HIGHEST_PROTOCOL)
        self.count += len(batch.lines)
        self._batches += 1
        self._check_room()

    @property
    def label_bytes(self) -> int:
        return sum(LABEL_BYTES * each.size + LABEL_COPIES * each.bytes for each in self.vocabularies.values())

    def _check_room(self) -> None:
        budget = self._request.budget
        if self.label_bytes > max(budget - LIBRARY_BYTES, 2 * budget // 3):
            mode = max(self._modes, key=lambda mode: self.vocabularies[mode.axis].size)
            hint = "" if mode.reading.unit else f". If they are times, bin them, as in {mode.column}:day"
            raise NotEnoughMemory(
                f"{mode.column} has {self.vocabularies[mode.axis].size:,} labels in the first {self.count:,} rows, "
                f"which are too many for the budget of {describe(budget)}: raise `memory`{hint}"
            )


def _kind(piece: Piece) -> tuple[Any, ...]:
    return piece.semicolons, *(cells.dtype for cells in piece.cells)


def _joined(pieces: list[Piece]) -> Piece:
    """The pieces as one. It empties the list, so that they are freed with the result."""
    cells = [pd.concat(column, ignore_index=True) for column in zip(*(piece.cells for piece in pieces))]
    whole = pieces[-1]._replace(cells=cells, lines=np.concatenate([piece.lines for piece in pieces]))
    pieces.clear()
    return whole


def _show(progress: Progress, rows: int, done: float | None, seconds: float) -> None:
    if done:
        progress.reading("the table", rows, max(round(rows / done), rows), rows / seconds)
    else:
        progress.counting("the table", rows, rows / seconds)
