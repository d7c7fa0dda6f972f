"""HDF5 files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ..core.decoded import decoded
from ..core.source import Source
from ..machine.extras import optional
from .arrays import even_chunks
from .atomic import replacing
from .variables import choose, is_numeric

h5py = optional("h5py", "files", "HDF5")


def open_file(path: Path) -> Any:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"cannot read {path} as HDF5: {error}") from None


def read(path: Path, variable: str | None = None, missing: Sequence[float] | None = None) -> Any:
    file, orders = open_file(path), dict[str, int]()
    file.visititems(lambda name, item: orders.update({name: item.ndim} if is_numeric(item) else {}))
    return decoded(file[choose(orders, variable, path)], missing)


class _Forgiving:
    """A file that keeps its first fault for later, and does nothing from then on.

    HDF5 cannot close a file that it cannot write to, and crashes the process over what it then leaves open.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.fault: OSError | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._file, name)

        def forgiving(*arguments: Any) -> Any:
            if self.fault is None:
                try:
                    return method(*arguments)
                except OSError as error:
                    self.fault = error.with_traceback(None)  # whose frames would hold on to HDF5's buffers
            return 0

        return forgiving


def write(data: Any, path: Path) -> None:
    source = Source(data)
    with replacing(path) as file:
        output = _Forgiving(file)
        with h5py.File(output, "w") as target:
            array = target.create_dataset("tensor", source.shape, source.dtype, chunks=even_chunks(source.shape))
            for box in source.boxes(array.chunks):
                if output.fault:
                    break
                array[box] = source.read(box)
        if output.fault:
            raise output.fault
