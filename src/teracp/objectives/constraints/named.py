"""The constraints that users ask for through ``constraints=``, and how a model remembers them."""

from __future__ import annotations

from typing import Any

from ...core.axes import Axes
from .base import Constraint

Chosen = dict[int, tuple[Constraint, ...]]


def chosen(given: Any, axes: Axes, fixed: frozenset[int]) -> Chosen:
    """By mode, from ``{mode: a constraint or several}``."""
    found = {}
    for key, some in (given or {}).items():
        found[axes.number(key)] = (some,) if isinstance(some, Constraint) else tuple(some)
    return found


def described(constraints: Chosen) -> list[dict[str, Any]] | None:
    """As JSON can hold them, for a model's ``info`` and a checkpoint."""
    return [{"mode": mode, "text": repr(one)} for mode, some in sorted(constraints.items()) for one in some] or None


def for_new_rows(description: list[dict[str, Any]] | None, mode: int) -> tuple[Constraint, ...]:
    """Those of a fit that hold for new rows of ``mode``."""
    return ()
