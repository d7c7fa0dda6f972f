"""The shape of the blocks and the size of the compressed copy, from the memory budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.mapped import FAULT_AROUND
from ...core.source import Source
from ...machine import arrays, memory
from ..gpu.card import Card, home, lanes

BLOCK_BYTES = 1 << 22  # stays in the last level of cache, yet dwarfs the interpreter's time per block
LEAST_BLOCK_BYTES = 1 << 16
BLOCK_COPIES = 5  # as stored, as floats, the source's temporaries, the residual, and products
CORE_ENTRIES = 1 << 20
COMPILER_BYTES = 200_000_000  # what Numba may add to the process
COMPILED_ENTRIES = 1 << 27
SLACK = 2_000_000  # BLAS's buffers, thread stacks and the like
THIN = "streaming a tensor with so few known cells"


class StreamPlan(NamedTuple):
    block: tuple[int, ...]
    readers: int  #: blocks in flight
    compiled: bool
    core: tuple[int, ...]  #: the shape of sketches and compressed copies
    memory: int  #: bytes

    def __str__(self) -> str:
        return "blocks of " + " x ".join(map(str, self.block))


def _core_shape(shape: Sequence[int], width: int) -> tuple[int, ...]:
    return tuple(min(length, width) for length in shape)


class Needs(NamedTuple):
    """What streaming a source takes, in bytes."""

    source: Source
    rank: int
    by_rows: bool = False  #: whether by each row's own equations
    extra: int = 0  #: what the request's starts and constraints add

    @property
    def least_width(self) -> int:
        return min(self.rank + 2, max(2, round(CORE_ENTRIES ** (1 / len(self.source.shape)))))

    def blocks(self, block: Sequence[int], readers: int) -> int:
        copies = BLOCK_COPIES + 2 * self.by_rows
        return readers * (
            copies * self.source.dtype.itemsize * math.prod(block) + 2 * FAULT_AROUND * self.source.mapped
        )

    def rest(self, width: int, readers: int, compiled: bool) -> int:
        shape, rank = self.source.shape, self.rank
        columns = 12 * rank + (3 + readers) * width + self.by_rows * (4 + readers) * rank**2
        newton = len(shape) * (len(shape) + 16) * rank**2
        cores = (3 + 2 * readers) * math.prod(_core_shape(shape, width))
        return 8 * (columns * sum(shape) + cores + newton) + self.extra + SLACK + compiled * COMPILER_BYTES


def readers_by_rows(needs: Needs, planned: StreamPlan, budget: int, card: Card | None) -> int:
    """For data that turns out thin once its blocks have been chosen."""
    budget, source = min(budget, card.memory) if card else budget, needs.source

    def needed(block: Sequence[int], readers: int, compiled: bool) -> int:
        return needs.blocks(block, readers) + needs.rest(needs.least_width, readers, compiled)

    for readers in range(planned.readers, 0, -1):
        if needed(planned.block, readers, planned.compiled) <= budget:
            return readers
    # More memory may bring larger blocks, and the compiler.
    block = max(planned.block, source.block(BLOCK_BYTES // source.dtype.itemsize), key=math.prod)
    memory.require(needed(block, 1, _may_compile(source, card, needed(block, 1, False))), budget, THIN)
    return 1


def _may_compile(source: Source, card: Card | None, budget: int) -> bool:
    return not card and source.size >= COMPILED_ENTRIES and budget >= 2 * COMPILER_BYTES


def plan(
    source: Source,
    rank: int,
    budget: int,
    threads: int,
    card: Card | None = None,
    by_rows: bool = False,
    extra: int = 0,
) -> StreamPlan:
    """Blocks get up to half of the budget, and the compressed copy what is left. A card's budget binds too."""
    budget = min(budget, card.memory) if card else budget
    needs, size, shape = Needs(source, rank, by_rows, extra), source.dtype.itemsize, source.shape
    least, for_blocks = needs.least_width, needs.blocks
    smallest = for_blocks(source.block(LEAST_BLOCK_BYTES // size), 1)
    compiled = _may_compile(source, card, budget) and smallest + needs.rest(least, 1, True) <= budget

    def for_rest(width: int, readers: int) -> int:
        return needs.rest(width, readers, compiled)

    readers, entries = threads * (2 if source.waits else 1), BLOCK_BYTES // size
    if card:  # blocks that need no pinned buffer can be larger still
        most = arrays.CARD_BYTES * (1 if home(source.data) == "cpu" else 4) // size
        readers, entries = lanes(source, threads), min(most, max(source.size // 32, entries))
    half = (budget - compiled * COMPILER_BYTES) // 2
    while for_blocks(source.block(entries), readers) > min(half, budget - for_rest(least, readers)):
        if entries * size > 4 * LEAST_BLOCK_BYTES or (readers == 1 and entries * size > LEAST_BLOCK_BYTES):
            entries //= 2
        elif readers > 1:
            readers -= 1
        else:
            break
    block = source.block(entries)
    blocks = for_blocks(block, readers)
    memory.require(blocks + for_rest(least, readers), budget, THIN if by_rows else "streaming this tensor")
    width = 3 * rank + 1
    while width > least and (
        blocks + for_rest(width, readers) > budget or math.prod(_core_shape(shape, width)) > CORE_ENTRIES
    ):
        width -= 1
    return StreamPlan(block, readers, compiled, _core_shape(shape, width), blocks + for_rest(width, readers))
