"""What a fit may use."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from ..core.seams import Layout
from ..machine.monitor import Monitor
from ..machine.threads import Threads
from .gpu.card import Card


@dataclass(frozen=True)
class Resources:
    memory: int  #: bytes that the fit may add on the host
    threads: Threads
    monitor: Monitor
    layout: Layout = field(default_factory=Layout)
    card: Card | None = None
    held: int = 0

    @property
    def room(self) -> int:
        """The memory budget where the data is worked on."""
        return (self.card.memory if self.card else self.memory) - self.held

    def less(self, held: int) -> Resources:
        """What is left while ``held`` bytes are in use where the data is worked on."""
        return dataclasses.replace(self, held=self.held + held)

    def interrupted(self) -> bool:
        """Whether any process has had Ctrl-C. Every process must ask at the same points."""
        return bool(self.layout.max(float(self.monitor.signalled)))
