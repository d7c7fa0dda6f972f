"""``save``."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.entries import Absent
from ..core.foreign import as_tensor, is_table
from ..core.model import Model
from ..core.tensor import SparseTensor, sparse_of
from ..machine.memory import budget
from .chunks import LateAxes, tensor_of_chunks, write_chunks
from .compressed import ending
from .load import DENSE_ONLY, FORMATS, function_in


def save(
    tensor: Any,
    path: str | os.PathLike[str],
    *,
    shape: Sequence[int] | None = None,
    absent: Absent | None = None,
    modes: Sequence[str] | None = None,
    labels: Sequence[Any] | None = None,
    memory: str | float | None = None,
    progress: bool | None = None,
) -> None:
    """Write a tensor in the format that ``path`` ends with. The file is replaced only once it is whole.

    Args:
        tensor: a tensor, or an iterable of chunks (coords, values) of a sparse one. They may come in any order
            and be larger than memory, and the values of a repeated coordinate are summed.
        shape, absent, modes, labels: for chunks, as for ``SparseTensor``.
        memory: the most to use for sorting chunks, such as "2GB". By default 60% of the machine's.
        progress: whether to show progress on standard error. By default, on a terminal.
    """
    path = Path(path)
    module, writer = writer_of(path)
    budget(memory)
    if isinstance(tensor, Model):
        raise TypeError("this is a model: write it with model.save")
    if _is_chunks(tensor):
        axes = _axes_of_chunks(getattr(tensor, "shape", None) if shape is None else shape, modes, labels)
        settings: dict[str, Any] = {"memory": memory, "progress": progress, "expected": _entries_in(tensor)}
        if module == "binary":
            write_chunks(tensor, path, axes, absent or "zero", **settings)
            return
        tensor = tensor_of_chunks(tensor, axes, absent or "zero", **settings)
    elif any(option is not None for option in (shape, absent, modes, labels)):
        raise ValueError("shape, absent, modes and labels are for chunks of (coords, values): a tensor has its own")
    data, axes = as_tensor(tensor)
    if module == "binary" and axes.names and not isinstance(data, SparseTensor):
        data = sparse_of(data)
        data.axes = axes
    if isinstance(data, SparseTensor) and module in DENSE_ONLY:
        data = data.to_dense()
    limits = {"memory": memory, "progress": progress} if module == "tns" else {}
    function_in(module, writer)(data, path, **limits)


def writer_of(path: Path) -> tuple[str, str]:
    """The module and the function that write a file of this name."""
    module, _, writer = FORMATS.get(ending(path), ("", "", None))
    if writer is None or (module != "tns" and path.suffix.lower() != ending(path)):
        endings = " ".join(name for name, (_, _, writes) in FORMATS.items() if writes)
        raise ValueError(f"cannot write {path}: tensors are written as {endings}, and text may also end in .gz")
    return module, writer


def _is_chunks(data: Any) -> bool:
    """A dense tensor may be nested lists too, but the two halves of its first item would be alike."""
    if isinstance(data, list | tuple):
        return not data or (_is_pair(data[0]) and list(map(np.ndim, data[0])) == [2, 1])
    is_tensor = any(hasattr(data, name) for name in ("dtype", "__array__", "__getitem__"))
    return isinstance(data, Iterable) and not (is_tensor or isinstance(data, Mapping) or is_table(data))


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _entries_in(chunks: Any) -> int | None:
    """How many entries the chunks hold, where that can be told without using them up."""
    if isinstance(chunks, list | tuple):
        return sum(np.size(chunk[1]) for chunk in chunks if _is_pair(chunk))
    return getattr(chunks, "entries", None)


def _axes_of_chunks(shape: Sequence[int] | None, modes: Sequence[str] | None, labels: Sequence[Any] | None) -> LateAxes:
    if shape is not None:
        return Axes.of(checks.tensor_shape(shape), modes, labels)

    def just_enough(needed: list[int]) -> tuple[Axes, int]:
        if not needed:
            raise ValueError("the chunks hold no entries, so the shape must be given")
        return Axes.of(tuple(needed), modes, labels), 0

    return just_enough
