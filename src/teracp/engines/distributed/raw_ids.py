"""Numbers for the ids in use in a mode that is mostly unused: those that one process would give them."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from ...core.axes import Axes
from ...core.sealed import seal
from ...core.sorting import index_dtype
from ...core.tensor import SparseTensor
from ..sparse.cells import RAW_IDS, distinct
from .directory import Directory, renumber, used_rows
from .layout import MPILayout

SAMPLES = 64  # of each process's ids, from which blocks of about equal size are cut


class _Numbering(NamedTuple):
    used: np.ndarray  #: the ids in this process's entries
    numbers: np.ndarray  #: of those
    block: np.ndarray  #: the ids in use whose home is this process
    total: int  #: of the ids in use anywhere


def renumbered(tensor: SparseTensor, layout: MPILayout, ids_everywhere: bool) -> tuple[np.ndarray, Axes]:
    """The coordinates in those numbers, and axes that are labelled with the ids.

    Without ``ids_everywhere``, only the first process gets the ids. The others' labels have the right length, are
    all -1, and take no memory.
    """
    found = {}
    for mode, length in enumerate(tensor.shape):
        if length > RAW_IDS and tensor.labels[mode] is None:
            numbering = _numbering(tensor.coords[:, mode], length, layout)
            if numbering.total <= length // 4:
                found[mode] = numbering
            del numbering
    if not found:
        return tensor.coords, tensor.axes
    labels = list(tensor.labels)
    for mode, numbering in found.items():
        ids = layout.on_first(numbering.block.astype(np.int64)) if numbering.total else np.zeros(1, np.int64)
        ids += tensor.axes.base
        if ids_everywhere:
            labels[mode] = layout.agree(ids)
        else:
            labels[mode] = np.broadcast_to(np.int64(-1), max(numbering.total, 1)) if layout.rank else ids
    axes = dataclasses.replace(tensor.axes, labels=tuple(labels))
    coords = np.empty(tensor.coords.shape, index_dtype(max(axes.kept)))
    for mode, column in enumerate(tensor.coords.T):
        if mode in found:
            renumber(column, found[mode].used, found[mode].numbers, coords[:, mode])
        else:
            coords[:, mode] = column
    return seal(coords), axes


def _numbering(column: np.ndarray, length: int, layout: MPILayout) -> _Numbering:
    used = used_rows(column, length)
    directory = Directory(used, _firsts(used, layout), layout)
    block = distinct(directory.asked)
    counts = layout.each(len(block))
    numbers = (np.searchsorted(block, directory.asked) + sum(counts[: layout.rank])).astype(index_dtype(sum(counts)))
    return _Numbering(used, directory.answer(numbers), block, sum(counts))


def _firsts(used: np.ndarray, layout: MPILayout) -> np.ndarray:
    """Where the blocks start. Ids may crowd into a corner of their range, so they are cut by a sample of them."""
    step = layout.sum(len(used)) // (SAMPLES * layout.size) + 1
    sample = np.sort(np.concatenate([np.zeros(1, used.dtype), *layout.each(used[step // 2 :: step].copy())]))
    return sample[np.arange(layout.size) * len(sample) // layout.size]
