"""Which files or objects are the samples of a folder, a pattern, a list or a dict, and what each is called."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.foreign import is_table
from ..core.labelled import Labelled
from .compressed import ending, is_compressed

ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".asc", ".xlsx", ".npy")  # of the files that a folder's samples are
HIDDEN = (".", "~$")  # how systems and spreadsheets begin the names of their own files


def is_pattern(path: str | os.PathLike[str]) -> bool:
    return re.search(r"[*?]|\[.+\]", os.fspath(path)) is not None and not os.path.exists(path)


def matches(pattern: str | os.PathLike[str], folders: bool = False) -> list[Path]:
    is_wanted = os.path.isdir if folders else os.path.isfile
    return [Path(name) for name in glob.glob(os.fspath(pattern), recursive=True) if is_wanted(name)]


def is_standard_input(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source) == "-" and not os.path.isfile(source)
    return source is not None and (source is sys.stdin or source is getattr(sys.stdin, "buffer", None))


def is_collection(source: Any) -> bool:
    """Nested lists of numbers, and lists of bare arrays of one shape, are simply arrays."""
    if isinstance(source, str | os.PathLike):
        return is_pattern(source) or (os.path.isdir(source) and Path(source).suffix.lower() != ".zarr")
    if isinstance(source, dict):
        return bool(source) and all(_is_sample(item) or np.ndim(item) == 2 for item in source.values())
    if not isinstance(source, list | tuple):
        return False
    return any(map(_is_sample, source)) or len({item.shape for item in source if hasattr(item, "shape")}) > 1


def _is_sample(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | Labelled) or is_table(item) or hasattr(item, "dims")


def samples_of(source: Any) -> tuple[list[Any], list[Any] | None]:
    """The items, and their labels if they have any."""
    if isinstance(source, Mapping):
        return list(source.values()), list(source)
    items = _files(source) if isinstance(source, str | os.PathLike) else list(source)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return items, None
    paths = [Path(item) for item in items]
    stems = [(path.with_suffix("") if is_compressed(path) else path).stem for path in paths]
    if len(set(stems)) == len(stems):
        return paths, stems
    whole = [os.path.abspath(path) for path in paths]
    if len(set(whole)) < len(whole):
        raise ValueError(f"{next(name for name in whole if whole.count(name) > 1)} is listed twice")
    shared = os.path.commonpath(whole)
    return paths, [Path(name).relative_to(shared).as_posix() for name in whole]


def _files(source: str | os.PathLike[str]) -> list[Path]:
    if is_pattern(source):
        paths, lack = matches(source), f"no file matches {source}"
    else:
        paths = [path for path in Path(source).iterdir() if path.is_file() and ending(path) in ENDINGS]
        lack = f"{source} is a folder without matrices: they end in {' '.join(ENDINGS)}. Tables need `modes`"
    paths = [path for path in paths if not path.name.startswith(HIDDEN)]
    if not paths:
        raise ValueError(lack)
    return sorted(paths, key=counting_order)


def counting_order(path: Path) -> tuple[list[Any], str]:
    """s2 comes before s10."""
    parts = re.split("([0-9]+)", str(path).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(path)
