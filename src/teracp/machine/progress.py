"""Progress on standard error."""

from __future__ import annotations

import sys
import time
from typing import Any

QUIET_SECONDS = 1.0  # a fit that is over sooner shows nothing


class Progress:
    """One line, redrawn on a terminal. Elsewhere, if asked for, a new line every few seconds."""

    def __init__(self, wanted: bool | None) -> None:
        self._terminal = sys.stderr is not None and sys.stderr.isatty()
        self._wanted = self._terminal if wanted is None else wanted
        self._began = time.monotonic()
        self._due = self._began + (0 if wanted else QUIET_SECONDS)
        self._phase = self._error = ""
        self._status: Any = None

    def phase(self, name: str) -> None:
        self._phase = name

    def step(self, iteration: int, error: float) -> None:
        if self._wanted:
            self._error = f", error {error:.6g}"
            self._show(f"iteration {iteration}")

    def reading(self, what: str, done: float, total: int, rate: float) -> None:
        """A pass over the data. ``rate`` is in entries a second."""
        if self._wanted:
            self._show(
                f"{what}, {done / total:.0%}, {rate / 1e6:,.0f}M entries/s, {_clock((total - done) / rate)} left"
            )

    def counting(self, what: str, done: int, rate: float) -> None:
        """A pass over entries whose number is not known."""
        if self._wanted:
            self._show(f"{what}, {done:,} entries, {rate / 1e6:,.0f}M entries/s")

    def _show(self, text: str) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + (0.1 if self._terminal else 5.0)
        line = f"[{_clock(now - self._began)}] {self._phase}: {text}{self._error}"
        if not self._terminal:
            print(line, file=sys.stderr, flush=True)
            return
        from rich.console import Console
        from rich.text import Text

        if self._status is None:
            self._status = Console(stderr=True).status(Text(line), refresh_per_second=5)
            self._status.start()
        self._status.update(Text(line))

    def close(self) -> None:
        if self._status is not None:
            self._status.stop()


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
