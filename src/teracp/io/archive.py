"""Versioned .npz files without pickle: arrays, and a JSON header."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .atomic import replacing

FIRST_NAME = b"header.npy"
FIRST_NAME_AT = 30  # the fixed part of a zip member's header


def is_archive(path: Path) -> bool:
    """Whether a file is one of ours, whatever it is named: the header is the first member of the zip."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        start = file.read(FIRST_NAME_AT + len(FIRST_NAME))
    return start.startswith(b"PK") and start[FIRST_NAME_AT:] == FIRST_NAME


def write(
    path: str | os.PathLike[str], kind: str, version: int, fields: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    header = json.dumps({"format": f"teracp-{kind}", "version": version, **fields}).encode()
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(header, np.uint8), **arrays)


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], kind: str, version: int) -> Iterator[tuple[dict[str, Any], Any]]:
    """The header and the arrays. Whatever goes wrong while they are taken apart means a damaged file."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] != f"teracp-{kind}":
                    raise KeyError(kind)
                if header["version"] <= version:
                    yield header, arrays
                    return
        except MemoryError:
            raise
        except Exception:
            raise ValueError(f"{path} is not a teracp {kind}, or is damaged") from None
    raise ValueError(f"{path} has format version {header['version']}, which needs a newer teracp")
