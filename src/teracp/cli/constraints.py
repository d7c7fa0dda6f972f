"""``--constraint``."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..objectives.constraints.base import Constraint
from ..objectives.constraints.named import KINDS, settings
from .options import mode_list

_KINDS = {name.lower(): kind for name, kind in KINDS.items()}


def _usage(name: str) -> str:
    for field in settings(_KINDS[name]):
        return f"{name}={field.name.upper()}" if _is_needed(field) else f"{name}[={field.name.upper()}]"
    return name


def _is_needed(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING


_USAGES = ", ".join(map(_usage, _KINDS))

OPTION = {"multiple": True, "metavar": "MODE:NAME", "help": f"On one mode: {_USAGES}. May be repeated."}


def parsed(texts: Sequence[str]) -> dict[int | str, Any] | None:
    """As ``cp`` takes them."""
    found: dict[int | str, list[Constraint]] = {}
    for text in texts:
        modes, _, asked = text.rpartition(":")
        name, equals, value = (part.strip() for part in asked.lower().partition("="))
        if not modes or name not in _KINDS:
            raise ValueError(f"--constraint must be MODE:NAME, where NAME is one of {_USAGES}, not {text!r}")
        fields = settings(_KINDS[name])
        wrong = ValueError(f"--constraint {text!r} must be written MODE:{_usage(name)}")
        if (equals and not fields) or (not equals and any(map(_is_needed, fields))):
            raise wrong
        try:
            numbers = [float(value)] if equals else []
        except ValueError:
            raise wrong from None
        for mode in mode_list(modes):
            found.setdefault(mode, []).append(_KINDS[name](*numbers))
    return found or None
