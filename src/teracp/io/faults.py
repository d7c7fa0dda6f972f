"""A fault of a file is one error that names it, whatever the library underneath raised."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from ..machine.memory import NotEnoughMemory


@contextlib.contextmanager
def reading_of(path: str | os.PathLike[str]) -> Iterator[None]:
    """Libraries meet a damaged file with any exception at all: KeyError, RuntimeError, struct.error, ..."""
    try:
        yield
    except (ImportError, NotEnoughMemory, Warning):
        raise
    except (ValueError, TypeError, OSError, MemoryError) as error:
        if os.fspath(path) in str(error):
            raise
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"cannot read {path}: {str(error) or type(error).__name__}") from error
    except Exception as error:
        raise ValueError(f"cannot read {path}, which may be damaged: {type(error).__name__}: {error}") from error
