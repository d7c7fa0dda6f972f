"""Checkpoints: a journal of the sums that each pass has gathered.

Between passes a fit is deterministic, so no solver state is saved. A resumed fit starts afresh,
and takes each pass's sums from the journal for as long as it asks the same questions.
"""

from __future__ import annotations

import hashlib
import json
import shutil
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.source import Source
from ...io.atomic import replacing
from ...machine.arrays import host

FORMAT, VERSION = "teracp-checkpoint", 1
LEAST_SECONDS = 1.0  # between saves, and no more than a thirtieth of the time is spent saving
PROBES = 8

Sums = dict[str, np.ndarray]


class Checkpoint(NamedTuple):
    path: str
    settings: dict[str, Any]  #: all that was asked of the fit, as JSON can hold it


def digest(arrays: Iterable[np.ndarray]) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.ascontiguousarray(host(array)).tobytes())
    return total.hexdigest()


def fingerprint(source: Source) -> tuple[dict[str, Any], int]:
    """What identifies the data, short of reading it all, and the number of entries read for that."""
    side = max(round(min(4096, source.size / 1000) ** (1 / len(source.shape))), 1)
    places = np.random.default_rng(0).random((PROBES, len(source.shape)))
    places[0], places[1] = 0, 1
    corners = (places * np.maximum(np.array(source.shape, float) - side, 0)).astype(np.int64).tolist()
    probes = [
        source.read(tuple(slice(a, min(a + side, n)) for a, n in zip(corner, source.shape))) for corner in corners
    ]
    identity = {"shape": source.shape, "dtype": str(source.dtype), "contents": digest(probes)}
    return identity | {"time of last change": source.modified()}, sum(probe.size for probe in probes)


class Journal:
    """``identity`` is the data's fingerprint and the settings: a file with others is refused."""

    def __init__(self, path: str, identity: dict[str, Any], plan: Any, writer: bool) -> None:
        self._path, self._writer = Path(path), writer
        self._header = json.loads(
            json.dumps({"format": FORMAT, "version": VERSION, "identity": identity, "plan": plan, "passes": []})
        )
        self._due = time.monotonic() + LEAST_SECONDS
        if self._path.exists():
            self._header = self._checked_header()
        else:
            self._write(0, {})  # a folder that cannot be written to should fail now

    @property
    def plan(self) -> Any:
        """The plan that the first run made."""
        return self._header["plan"]

    def _checked_header(self) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                header = json.loads(archive.read("header.json"))
            if header["format"] != FORMAT:
                raise KeyError(FORMAT)
        except (zipfile.BadZipFile, KeyError, ValueError):
            raise ValueError(f"{self._path} is not a teracp checkpoint: name another file") from None
        if header["version"] > VERSION:
            raise ValueError(f"the checkpoint {self._path} is from a newer teracp")
        if differing := [
            key for key, value in self._header["identity"].items() if header["identity"].get(key) != value
        ]:
            raise ValueError(
                f"the checkpoint {self._path} is from other data or settings ({', '.join(differing)}): "
                "delete it or name another file"
            )
        return header

    def recall(self, number: int, question: str, sums: Sums) -> int:
        """Fill ``sums`` with what pass ``number`` had gathered, and return how many blocks that covers."""
        passes = self._header["passes"]
        if number >= len(passes) or passes[number]["question"] != question:
            del passes[number:]
            return 0
        if self._writer:  # the other processes' sums start from zero
            with np.load(self._path) as archive:
                for name, total in sums.items():
                    total[...] = archive[f"{number}/{name}"]
        return int(passes[number]["blocks"])

    def due(self) -> bool:
        return time.monotonic() >= self._due

    def record(self, number: int, question: str, sums: Sums, blocks: int) -> None:
        began = time.monotonic()
        self._header["passes"][number:] = [{"question": question, "blocks": blocks}]
        self._write(number, sums)
        self._due = time.monotonic() + max(LEAST_SECONDS, 30 * (time.monotonic() - began))

    def _write(self, number: int, sums: Sums) -> None:
        if not self._writer:
            return
        with replacing(self._path) as file, zipfile.ZipFile(file, "w") as new:
            new.writestr("header.json", json.dumps(self._header))
            if number:
                with zipfile.ZipFile(self._path) as old:
                    for name in old.namelist():
                        if "/" in name and int(name.split("/")[0]) < number:
                            with old.open(name) as source, new.open(name, "w", force_zip64=True) as target:
                                shutil.copyfileobj(source, target)
            for name, total in sums.items():
                with new.open(f"{number}/{name}.npy", "w", force_zip64=True) as target:
                    np.save(target, total)
