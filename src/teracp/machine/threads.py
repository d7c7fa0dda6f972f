"""Our own threads do the parallel work, while BLAS is held to one thread each."""

from __future__ import annotations

import functools
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, ClassVar, TypeVar, cast

from threadpoolctl import ThreadpoolController

from . import cgroups

Item = TypeVar("Item")
Result = TypeVar("Result")


def allowed_cores() -> set[int]:
    """The cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def cores() -> int:
    """How many cores this process can keep busy: those that it may run on, or its quota of their time."""
    return min([len(allowed_cores()), *map(math.ceil, cgroups.cpu_quotas().values())])


def spans(length: int, step: int) -> list[slice]:
    """Cut ``range(length)`` into slices of at most ``step``."""
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def shares(length: int, count: int) -> list[slice]:
    """Cut ``range(length)`` into ``count`` slices whose sizes differ by one at most."""
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _let_other_threads_set() -> None:
    """threadpoolctl gives OpenBLAS to the thread that sets it, and would ignore a later fit from another."""
    for library in _libraries().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class Threads:
    """A pool whose results come back in order, so that sums over them repeat to the bit.

    It has threads only inside its ``with`` block. Outside, the caller does all the work: a thread that outlived a call
    would be missing in a forked process, which would wait for it for ever.
    """

    # The BLAS setting is process-wide: of several concurrent fits, the last to end restores it.
    _lock: ClassVar = threading.Lock()
    _users: ClassVar[int] = 0
    _limit: ClassVar[Any] = None

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Threads:
        with Threads._lock:
            if not Threads._users:
                Threads._limit = _libraries().limit(limits=1, user_api="blas")
                _let_other_threads_set()
            Threads._users += 1
        self._pool = ThreadPoolExecutor(2 * self.count, thread_name_prefix="teracp")
        return self

    def __exit__(self, *_: object) -> None:
        pool, self._pool = cast(ThreadPoolExecutor, self._pool), None
        pool.shutdown(cancel_futures=True)
        with Threads._lock:
            Threads._users -= 1
            if not Threads._users:
                Threads._limit.restore_original_limits()
                _let_other_threads_set()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply ``work`` to every item. The calling thread takes its share."""
        if self._pool is None or self.count == 1 or len(items) <= 1:
            return [work(item) for item in items]
        results: list[Any] = [None] * len(items)
        queue = deque(enumerate(items))

        def drain() -> None:
            while True:
                try:
                    place, item = queue.popleft()
                except IndexError:
                    return
                results[place] = work(item)

        helpers = [self._pool.submit(drain) for _ in range(min(self.count, len(items)) - 1)]
        try:
            drain()
        finally:
            queue.clear()
            wait(helpers)
        for helper in helpers:
            helper.result()
        return results

    def stream(self, work: Callable[[Item], Result], items: Iterable[Item], busy: int) -> Generator[Result, None, None]:
        """Like ``map``, but lazy, with at most ``busy`` items in flight."""
        if self._pool is None:
            yield from map(work, items)
            return
        remaining = iter(items)
        flying: deque[Future[Result]] = deque()
        try:
            flying.extend(self._pool.submit(work, item) for item in itertools.islice(remaining, busy))
            while flying:
                result = flying.popleft().result()
                flying.extend(self._pool.submit(work, item) for item in itertools.islice(remaining, 1))
                yield result
        finally:
            wait(flying)


SERIAL = Threads(1)
