"""One GPU for the length of a fit: which card, its memory, and the lanes by which blocks reach it."""

from __future__ import annotations

import contextlib
import math
import queue
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core import checks
from ...core.seams import Layout
from ...core.source import Box, Source
from ...machine import arrays
from ...machine.arrays import inverse
from ...machine.memory import NotEnoughMemory, budget
from ...machine.threads import Threads
from ..distributed.agreement import require_same

SHARE = 0.9  # of the card's free memory
UUID_BYTES = 16
MOST_LANES = 8  # a core fills a pinned buffer at a fraction of the bus's rate


def home(data: Any) -> str:
    """The device that holds an array, or on which a source says that it makes its blocks."""
    if arrays.on_card(data):
        return f"cuda:{data.device.id}"
    named = str(getattr(data, "device", "cpu"))
    return named if named.startswith("cuda") else "cpu"


@contextlib.contextmanager
def opened(device: str | None, data: Any, memory: str | int | None, layout: Layout) -> Iterator[Card | None]:
    """The card for ``device=``, made current, or None for the CPU. By default it follows the data."""
    name = home(data) if device is None else str(device).strip().lower()
    require_same(layout, {"device": name.partition(":")[0]})
    if name == "cpu":
        yield None
        return
    if not (found := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {device!r}")
    xp, place = arrays.cupy(), layout.share_of_host().place
    number = _choose(xp, found[1], data, place if layout.size > 1 else None)
    # A scheduler may show each process only its own card, as number 0.
    sharers = layout.each(xp.cuda.runtime.getDeviceProperties(number)["uuid"][:UUID_BYTES])
    with xp.cuda.Device(number):
        card = Card(xp, number, None if memory is None else budget(memory), sharers.count(sharers[layout.rank]))
        try:
            if checks.working_dtype(data.dtype) == np.float32:
                card.refuse_tf32()
            yield card
        except card.exhausted as error:
            raise NotEnoughMemory(
                f"the GPU's memory is too small, or in use: {error} Lower the rank or `memory`, or use device='cpu'"
            ) from None
        finally:
            card.release()


def _choose(xp: Any, named: str | None, data: Any, place: int | None) -> int:
    """The card that is named, the data's, one for each of a host's processes in turn, or the current one."""
    try:
        count = xp.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise ValueError(f"device='cuda' needs an NVIDIA GPU and its driver, and none answered: {error}") from None
    if named is not None and int(named) >= count:
        raise ValueError(f"there is no cuda:{named}: this process sees {count} GPUs, numbered from 0")
    if arrays.on_card(data):
        if named is not None and int(named) != data.device.id:
            raise ValueError(f"the data is on {home(data)}, and device is cuda:{named}")
        return data.device.id
    return int(named) if named is not None else xp.cuda.runtime.getDevice() if place is None else place % count


class Card:
    """``memory`` is the bytes that the fit may add to the card."""

    def __init__(self, xp: Any, number: int, limit: int | None, sharers: int) -> None:
        self.xp, self.number, self._limit, self._sharers = xp, number, limit, sharers
        self.exhausted: type[MemoryError] = xp.cuda.memory.OutOfMemoryError
        self.measure()

    def __str__(self) -> str:
        return f"cuda:{self.number}"

    def refuse_tf32(self) -> None:
        ones = self.xp.eye(256, dtype=np.float32)
        if float(((ones * (1 + 2.0**-20)) @ ones)[0, 0]) == 1:
            raise ValueError("float32 products on this GPU are set to TF32, which keeps 3 digits: unset CUPY_TF32")

    def measure(self) -> None:
        self.release()
        pool = self.xp.get_default_memory_pool()
        free = SHARE * self.xp.cuda.runtime.memGetInfo()[0] / self._sharers
        # A pool's limit is this process's alone, and counts the bytes that it already holds.
        unused = SHARE * max(pool.get_limit() - pool.total_bytes(), 0) if pool.get_limit() else math.inf
        self.memory = int(min(free, unused, math.inf if self._limit is None else self._limit))

    def release(self) -> None:
        """Hand CuPy's cached memory back, so that other libraries and plans can count on it."""
        self._idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        self.xp.get_default_memory_pool().free_all_blocks()
        self.xp.get_default_pinned_memory_pool().free_all_blocks()

    def settle(self) -> None:
        """Wait for this thread's work, before lanes use its results."""
        self.xp.cuda.get_current_stream().synchronize()

    @contextlib.contextmanager
    def lane(self) -> Iterator[Lane]:
        """For one worker thread. Within it, the card and the lane's own stream are current."""
        with self.xp.cuda.Device(self.number):
            try:
                lane = self._idle.get_nowait()
            except queue.Empty:
                lane = Lane(self.xp)
            with lane.stream:
                try:
                    yield lane
                finally:
                    lane.stream.synchronize()
            self._idle.put(lane)

    def put(self, array: np.ndarray) -> Any:
        """A copy on the card. ``cupy.asarray`` would first make one in pinned memory, of up to twice the size."""
        if arrays.on_card(array):
            return array
        copy = self.xp.empty(array.shape, array.dtype)
        copy.set(np.asarray(array, order="C"))
        return copy

    def upload(self, source: Source, threads: Threads) -> Any:
        """A whole tensor on the card, in the source's storage order."""
        whole = self.xp.empty([source.shape[mode] for mode in source.modes], source.dtype)
        whole = whole.transpose(inverse(source.modes))
        self.settle()

        def copy(box: Box) -> None:
            with self.lane() as lane:
                whole[box] = lane.carry(source.fetch(box), source)

        entries = min(arrays.CARD_BYTES // source.dtype.itemsize, source.size // 8) // MOST_LANES
        for _ in threads.stream(copy, source.boxes(source.block(max(entries, 1 << 16))), lanes(source, threads.count)):
            pass
        self.release()
        return whole


def lanes(source: Source, threads: int) -> int:
    """How many blocks are on their way at once. While one lane copies, another computes."""
    return min(2 * threads, MOST_LANES if home(source.data) == "cpu" else 3)


class Lane:
    """A stream, and the pinned buffer without which a copy could not overlap other lanes' work."""

    def __init__(self, xp: Any) -> None:
        self._xp, self.stream = xp, xp.cuda.Stream()
        self._buffer = np.empty(0, np.uint8)

    def _pinned(self, size: int) -> np.ndarray:
        """Not from CuPy's pool, which rounds up to a power of two and would overrun the budget."""
        cuda = self._xp.cuda
        return np.frombuffer(cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0), np.uint8, size)

    def carry(self, block: np.ndarray, source: Source) -> Any:
        """A block that was fetched from ``source``, on the card."""
        if arrays.on_card(block):
            return self._xp.asarray(block).astype(source.dtype, copy=False)
        self.stream.synchronize()  # the last copy may still be reading the buffer
        if len(self._buffer) < block.nbytes:
            self._buffer = self._pinned(block.nbytes)
        stored = block.transpose(source.modes)
        staged = self._buffer[: block.nbytes].view(block.dtype).reshape(stored.shape)
        staged[...] = stored
        copy = self._xp.empty(staged.shape, staged.dtype)
        copy.set(staged, self.stream)
        return copy.transpose(inverse(source.modes))
