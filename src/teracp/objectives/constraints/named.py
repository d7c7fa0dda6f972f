"""The constraints that users ask for through ``constraints=``, and how a model remembers them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ...core.axes import Axes
from .base import Constraint
from .l1 import L1
from .orthogonal import Orthogonal
from .simplex import Simplex
from .smooth import Smooth
from .unimodal import Unimodal

KINDS: dict[str, type[Constraint]] = {kind.name: kind for kind in (L1, Orthogonal, Simplex, Smooth, Unimodal)}

Chosen = dict[int, tuple[Constraint, ...]]


def chosen(given: Any, axes: Axes, fixed: frozenset[int]) -> Chosen:
    """By mode, from ``{mode: a constraint or several}``."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"constraints must be a dict from modes to a constraint or a list of them, not {given!r}")
    found: Chosen = {}
    for key, some in given.items():
        mode = axes.number(key)
        for one in some if isinstance(some, list | tuple) else [some]:
            found[mode] = (*found.get(mode, ()), _placed(one, mode, axes, fixed))
    if not fixed and all(any(not one.any_scale for one in found.get(mode, ())) for mode in range(len(axes.shape))):
        name = next(one.name for one in found[0] if not one.any_scale)
        raise ValueError(f"{name} on every mode leaves none to carry the components' sizes")
    return {mode: tuple(sorted(some, key=lambda one: one.name)) for mode, some in found.items()}


def _placed(one: Any, mode: int, axes: Axes, fixed: frozenset[int]) -> Constraint:
    if isinstance(one, type) and issubclass(one, Constraint):
        raise TypeError(f"the constraint on {axes.name(mode)} is a class: write {one.__name__}(...)")
    if not isinstance(one, Constraint):
        kinds = ", ".join(f"{name}()" for name in KINDS)
        raise TypeError(f"a constraint on {axes.name(mode)} must be one of {kinds}, not {one!r}")
    if mode in fixed:
        raise ValueError(f"{axes.name(mode)} is fixed, so {one.name} cannot act on it")
    try:
        return one.along(axes.labels[mode], axes.kept[mode])
    except ValueError as error:
        raise ValueError(f"in {axes.name(mode)}, {error}") from None


def settings(kind: Any) -> list[dataclasses.Field[Any]]:
    """What a constraint, or its class, is made with."""
    return [field for field in dataclasses.fields(kind) if field.init]


def described(constraints: Mapping[int, tuple[Constraint, ...]]) -> list[dict[str, Any]] | None:
    """As JSON can hold them, for a model's ``info`` and a checkpoint. Those with options of their own are left out."""
    return [
        {"mode": mode, "name": one.name, "text": repr(one)} | {f.name: getattr(one, f.name) for f in settings(one)}
        for mode, some in sorted(constraints.items())
        for one in some
        if one.name in KINDS
    ] or None


def remembered(description: list[dict[str, Any]] | None) -> Chosen:
    """The reverse."""
    found: Chosen = {}
    for entry in description or ():
        if entry["name"] not in KINDS:
            raise ValueError(f"the model was fitted under {entry['text']}, which this version does not have")
        kind = KINDS[entry["name"]]
        one = kind(**{field.name: entry[field.name] for field in settings(kind)})
        found[entry["mode"]] = (*found.get(entry["mode"], ()), one)
    return found
