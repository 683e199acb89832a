"""One served DAG file: what its last parse read, and when it needs another."""

import hashlib
import os
import re
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from turbofan.core.spec import DagSource
from turbofan.core.versions import digest
from turbofan.worker.parses.hosts import Parse
from turbofan.worker.parses.inputs import Inputs

HOUR_S = 3600

# Python cannot tell when the clock is read, so the source is searched for the usual ways.
_CLOCK_CALL = re.compile(rb"(?:now|today|yesterday|tomorrow|days_ago|\.time|time_ns)\s*\(")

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
    inputs: Inputs | None = None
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
        file = parse.file
        # What a parse writes matters to its tasks, and cannot change its DAGs.
        inputs = replace(parse.inputs, reads=tuple(r for r in parse.inputs.reads if not r.made))
        versions = [digest(dag, "") for dag in file.dags]
        outcome = hashlib.sha256(msgspec.msgpack.encode((versions, file.problems, file.code)))
        self.repeats = self.repeats + 1 if outcome.digest() == self._outcome else 0
        self._outcome = outcome.digest()
        self.outdated = self.outdated + 1 if inputs.changed_path() else 0
        self.inputs = inputs
        paths = [read.path for read in inputs.reads if read.listed or not os.path.isdir(read.path)]
        self.watched = frozenset(name for path in paths for name in _real_names(path))
        self.folders = frozenset(
            path if os.path.isdir(path) else os.path.dirname(path) for path in self.watched
        )
        self.parsed_at = time.monotonic()
        # A problem may be mended where no one watches, such as by installing a package.
        if inputs.unchecked or file.problems:
            self.due_at = self.parsed_at + interval_s
        elif _may_read_clock(file.code, inputs):
            # Most such calls are inside tasks, and a date changes only on the hour.
            to_next_hour_s = HOUR_S + 1 - time.time() % HOUR_S
            backed_off_s = interval_s * 4 ** min(self.repeats, 8)
            self.due_at = self.parsed_at + max(interval_s, min(backed_off_s, to_next_hour_s))
        else:
            self.due_at = None

    def rests_until(self, changed: str, interval_s: float) -> float:
        """Slows a file whose data changes all the time to no effect, perhaps by its own parse."""
        in_vain = max(self.outdated, 0 if changed.endswith(".py") else self.repeats)
        if in_vain < 3:
            return 0
        return self.parsed_at + min(2.0 ** min(in_vain - 3, 16), interval_s)


def _real_names(path: str) -> tuple[str, ...]:
    """The link and its target, since either may change."""
    if path.startswith(("/dev/", "/proc/", "/sys/")):
        return ()
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name), os.path.realpath(path)


def _may_read_clock(code: str, inputs: Inputs) -> bool:
    """A library may read it on behalf of a YAML file, for a date such as "2 days"."""
    if _CLOCK_CALL.search(code.encode()):
        return True
    for path in inputs.paths:
        if path.endswith((".yaml", ".yml")):
            return True
        try:
            if path.endswith(".py") and _CLOCK_CALL.search(Path(path).read_bytes()):
                return True
        except OSError:
            continue
    return False
