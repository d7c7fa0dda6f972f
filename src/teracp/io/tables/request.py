"""What was asked of a table."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...core.axes import Axes, Reading
from ...core.dates import EPOCHS
from ...core.entries import Absent, check_absent
from ...core.foreign import as_tensor
from ...machine.memory import budget
from .. import binary
from ..compressed import ending
from ..model_file import is_model, read_model
from .pieces import Key

LEAST_BUDGET = 1 << 26  # bytes. Less than the libraries themselves take, so a smaller budget could only slow the work


@dataclass
class Request:
    """The options of ``load`` for a table."""

    modes: Sequence[Key] | str | None = None
    value: Key | None = None
    aggregate: Literal["sum", "mean"] | None = None
    log1p: bool = False
    absent: Absent = "zero"
    header: bool | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    ignore_case: bool | None = None
    epoch: str | None = None
    labels: Any = None
    new_labels: Literal["error", "drop"] | None = None
    shared: Any = None
    memory: str | float | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.aggregate not in ("sum", "mean", None) or (self.aggregate == "mean" and self.value is None):
            raise ValueError(f"aggregate must be 'sum', or 'mean' together with `value`, not {self.aggregate!r}")
        if self.decimal not in (".", ",", None):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.epoch not in (*EPOCHS, None):
            raise ValueError(f"epoch must be one of {', '.join(map(repr, EPOCHS))}, not {self.epoch!r}")
        if self.new_labels not in ("error", "drop", None) or (self.new_labels and self.labels is None):
            raise ValueError(f"new_labels must be 'error' or 'drop', together with `labels`, not {self.new_labels!r}")
        check_absent(self.absent)
        self.budget = max(budget(self.memory), LEAST_BUDGET)
        self.axes = None if self.labels is None else _axes_of(self.labels)  #: those of ``labels``
        self.follows_axes = self.modes is None  #: whether they also say which columns are the modes
        if self.follows_axes and self.axes and self.axes.names:
            self.modes = [column_key(self.axes, mode) for mode in range(len(self.axes.shape))]
        #: The modes' columns as they were asked for. Without any, a reader says which there are.
        self.keys = [] if self.modes is None else _listed(self.modes)
        if self.modes is not None and len(self.keys) < 2:
            raise ValueError("modes must name at least 2 columns")

    @property
    def columns(self) -> list[Key]:
        return self.keys if self.value is None or not self.keys else [*self.keys, self.value]

    @property
    def reading(self) -> Reading:
        return Reading(dayfirst=self.dayfirst, decimal=self.decimal, ignore_case=self.ignore_case, epoch=self.epoch)

    @property
    def must_be_single(self) -> bool:
        """Whether two values for one cell are refused."""
        return self.aggregate is None and self.value is not None and self.absent == "missing"

    def shared_groups(self) -> list[list[Key]]:
        """``shared`` is one group of modes or several, and a group may be text with commas."""
        if self.shared is None:
            return []
        if not isinstance(self.shared, str | Sequence):
            raise TypeError(f"shared must list the modes that have one set of labels, not be {self.shared!r}")
        items = [self.shared] if isinstance(self.shared, str) else list(self.shared)
        are_groups = all("," in item if isinstance(item, str) else isinstance(item, Sequence) for item in items)
        return list(map(_listed, items)) if are_groups else [items]


def column_key(axes: Axes, mode: int) -> Key:
    """Finds a mode's column in a table like the one that it was made from."""
    column = axes.reading(mode).column
    return axes.name(mode) if column is None else column


def _listed(keys: Sequence[Key] | str) -> list[Key]:
    return [name.strip() for name in keys.split(",")] if isinstance(keys, str) else list(keys)


def _axes_of(labels: Any) -> Axes:
    if isinstance(labels, str | os.PathLike):
        path = Path(labels)
        path.stat()
        if is_model(path):
            return read_model(path).axes
        if ending(path) == ".tcs":
            return binary.read(path).axes
        raise ValueError(f"{path} is neither a model nor a .tcs file, so it has no labels to give")
    if isinstance(getattr(labels, "axes", None), Axes):
        return labels.axes
    if not hasattr(labels, "shape"):
        raise TypeError(f"labels must be a model or a tensor, or the name of its file, not {type(labels).__name__}")
    return as_tensor(labels)[1]
