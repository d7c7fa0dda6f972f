"""What a person at the terminal sees of a fit, and can do to it."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from .progress import Progress


class Monitor:
    """Progress, seconds by phase, and Ctrl-C, for one call."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.seconds: dict[str, float] = {}
        self.began = time.perf_counter()
        self.signalled = False

    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.progress.phase(name)
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Let a first Ctrl-C end the fit after its current step. A second one acts at once."""

        def note(*_: Any) -> None:
            self.signalled = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        ours = threading.current_thread() is threading.main_thread()
        ours = ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if ours:
            signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            self.progress.close()
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)
