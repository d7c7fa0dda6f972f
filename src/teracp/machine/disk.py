"""Room on a disk."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path

from .memory import describe

USUAL_OPEN_FILES = 256  # where the system does not say


def free(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def require(needed: float, folder: Path, held: int = 0) -> None:
    """Refuse what cannot fit in ``folder``, where ``held`` bytes of our own will make way for it."""
    available = free(folder) + held
    if needed > available:
        reason = f"not enough disk space in {folder}: about {describe(needed)} is needed, of {describe(available)} free"
        raise OSError(errno.ENOSPC, reason)


def most_open_files() -> int:
    """That this process is allowed."""
    allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 0
    return allowed if allowed > 0 else USUAL_OPEN_FILES
