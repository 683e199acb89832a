"""One served DAG file: what its last parse read, and when it needs another."""

import hashlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from turbofan.core.spec import DagSource
from turbofan.core.versions import digest
from turbofan.protocol.reads import PathRead, Read
from turbofan.worker.parses.hosts import Parse
from turbofan.worker.parses.inputs import ParseInputs

HOUR_S = 3600

Stamp = tuple[int, int, int, int]


def stamp_of(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(eq=False)
class ServedFile:
    source: DagSource
    stamp: Stamp | None
    dag_ids: frozenset[str] = frozenset()
    inputs: ParseInputs | None = None
    watched: frozenset[str] = frozenset()
    """The inputs' paths as a watcher names them."""
    folders: frozenset[str] = frozenset()
    """The folders to watch for those."""
    parsed_at: float = 0
    due_at: float | None = None
    """When to parse again for the sake of what cannot be watched."""
    repeats: int = 0
    """How many parses in a row have changed nothing."""
    outdated: int = 0
    """How many parses in a row were out of date by their end."""
    _outcome: bytes = field(default=b"", repr=False)

    def record(self, parse: Parse, interval_s: float) -> None:
        file, inputs = parse.file, parse.inputs
        versions = [digest(dag, "") for dag in file.dags]
        outcome = hashlib.sha256(msgspec.msgpack.encode((versions, file.problems, file.code)))
        self.repeats = self.repeats + 1 if outcome.digest() == self._outcome else 0
        self._outcome = outcome.digest()
        self.outdated = self.outdated + 1 if inputs.changed_path() else 0
        self.inputs = inputs
        paths = [read.path for read in inputs.reads if _is_worth_watching(read)]
        self.watched = frozenset(name for path in paths for name in _real_names(path))
        self.folders = frozenset(
            path if os.path.isdir(path) else os.path.dirname(path) for path in self.watched
        )
        self.parsed_at = time.monotonic()
        # A problem may be mended where no one watches, such as by installing a package.
        if inputs.unchecked or file.problems:
            self.due_at = self.parsed_at + interval_s
        else:
            # The clock is the one input that no parse reports, and a date changes on the hour.
            self.due_at = self.parsed_at + _seconds_to_next_hour() + 1

    def rests_until(self, changed: str, interval_s: float) -> float:
        """Slows a file whose data changes all the time to no effect, perhaps by its own parse."""
        in_vain = max(self.outdated, 0 if changed.endswith(".py") else self.repeats)
        if in_vain < 3:
            return 0
        return self.parsed_at + min(2.0 ** min(in_vain - 3, 16), interval_s)


def _seconds_to_next_hour() -> float:
    """In UTC or on this machine, whichever comes first. Some zones are half an hour apart."""
    now = time.time()
    return min(HOUR_S - (now + offset) % HOUR_S for offset in (0, time.localtime(now).tm_gmtoff))


def _is_worth_watching(read: Read) -> bool:
    """Not a folder that was only passed through."""
    return not isinstance(read, PathRead) or read.listed or not os.path.isdir(read.path)


def _real_names(path: str) -> tuple[str, ...]:
    """The link and its target, since either may change."""
    if path.startswith(("/dev/", "/proc/", "/sys/")):
        return ()
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name), os.path.realpath(path)
