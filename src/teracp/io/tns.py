"""FROSTT's .tns, and the text dialects of Tensor Toolbox, pyttb, GenTen, SparTen and ParTI."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from ..core import checks
from ..core.algebra import peak
from ..core.axes import Axes
from ..core.entries import Absent, Entries
from ..core.seams import Layout
from ..core.sorting import STEP, index_dtype
from ..core.source import Source
from ..core.tensor import SparseTensor, sparse_of
from ..machine.memory import budget
from ..machine.progress import Progress
from ..machine.threads import spans
from . import binary
from .chunks import shown, tensor_of_chunks, write_chunks
from .compressed import reading, writing
from .faults import reading_of
from .numbers import NumberText, floats, loadtxt
from .sorter import COMPILER_BYTES

SAMPLED_BYTES = 1 << 21  # of text, from which a file's entries are estimated: more than a block of bzip2
RUN_INDICES = 1 << 18  # of a tensor, fetched at once to be written
COMPILED_INDICES = 500_000  # after this many, the file is large enough to load a kernel for
COMPILED_SPELLING = 3_000_000  # indices that Python writes in the time that loading a kernel takes
WHOLE_BELOW = 1e16  # from here on, a float is spelled with an exponent
MISSING_NOTE = "absent: missing"  # the comment which says that unlisted cells are unknown


class Header(NamedTuple):
    kind: str  #: "sptensor", "tensor" or "matrix"
    order: int
    shape: tuple[int, ...] | None = None
    entries: int | None = None
    base: int | None = None
    absent: Literal["zero", "missing"] = "zero"


def read_shape(text: NumberText) -> tuple[int, ...]:
    (order,) = text.integers("the number of modes", 1)
    return checks.tensor_shape(text.integers(f"the lengths of {order} modes", order))


def read_header(text: NumberText) -> Header:
    if re.fullmatch(r"[^, ]+(?: ?, ?[^, ]+){2,}", " ".join(text.peek())):
        text.split_at_commas()
    first = [word.lower() for word in text.peek()]
    noted = (re.fullmatch(r"shape:((?:\s+\d+)+)", comment) for comment in text.comments)
    shape = next((checks.tensor_shape(map(int, found[1].split())) for found in noted if found), None)
    absent: Literal["zero", "missing"] = "missing" if MISSING_NOTE in text.comments else "zero"
    if first[:1] == ["ktensor"]:
        raise ValueError(f"{text.path} holds a model, not a tensor: read it with load_model")
    if first[:1] in (["sptensor"], ["tensor"], ["matrix"]):
        text.words()
        shape = read_shape(text)
        count = text.integers("the number of entries", 1)[0] if first[0] == "sptensor" else math.prod(shape)
        base = {"indices-start-at-zero": 0, "indices-start-at-one": 1}.get(first[-1])
        return Header(first[0], len(shape), shape, count, base, absent)
    if len(first) == 1:
        shape = read_shape(text)
    elif not first and shape is None:
        raise ValueError(f"{text.path} has no entries")
    elif shape is None and not 2 < len(first) <= checks.MAX_ORDER + 1:
        raise text.fault(
            f"expected 2 to {checks.MAX_ORDER} indices and a value, and found {len(first)} fields", text.line + 1
        )
    return Header("sptensor", len(shape) if shape else len(first) - 1, shape, absent=absent)


def _entries(chunk: bytes, order: int, large: bool) -> tuple[np.ndarray, np.ndarray]:
    if large:
        from .plain_entries import parse

        if found := parse(chunk, order):
            return found
    try:
        entries = loadtxt(chunk, np.dtype([("at", "i8", (order,)), ("value", "f8")]))
    except ValueError:  # some programs write indices as 1.0e+00
        entries = loadtxt(chunk, np.dtype([("at", "f8", (order,)), ("value", "f8")]))
    return entries["at"], entries["value"].copy()


def entry_chunks(text: NumberText, header: Header, absent: Absent, compiled: bool = True) -> Iterator[Entries]:
    """The indices as the file has them, and the values."""
    order = header.order
    limits = np.array(header.shape or [checks.MAX_LENGTH - 1] * order)

    def parse(chunk: bytes) -> tuple[np.ndarray, np.ndarray]:
        at, values = _entries(chunk, order, large=compiled and text.line * order > COMPILED_INDICES)
        whole = at.dtype.kind == "i" or ((at == np.rint(at)) & (at < 2**53)).all()
        within = at.min(initial=0) >= 0 and (at.max(initial=0) <= limits.min() or (at <= limits).all())
        if not whole or not within or np.isinf(values).any() or (absent != "missing" and np.isnan(values).any()):
            raise ValueError
        return at, values

    indices = f"{order} indices within the shape {header.shape}" if header.shape else f"{order} indices, none negative,"
    for at, values in text.chunks(parse, f"{indices} and a finite value"):
        yield at.astype(index_dtype(int(at.max(initial=0)) + 1)), values


def check_count(path: Path, header: Header, found: int) -> None:
    if header.entries not in (None, found):
        raise ValueError(
            f"{path} declares {header.entries:,} entries, but has {found:,}"
            + ": is it truncated?" * (found < (header.entries or 0))
        )


def index_base(path: Path, header: Header, base: int | None, has_zero: bool) -> int:
    """One base for the whole file: as asked, as declared, or 0 if any index is 0."""
    base = checks.whole(base, "base", 0, 1) if base is not None else header.base
    if base == 1 and has_zero:
        raise ValueError(f"{path} has an index 0, so it is not 1-based")
    return int(not has_zero) if base is None else base


class _Listing:
    """The entries of a sparse file, and the axes that they turn out to have."""

    def __init__(
        self, text: NumberText, header: Header, base: int | None, shape: Sequence[int] | None, absent: Absent | None
    ) -> None:
        self._text, self._header, self._base = text, header, base
        self._shape = header.shape if shape is None else checks.tensor_shape(shape)
        self.absent = absent or header.absent
        self._count, self._has_zero, self._has_value = 0, False, False

    def chunks(self, compiled: bool = True) -> Iterator[Entries]:
        with reading_of(self._text.path):
            for coords, values in entry_chunks(self._text, self._header, self.absent, compiled):
                self._count += len(values)
                self._has_zero = self._has_zero or not coords.all()
                self._has_value = self._has_value or bool(values.any())
                yield coords, values

    def axes(self, needed: list[int], layout: Layout = Layout()) -> tuple[Axes, int]:  # noqa: B008 (it has no state)
        """Once all is read. The count, the base and the shape are those of the whole file."""
        path, header = self._text.path, self._header
        check_count(path, header, layout.sum(self._count))
        if header.shape is None and not any(layout.each(self._has_value)):
            columns = ",".join(map(str, range(header.order)))
            raise ValueError(
                f"the last column of {path} is always 0, so it holds no values. If each line is an event to count, "
                f"name the columns that index it, as in --modes {columns} (in Python, modes=[{columns}])"
            )
        base = index_base(path, header, self._base, any(layout.each(self._has_zero)))
        lengths = [max(*each, 1 + base) - base for each in zip(*layout.each(needed or [0] * header.order))]
        try:
            checks.coordinates([[length - 1 for length in lengths]], self._shape)
        except ValueError as error:
            raise ValueError(f"{path}, read as {base}-based: {error}") from None
        return Axes.of(self._shape or checks.tensor_shape(lengths), base=base), base


def _expected_entries(path: Path, header: Header) -> int | None:
    """As declared, or else about as many as if the whole file were like its start."""
    if header.entries is not None or path.stat().st_size < SAMPLED_BYTES or path.suffix.lower() == ".zip":
        return header.entries
    with reading(path) as file:
        lines = file.read(SAMPLED_BYTES).count(b"\n")
        stored = os.lseek(file.fileno(), 0, os.SEEK_CUR)  # of the file itself, under any compression
    return lines * path.stat().st_size // stored


def _read_dense(text: NumberText, header: Header, absent: Absent | None) -> np.ndarray:
    if absent == "missing":
        raise ValueError(f"{text.path} holds a dense array, which lists every cell: mark missing ones with NaN")
    values = np.concatenate([np.empty(0), *text.chunks(floats, "numbers")])
    check_count(text.path, header, len(values))
    return values.reshape(header.shape or (), order="C" if header.kind == "matrix" else "F")


def _sorted_into(
    sink: Callable[..., Any], listing: _Listing, expected: int | None, memory: str | float | None, progress: bool | None
) -> Any:
    chunks = listing.chunks(compiled=budget(memory) > COMPILER_BYTES)
    return sink(chunks, axes=listing.axes, absent=listing.absent, memory=memory, progress=progress, expected=expected)


def read(
    path: Path,
    base: int | None = None,
    shape: Sequence[int] | None = None,
    absent: Absent | None = None,
    memory: str | float | None = None,
    progress: bool | None = None,
) -> SparseTensor | np.ndarray:
    """A sparse tensor that cannot be sorted within ``memory`` is mapped from a temporary file."""
    with reading(path) as file:
        text = NumberText(file, path)
        header = read_header(text)
        if header.kind != "sptensor":
            return _read_dense(text, header, absent)
        listing = _Listing(text, header, base, shape, absent)
        return _sorted_into(tensor_of_chunks, listing, _expected_entries(path, header), memory, progress)


def convert(
    path: Path,
    target: Path,
    base: int | None = None,
    shape: Sequence[int] | None = None,
    absent: Absent | None = None,
    memory: str | float | None = None,
    progress: bool | None = None,
) -> None:
    """Straight to a .tcs."""
    with reading(path) as file:
        with reading_of(path):
            text = NumberText(file, path)
            header = read_header(text)
        if header.kind != "sptensor":
            with reading_of(path):
                array = _read_dense(text, header, absent)
            binary.write(array, target)
        else:
            sink = functools.partial(write_chunks, path=target)
            listing = _Listing(text, header, base, shape, absent)
            _sorted_into(sink, listing, _expected_entries(path, header), memory, progress)


def read_sparse(
    text: NumberText,
    header: Header,
    layout: Layout,
    base: int | None = None,
    shape: Sequence[int] | None = None,
    absent: Absent | None = None,
) -> SparseTensor:
    """This process's entries, with the whole file's axes."""
    listing = _Listing(text, header, base, shape, absent)
    nothing = (np.empty((0, header.order), np.int32), np.empty(0))
    coords, values = map(np.concatenate, zip(nothing, *listing.chunks()))
    axes, base = listing.axes([int(column.max(initial=0)) + 1 for column in coords.T], layout)
    coords -= base
    tensor = SparseTensor(coords, values, axes.shape, absent=listing.absent)
    tensor.axes = axes
    return tensor


def _spelled(*columns: np.ndarray) -> bytes:
    """Lines of numbers, each as short as it can be while it reads back exactly."""
    rows = zip(*(map(repr, column.tolist()) for column in columns))
    return ("\n".join(map(" ".join, rows)) + "\n").replace(".0\n", "\n").encode()


def write_numbers(file: IO[bytes], *columns: np.ndarray) -> None:
    for part in spans(len(columns[0]), STEP // len(columns)):
        file.write(_spelled(*(column[part] for column in columns)))


def _compiled_lines(indices: np.ndarray, values: np.ndarray) -> memoryview:
    from .plain_lines import lines

    if peak(values) < WHOLE_BELOW and np.array_equal(values, np.rint(values)):
        return lines(np.column_stack([indices, values.astype(np.int64)]))
    return lines(indices, _spelled(values))


def header_lines(kind: str, shape: Sequence[int], *counts: int) -> bytes:
    return "".join(f"{line}\n" for line in (kind, len(shape), " ".join(map(str, shape)), *counts)).encode()


def _runs(tensor: SparseTensor) -> Iterator[Entries]:
    return (tensor.run(part.start, part.stop) for part in spans(tensor.nnz, RUN_INDICES // tensor.ndim))


def _shows_shape(tensor: SparseTensor) -> bool:
    """Whether a reader would find the shape from the entries alone."""
    last, has_value = [-1] * tensor.ndim, False
    for coords, values in _runs(tensor):
        last, has_value = list(map(max, last, checks.column_maxima(coords))), has_value or bool(values.any())
    return has_value and tuple(index + 1 for index in last) == tensor.shape


def _write_entries(file: IO[bytes], tensor: SparseTensor, memory: str | float | None, progress: bool | None) -> None:
    compiled = tensor.nnz * tensor.ndim > COMPILED_SPELLING and budget(memory) > COMPILER_BYTES
    with contextlib.closing(Progress(progress)) as display:
        for coords, values in shown(_runs(tensor), display, "writing", tensor.nnz):
            if compiled:
                file.write(_compiled_lines(coords + 1, values))
            else:
                write_numbers(file, *(coords.T + 1), values)


def write(data: Any, path: Path, memory: str | float | None = None, progress: bool | None = None) -> None:
    """1-based. A comment gives the shape where the indices do not, and another says if cells are unknown."""
    tensor = sparse_of(data)
    with writing(path) as file:
        if tensor.absent == "missing":
            file.write(f"# {MISSING_NOTE}\n".encode())
        if not _shows_shape(tensor):
            file.write(f"# shape: {' '.join(map(str, tensor.shape))}\n".encode())
        _write_entries(file, tensor, memory, progress)


def write_with_header(data: Any, path: Path, memory: str | float | None = None, progress: bool | None = None) -> None:
    """Tensor Toolbox's ``sptensor`` or ``tensor``."""
    with writing(path) as file:
        if isinstance(data, SparseTensor):
            # Other programs expect the keyword on the first line, so the comment follows it there.
            keyword = f"sptensor # {MISSING_NOTE}" if data.absent == "missing" else "sptensor"
            file.write(header_lines(keyword, data.shape, data.nnz))
            _write_entries(file, data, memory, progress)
        else:
            file.write(header_lines("tensor", data.shape))
            write_numbers(file, Source(data).whole().ravel(order="F"))
