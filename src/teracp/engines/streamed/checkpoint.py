"""Checkpoints: a journal of the sums that each pass has gathered, and of checksums of the blocks behind them.

Between passes a fit is deterministic, so no solver state is saved. A resumed fit starts afresh,
and takes each pass's sums from the journal for as long as it asks the same questions.
"""

from __future__ import annotations

import json
import shutil
import tempfile
import time
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...core.seams import Layout
from ...io.atomic import replacing
from ...machine.checksum import checksum
from .identity import Ledger
from .identity import digest as digest

FORMAT, VERSION = "teracp-checkpoint", 2
LEAST_SECONDS = 1.0  # between saves, and no more than a thirtieth of the time is spent saving
#: Version 1 has no checksums. The sums of these passes are random projections of every entry, and serve as one.
PROJECTIONS = ("sketch", "compress")

Sums = dict[str, np.ndarray]


class Checkpoint(NamedTuple):
    path: str
    settings: dict[str, Any]  #: all that was asked of the fit, as JSON can hold it


class Journal:
    """``identity`` is the data's fingerprint and the settings: a file with others is refused.

    Every process makes the same calls. Only the first touches the file, and it tells the others what it finds.
    """

    def __init__(self, path: str, identity: dict[str, Any], plan: Any, layout: Layout) -> None:
        self._path, self._layout = Path(path), layout
        self._due = time.monotonic() + LEAST_SECONDS
        self._as_found: IO[bytes] | None = None
        new = {"format": FORMAT, "version": VERSION, "identity": identity, "plan": plan, "passes": []}
        opened = layout.agree(None if layout.rank else self._open(json.loads(json.dumps(new))))
        if isinstance(opened, Exception):
            raise opened
        self._header: dict[str, Any] = opened or {}
        #: Version 1's passes, until the first of them has been repeated with the same sums.
        self._unproven: list[dict[str, Any]] = []
        if self._header["version"] == 1:
            self._unproven = self._header["passes"]
            self._header |= {"version": VERSION, "passes": []}
        self.ledger = Ledger(**self._header.get("ledger", {"stretch": 0}))

    @property
    def plan(self) -> Any:
        """The plan that the first run made."""
        return self._header["plan"]

    def _open(self, new: dict[str, Any]) -> dict[str, Any] | Exception:
        """The file's header, or the error for every process to raise."""
        try:
            if self._path.exists():
                return self._checked(self._read_header(), new["identity"])
            self._write(new, 0, {})  # a folder that cannot be written to should fail now
        except (OSError, ValueError) as error:
            return error
        return new

    def _read_header(self) -> dict[str, Any]:
        with open(self._path, "rb") as file:
            try:
                archive = zipfile.ZipFile(file)
                header = json.loads(archive.read("header.json"))
                sound = header["format"] == FORMAT and archive.testzip() is None
            except Exception:  # zipfile has many kinds of error for a damaged archive
                sound = False
        if not sound:
            raise ValueError(f"{self._path} is not a teracp checkpoint, or is damaged: name another file")
        return header

    def _checked(self, header: dict[str, Any], identity: dict[str, Any]) -> dict[str, Any]:
        if header["version"] > VERSION:
            raise ValueError(f"the checkpoint {self._path} is from a newer teracp")
        if differing := [key for key, value in identity.items() if header["identity"].get(key) != value]:
            raise self.refusal(", ".join(differing))
        return header

    def refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"the checkpoint {self._path} is from other data or settings ({cause}): delete it or name another file"
        )

    def recall(self, number: int, question: str, sums: Sums) -> int:
        """Fill ``sums`` with what pass ``number`` had gathered, and return how many blocks that covers.

        The sums of the processes after the first stay zero.
        """
        passes = self._header["passes"]
        asked = number < len(passes) and passes[number]["question"] == question
        if not (asked and self._layout.agree(not self._layout.rank and self._load(number, passes[number], sums))):
            del passes[number:]
            return 0
        return int(passes[number]["blocks"])

    def _load(self, number: int, entry: dict[str, Any], sums: Sums) -> bool:
        """Fill ``sums``, unless the file has other ones: from another release, or from a job that shares it."""
        with np.load(self._path) as archive:
            names = sorted(name.partition("/")[2] for name in archive if name.startswith(f"{number}/"))
            stored = {name: archive[f"{number}/{name}"] for name in names}
        if {name: total.shape for name, total in stored.items()} != {name: total.shape for name, total in sums.items()}:
            return False
        if "checksum" in entry and entry["checksum"] != _checksum(stored):
            return False
        for name, total in sums.items():
            total[...] = stored[name]
        return True

    def on_trial(self, number: int, question: str, blocks: int) -> bool:
        """Whether this pass can prove a version-1 journal. It must then be run, and given to ``prove``."""
        provable = number == 0 and question.split()[0] in PROJECTIONS
        if not (provable and self._unproven[:1] == [{"question": question, "blocks": blocks}]):
            self._unproven = []
        return bool(self._unproven)

    def prove(self, sums: Sums) -> bool:
        """Take up a version-1 journal if its first pass had these very sums."""
        passes, self._unproven = self._unproven, []
        entry = {"checksum": _checksum(sums)}
        if not self._layout.agree(not self._layout.rank and self._load(0, entry, sums)):
            return False
        # Version 1 could stop within a stretch, and then the rest of that pass could not be checked.
        whole = passes[0]["blocks"]
        usable = passes[-1]["blocks"] == whole or passes[-1]["blocks"] % self.ledger.stretch == 0
        self._header["passes"] = passes if usable else passes[:-1]
        return True

    def begins_with(self, question: str) -> bool:
        return [entry["question"] for entry in self._header["passes"][:1]] == [question]

    def forget(self) -> None:
        """The next record replaces every pass."""
        self._header["passes"] = []

    def due(self) -> bool:
        return time.monotonic() >= self._due

    def record(self, number: int, question: str, sums: Sums, blocks: int) -> None:
        began = time.monotonic()
        entry = {"question": question, "blocks": blocks, "checksum": _checksum(sums)}
        self._header["passes"][number : number + 1] = [entry]
        self._header["ledger"] = {"stretch": self.ledger.stretch, "checksums": self.ledger.checksums}
        if self._layout.rank == 0:
            self._set_aside()
            self._write(self._header, number, sums)
        self._due = time.monotonic() + max(LEAST_SECONDS, 30 * (time.monotonic() - began))

    def _write(self, header: dict[str, Any], number: int, sums: Sums) -> None:
        kept = {str(other) for other in range(len(header["passes"])) if other != number}
        with replacing(self._path) as file, zipfile.ZipFile(file, "w") as new:
            new.writestr("header.json", json.dumps(header))
            if kept:
                with zipfile.ZipFile(self._path) as old:
                    for name in old.namelist():
                        if name.partition("/")[0] in kept:
                            with old.open(name) as source, new.open(name, "w", force_zip64=True) as target:
                                shutil.copyfileobj(source, target)
            for name, total in sums.items():
                with new.open(f"{number}/{name}.npy", "w", force_zip64=True) as target:
                    np.save(target, total)

    def _set_aside(self) -> None:
        """Copy the file as it was found, while the data may yet prove to be other data."""
        if self.ledger.unseen and self._as_found is None:
            self._as_found = tempfile.TemporaryFile(dir=self._path.resolve().parent)  # noqa: SIM115 (see `close`)
            with open(self._path, "rb") as file:
                shutil.copyfileobj(file, self._as_found)

    def restore(self) -> None:
        """Put the file back as it was found, for the data that it belongs to."""
        if self._as_found is not None:
            self._as_found.seek(0)
            with replacing(self._path) as file:
                shutil.copyfileobj(self._as_found, file)
        self._layout.max(0)  # no process ends before that is done

    def close(self) -> None:
        if self._as_found is not None:
            self._as_found.close()


def _checksum(sums: Sums) -> int:
    return checksum(np.asarray(sums[name]) for name in sorted(sums))
