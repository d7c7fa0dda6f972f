"""Which columns are the modes, how each is read, and which of them share their labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...core.alignment import mode_order
from ...core.axes import Axes, Reading, same_labels
from ...core.columns import places_of
from .pieces import Column, Key
from .request import Request


class Mode(NamedTuple):
    name: str
    column: str  #: its column's name, for messages
    place: int  #: among the columns that are read
    reading: Reading
    axis: int  #: the first mode that has the same labels


def modes_of(columns: Sequence[Column], request: Request) -> list[Mode]:
    """In the order of ``request.axes``, if there are any."""
    keys = columns[: len(request.keys)]
    if request.epoch and not request.axes and not any(column.unit for column in keys):
        raise ValueError(f"epoch is for a column of times that is binned, such as {keys[-1].name}:day")
    modes = []
    for place, column in enumerate(keys):
        is_repeated = column.unit and [other.name for other in keys].count(column.name) > 1
        name = f"{column.name}:{column.unit}" if is_repeated else column.name
        epoch = request.epoch if column.unit else None
        reading = request.reading._replace(column=column.key, unit=column.unit, epoch=epoch)
        modes.append(Mode(name, column.name, place, reading, place))
    for group in request.shared_groups():
        _share(modes, [_mode_named(key, modes, keys) for key in group], group)
    if request.axes:
        return _on_axes(modes, request.axes, request)
    Axes.of((1,) * len(modes), [mode.name for mode in modes])  # repeated names are refused before the long work
    return modes


def _mode_named(key: Key, modes: Sequence[Mode], columns: Sequence[Column]) -> int:
    """A mode goes by what stands for it in ``modes``, or by its name."""
    found = places_of(key, [column.asked for column in columns]) or places_of(key, [mode.name for mode in modes])
    if len(found) != 1:
        raise ValueError(f"shared names {key!r}, and the modes are {', '.join(mode.name for mode in modes)}")
    return found[0]


def _share(modes: list[Mode], members: list[int], group: Sequence[Key]) -> None:
    if len(set(members)) < 2:
        raise ValueError(f"shared must name at least 2 modes, not only {', '.join(map(str, group)) or 'none'}")
    if len({modes[member].reading.unit for member in members}) > 1:
        raise ValueError(f"{' and '.join(map(str, group))} cannot share their labels, since their bins differ")
    axes = {modes[member].axis for member in members}
    modes[:] = [mode._replace(axis=min(axes)) if mode.axis in axes else mode for mode in modes]


def _on_axes(modes: list[Mode], axes: Axes, request: Request) -> list[Mode]:
    """Each mode is read as the one that it stands for was, but for what the request says itself."""
    if len(modes) != len(axes.shape):
        raise ValueError(f"modes names {len(modes)} columns, and `labels` has {len(axes.shape)} modes")
    ours = Axes(axes.shape, tuple(mode.name for mode in modes), axes.labels)
    order = list(range(len(modes))) if request.follows_axes else mode_order(axes, ours)
    placed = []
    for number, mode in enumerate(modes[place] for place in order):
        theirs, unit = axes.reading(number), mode.reading.unit
        if unit and unit != theirs.unit and (theirs.unit or axes.readings):
            bins = f"by {theirs.unit}" if theirs.unit else "not at all"
            raise ValueError(f"{mode.column} is binned by {unit}, and in `labels` {bins}")
        first = order.index(mode.axis)
        if first != number and not same_labels(axes.row_labels(number), axes.row_labels(first)):
            raise ValueError(f"{mode.name} and {modes[mode.axis].name} do not share their labels in `labels`")
        reading = theirs.overridden_by(mode.reading._replace(epoch=request.epoch))
        placed.append(mode._replace(name=axes.names[number] if axes.names else mode.name, reading=reading, axis=number))
    return placed
