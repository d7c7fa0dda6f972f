"""``save``."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.tensor import SparseTensor, sparse_of
from .compressed import ending
from .load import DENSE_ONLY, FORMATS, function_in


def save(tensor: Any, path: str | os.PathLike[str]) -> None:
    """Write a tensor in the format that ``path`` ends with. The file is replaced only once it is whole."""
    path = Path(path)
    module, _, writer = FORMATS.get(ending(path), ("", "", None))
    if writer is None or (module != "tns" and path.suffix.lower() != ending(path)):
        endings = " ".join(name for name, (_, _, writes) in FORMATS.items() if writes)
        raise ValueError(f"cannot write {path}: tensors are written as {endings}, and text may also end in .gz")
    if isinstance(tensor, Model):
        raise TypeError("this is a model: write it with model.save")
    data, axes = as_tensor(tensor)
    if module == "binary" and axes.names and not isinstance(data, SparseTensor):
        data = sparse_of(data)
        data.axes = axes
    if isinstance(data, SparseTensor) and module in DENSE_ONLY:
        data = data.to_dense()
    function_in(module, writer)(data, path)
