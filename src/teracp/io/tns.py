"""FROSTT's .tns, and the text dialects of Tensor Toolbox, pyttb, GenTen, SparTen and ParTI."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from ..core import checks
from ..core.seams import Layout
from ..core.sorting import STEP, index_dtype
from ..core.source import Source
from ..core.tensor import SparseTensor, sparse_of
from ..machine.threads import spans
from .compressed import reading, writing
from .numbers import NumberText, floats, loadtxt

COMPILED_INDICES = 500_000  # after this many, the file is large enough to load a kernel for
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


def read_entries(text: NumberText, header: Header, unknown_allowed: bool) -> tuple[np.ndarray, np.ndarray]:
    """The indices as the file has them, and the values."""
    order = header.order
    limits = np.array(header.shape or [checks.MAX_LENGTH - 1] * order)

    def parse(chunk: bytes) -> tuple[np.ndarray, np.ndarray]:
        at, values = _entries(chunk, order, large=text.line * order > COMPILED_INDICES)
        whole = at.dtype.kind == "i" or ((at == np.rint(at)) & (at < 2**53)).all()
        within = at.min(initial=0) >= 0 and (at.max(initial=0) <= limits.min() or (at <= limits).all())
        if not whole or not within or np.isinf(values).any() or (not unknown_allowed and np.isnan(values).any()):
            raise ValueError
        return at, values

    indices = f"{order} indices within the shape {header.shape}" if header.shape else f"{order} indices, none negative,"
    coords, values = [np.empty((0, order), np.int32)], [np.empty(0)]
    for at, some in text.chunks(parse, f"{indices} and a finite value"):
        coords.append(at.astype(index_dtype(int(at.max(initial=0)) + 1)))
        values.append(some)
    return np.concatenate(coords), np.concatenate(values)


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


def read(
    path: Path,
    base: int | None = None,
    shape: Sequence[int] | None = None,
    absent: Literal["zero", "missing"] | None = None,
) -> SparseTensor | np.ndarray:
    with reading(path) as file:
        text = NumberText(file, path)
        header = read_header(text)
        if header.kind != "sptensor":
            if absent == "missing":
                raise ValueError(f"{path} holds a dense array, which lists every cell: mark missing ones with NaN")
            values = np.concatenate([np.empty(0), *text.chunks(floats, "numbers")])
            check_count(path, header, len(values))
            return values.reshape(header.shape or (), order="C" if header.kind == "matrix" else "F")
        return read_sparse(text, header, Layout(), base, shape, absent)


def read_sparse(
    text: NumberText,
    header: Header,
    layout: Layout,
    base: int | None = None,
    shape: Sequence[int] | None = None,
    absent: Literal["zero", "missing"] | None = None,
) -> SparseTensor:
    """This process's entries. The count, the base and the shape are those of the whole file."""
    absent = absent or header.absent
    coords, values = read_entries(text, header, absent == "missing")
    check_count(text.path, header, layout.sum(len(values)))
    if header.shape is None and not any(layout.each(bool(values.any()))):
        columns = ",".join(map(str, range(header.order)))
        raise ValueError(
            f"the last column of {text.path} is always 0, so it holds no values. If each line is an event to count, "
            f"name the columns that index it, as in --modes {columns} (in Python, modes=[{columns}])"
        )
    base = index_base(text.path, header, base, any(layout.each(coords.min(initial=1) == 0)))
    coords -= base
    needed = np.max(layout.each([int(column.max(initial=0)) + 1 for column in coords.T]), axis=0).tolist()
    try:
        tensor = SparseTensor(coords, values, shape or header.shape or needed, absent=absent)
    except ValueError as error:
        raise ValueError(f"{text.path}, read as {base}-based: {error}") from None
    tensor.axes = dataclasses.replace(tensor.axes, base=base)
    return tensor


def write_numbers(file: IO[bytes], *columns: np.ndarray) -> None:
    """Lines of numbers, each as short as it can be while it reads back exactly."""
    for part in spans(len(columns[0]), STEP):
        rows = zip(*(map(repr, column[part].tolist()) for column in columns))
        file.write(("\n".join(map(" ".join, rows)) + "\n").replace(".0\n", "\n").encode())


def header_lines(kind: str, shape: Sequence[int], *counts: int) -> bytes:
    return "".join(f"{line}\n" for line in (kind, len(shape), " ".join(map(str, shape)), *counts)).encode()


def write(data: Any, path: Path) -> None:
    """1-based. A comment gives the shape where the indices do not, and another says if cells are unknown."""
    tensor = sparse_of(data)
    with writing(path) as file:
        if tensor.absent == "missing":
            file.write(f"# {MISSING_NOTE}\n".encode())
        if not tensor.values.any() or tuple(tensor.coords.max(axis=0) + 1) != tensor.shape:
            file.write(f"# shape: {' '.join(map(str, tensor.shape))}\n".encode())
        write_numbers(file, *(tensor.coords.T + 1), tensor.values)


def write_with_header(data: Any, path: Path) -> None:
    """Tensor Toolbox's ``sptensor`` or ``tensor``."""
    with writing(path) as file:
        if isinstance(data, SparseTensor):
            # Other programs expect the keyword on the first line, so the comment follows it there.
            keyword = f"sptensor # {MISSING_NOTE}" if data.absent == "missing" else "sptensor"
            file.write(header_lines(keyword, data.shape, data.nnz))
            write_numbers(file, *(data.coords.T + 1), data.values)
        else:
            file.write(header_lines("tensor", data.shape))
            write_numbers(file, Source(data).whole().ravel(order="F"))
