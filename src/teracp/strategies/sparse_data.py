"""A sparse tensor as routes take it: held in memory, or left where it is stored."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.axes import Axes
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import Cells, rows_in_use

if TYPE_CHECKING:
    from ..engines.distributed.scatter import Share


class Listed(NamedTuple):
    """The cells that this process works on."""

    cells: Cells
    axes: Axes  #: of the model
    absent: str
    nnz: int  #: over all the processes
    share: Share | None = None
    tensor: SparseTensor | None = None  #: whose cells they are, if they may be streamed from it instead

    @classmethod
    def whole(cls, tensor: SparseTensor) -> Listed:
        return cls(*rows_in_use(tensor), tensor.absent, tensor.nnz)

    @classmethod
    def part(cls, share: Share) -> Listed:
        return cls(share.cells, share.axes, share.absent, share.nnz, share)

    @property
    def dtype(self) -> np.dtype:
        return self.cells.values.dtype

    @property
    def mapped(self) -> int:
        """The bytes of a file that a fit in memory would make resident, and streaming would not."""
        return mapped_bytes(self.tensor) if self.tensor else 0


def mapped_bytes(tensor: SparseTensor) -> int:
    return tensor.coords.nbytes + tensor.values.nbytes if tensor.file else 0


class Stored(NamedTuple):
    """This process's nonzeros, which are only ever read a run at a time."""

    tensor: SparseTensor
    axes: Axes  #: of the model
    nnz: int  #: over all the processes

    @classmethod
    def of(cls, data: Stored | Listed) -> Stored:
        if isinstance(data, Stored):
            return data
        assert data.tensor is not None
        return cls(data.tensor, data.axes, data.nnz)

    @property
    def absent(self) -> str:
        return self.tensor.absent

    @property
    def dtype(self) -> np.dtype:
        return self.tensor.dtype
