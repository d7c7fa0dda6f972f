"""The limits that Linux's control groups put on this process: a container's, a batch job's or a service's.

A limit may be on the process's own group or on any group above it, in version 1 or 2 of the hierarchy.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")  # under which /proc and /sys are found

_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_CPU_FILES = ("cpu.max", "cpu.cfs_quota_us")


def memory_limits() -> list[int]:
    """In bytes."""
    texts = map(_read, _files("memory", _MEMORY_FILES))
    return [int(text) for text in texts if text.isdecimal()]  # or it is "max"


def cpu_quotas() -> dict[int, float]:
    """In cores, by a number that is the same for all the processes of a host that share the quota."""
    quotas = {}
    for path in _files("cpu", _CPU_FILES):
        quota, _, period = _read(path).partition(" ")
        if quota.isdecimal():  # or it is "max" or -1
            with contextlib.suppress(OSError, ValueError):  # the group has just been removed
                quotas[path.stat().st_ino] = int(quota) / int(period or _read(path.with_name("cpu.cfs_period_us")))
    return quotas


def _read(path: str | Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""


def _files(controller: str, names: tuple[str, ...]) -> list[Path]:
    """A process can be moved and a limit changed, so only the search for the files is remembered."""
    return _search(ROOT, _read(os.path.join(ROOT, "proc/self/cgroup")), controller, names)


@functools.cache
def _search(root: Path, membership: str, controller: str, names: tuple[str, ...]) -> list[Path]:
    paths = (folder / name for folder in _folders(root, membership, controller) for name in names)
    return list(filter(os.path.exists, paths))


def _folders(root: Path, membership: str, controller: str) -> Iterator[Path]:
    """Those of this process's group and of the groups above it, as far up as they are mounted."""
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # version 2 lists none
            continue
        for top, place in _mounts(root, controller if controllers else None):
            own = PurePosixPath(group)
            # A container may be told a name from outside, and have only its own group mounted.
            below = own.relative_to(top) if own.is_relative_to(top) and ".." not in own.parts else PurePosixPath()
            yield from (place / step for step in (below, *below.parents))


def _mounts(root: Path, controller: str | None) -> Iterator[tuple[str, Path]]:
    """(top group, folder) for each mount of a controller of version 1, or with None, of version 2."""
    for line in _read(root / "proc/self/mountinfo").splitlines():
        own, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if (kind == "cgroup" and controller in options.split(",")) if controller else kind == "cgroup2":
            top, place = map(_unescaped, own.split(" ")[3:5])
            yield top, root / place.lstrip("/")


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
