"""Each process reads its own share of a file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...core.tensor import SparseTensor
from ...io import binary, tns
from ...io.compressed import ending, reading
from ...io.load import DENSE_ONLY, FORMATS, load
from ...io.numbers import NumberText
from .layout import MPILayout


def load_share(path: Path, layout: MPILayout, options: dict[str, Any]) -> Any:
    """Some of a sparse tensor's entries with the whole shape, or a dense tensor, which every process opens."""
    module = "table" if "modes" in options else FORMATS.get(ending(path), ("arrays",))[0]
    if module == "binary" and set(options) <= {"absent"}:
        return binary.read_share(path, options.get("absent"), layout.rank, layout.size)
    if module == "tns" and set(options) <= {"absent", "base", "shape"}:
        with reading(path) as file:
            text = NumberText(file, path)
            if (header := tns.read_header(text)).kind == "sptensor":
                text.keep_share(layout.rank, layout.size)
                return tns.read_sparse(text, header, layout, **options)
    if module in DENSE_ONLY:
        return load(path, **options)
    # A table's labels need all its rows, so the first process reads it.
    whole = load(path, **options) if layout.rank == 0 else None
    found = layout.agree((whole.axes, whole.absent) if isinstance(whole, SparseTensor) else None)
    if whole is not None or found is None:
        return load(path, **options) if whole is None else whole
    empty = SparseTensor(np.empty((0, 0)), [], found[0].shape, absent=found[1])
    empty.axes = found[0]
    return empty
