"""Writing a file so that it is either whole or as it was."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..machine import disk


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], size: int = 0) -> Iterator[BinaryIO]:
    """Write beside ``path``, and move the result into place only once it is on the disk.

    ``size`` is the bytes that it will take, if that is known: without room for them, nothing is written.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file() and not target.is_dir():  # a pipe or a device
        with open(target, "wb") as stream:
            yield stream
        return
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with writing_of(path, draft):
            if size:
                disk.require(size, target.parent)
            with open(draft, "x+b") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_of(path: str | os.PathLike[str], draft: Path | None = None) -> Iterator[None]:
    """Name ``path`` in a fault of the disk that names its draft, or no file."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
