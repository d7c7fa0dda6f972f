"""``--constraint``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

OPTION = {"multiple": True, "metavar": "MODE:NAME", "help": "A constraint on one mode. May be repeated."}


def parsed(texts: Sequence[str]) -> dict[int | str, Any] | None:
    """As ``cp`` takes them."""
    return None
