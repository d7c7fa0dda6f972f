"""Files that may be compressed."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from .atomic import replacing
from .faults import reading_of

_CODECS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_CODECS, ".zip")


def _member(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise ValueError(f"{archive.filename} must hold one file, not {len(names)}")
    return names[0]


def ending(path: Path) -> str:
    """The ending that names the format, under any compression."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with reading_of(path), zipfile.ZipFile(path) as archive:
            return Path(_member(archive)).suffix.lower()
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


@contextlib.contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(_member(archive)) as file:
                yield file
        else:
            with getattr(_CODECS.get(path.suffix.lower()), "open", open)(path, "rb") as file:
                yield file
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".zip":
        raise ValueError(f"cannot write {path}: use .gz, .bz2 or .xz")
    with replacing(path) as file:
        codec = _CODECS.get(path.suffix.lower())
        options = {"compresslevel": 4} if codec is gzip else {}  # the default of 9 is many times slower, for little
        with codec.open(file, "wb", **options) if codec else contextlib.nullcontext(file) as stream:
            yield stream
