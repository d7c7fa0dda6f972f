"""Losses by name. Every file in this folder that defines one is found without being listed."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .base import Loss


@functools.cache
def built_in() -> dict[str, type[Loss]]:
    found: dict[str, type[Loss]] = {}
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        members = vars(importlib.import_module(f"{__package__}.{file.name}")).values()
        kinds = [kind for kind in members if isinstance(kind, type) and issubclass(kind, Loss) and kind is not Loss]
        found |= {kind.name: kind for kind in kinds}
    return found


def chosen(loss: Any) -> Loss:
    """From the option ``loss``."""
    if isinstance(loss, Loss) and type(loss) is not Loss:
        if built_in().get(loss.name, type(loss)) is not type(loss):
            raise ValueError(f"{loss.name!r} is the name of a built-in loss: give yours another")
        return loss
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise TypeError(f"loss must be an instance, such as {loss.__name__}(), and not the class")
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name or an instance of a subclass of teracp.Loss, not {loss!r}")
    if loss not in built_in():
        raise ValueError(f"loss must be one of {', '.join(map(repr, sorted(built_in())))}, not {loss!r}")
    return built_in()[loss]()


def restored(name: str, settings: Mapping[str, Any] | None) -> Loss:
    """The loss that a model describes. Only a class that the program has already defined is used."""
    kind = built_in().get(name) or Loss.defined.get(name)
    if kind is None:
        raise ValueError(f"the model was fitted with the loss {name!r}: define or import that class first")
    return object.__new__(kind).but(**settings or {})
