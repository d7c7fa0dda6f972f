"""Each process reads its own share of the data."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...core.tensor import SparseTensor
from ...io import binary, tns
from ...io.compressed import ending, reading
from ...io.load import DENSE_ONLY, FORMATS, LIMITS, TABLES, function_in, load, reads_table, table_options
from ...io.numbers import NumberText
from ...machine.memory import budget
from .layout import MPILayout


def load_share(path: Path | list[Path], layout: MPILayout, options: dict[str, Any], whole_cells: bool = False) -> Any:
    """Some of a sparse tensor's entries with the whole shape, or a dense tensor, which every process opens.

    With ``whole_cells``, no two processes get rows of one cell of a table.
    """
    if reads_table(path, options):
        options = {"memory": budget(None, layout.share_of_host().processes)} | table_options(path, options)
        options |= {"progress": False} if layout.rank else {}
        return function_in(TABLES, "read_share")(path, layout.rank, layout.size, layout.each, whole_cells, **options)
    if isinstance(path, list):  # a matrix for each sample
        return load(path, **options)
    options = {name: value for name, value in options.items() if name not in LIMITS}
    module = FORMATS.get(ending(path), ("arrays",))[0]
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
    # The other formats cannot be read in part, so the first process reads them.
    whole = load(path, **options) if layout.rank == 0 else None
    found = layout.agree((whole.axes, whole.absent) if isinstance(whole, SparseTensor) else None)
    if whole is not None or found is None:
        return load(path, **options) if whole is None else whole
    empty = SparseTensor(np.empty((0, 0)), [], found[0].shape, absent=found[1])
    empty.axes = found[0]
    return empty
