"""What a loss declares."""

from __future__ import annotations


class Loss:
    name = "squared"


SQUARED = Loss()
