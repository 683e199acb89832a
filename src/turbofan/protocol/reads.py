"""Records of the files and folders that a parse has read.

The process that parses makes the records. The worker later compares them with the disk, to see
whether the parse is still current.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterable

from msgspec import Struct

COARSEST_TIMESTAMP_NS = 2_000_000_000
MAX_DIGEST_BYTES = 1024 * 1024

Stamp = tuple[int, ...]
_MISSING: Stamp = ()


class PathRead(Struct, frozen=True, array_like=True, tag=True):
    """A file that was opened or tested for, or a folder that was listed."""

    path: str
    listed: bool
    stamp: Stamp
    recent: bool = False
    """Changed so lately that another change could leave the same timestamps."""
    digest: bytes = b""

    @classmethod
    def take(cls, path: str, listed: bool = False) -> "PathRead":
        stamp = _stamp(path, listed)
        recent = _is_recent(stamp)
        return cls(path, listed, stamp, recent, _digest(path, listed) if listed or recent else b"")

    def change(self) -> str | None:
        if _stamp(self.path, self.listed) == self.stamp:
            changed = self.recent and _digest(self.path, self.listed) != self.digest
        else:
            changed = not self.listed or _digest(self.path, self.listed) != self.digest
        return self.path if changed else None


class ModuleSearch(Struct, array_like=True, tag=True):
    """A folder in which imports looked for modules. Only files with those names matter."""

    path: str
    stamp: Stamp
    recent: bool
    entries: set[str]
    modules: set[str]

    @classmethod
    def begin(cls, folder: str) -> "ModuleSearch":
        stamp = _stamp(folder, listed=True)
        return cls(folder, stamp, _is_recent(stamp), _entries(folder), set())

    def end(self) -> "ModuleSearch":
        self.entries = self._matching(self.entries)
        return self

    def change(self) -> str | None:
        if not self.recent and _stamp(self.path, listed=True) == self.stamp:
            return None
        differing = self._matching(_entries(self.path)) ^ self.entries
        return os.path.join(self.path, min(differing)) if differing else None

    def _matching(self, entries: set[str]) -> set[str]:
        return {
            entry
            for entry in entries
            if entry.partition(".")[0] in self.modules
            and ("." not in entry or entry.endswith((".py", ".pyc", ".so")))
        }


Read = PathRead | ModuleSearch


def first_change(reads: Iterable[Read]) -> str | None:
    """The path of something that is no longer as it was read."""
    return next(filter(None, (read.change() for read in reads)), None)


def _stamp(path: str, listed: bool) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        # A broken symbolic link cannot be followed, but it does exist.
        return (os.lstat(path).st_ctime_ns,) if os.path.lexists(path) else _MISSING
    # Resolving a path looks at every folder above it, and those change all the time.
    if stat.S_ISDIR(status.st_mode) and not listed:
        return (status.st_ino,)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_recent(stamp: Stamp) -> bool:
    return len(stamp) > 1 and time.time_ns() - stamp[-1] < COARSEST_TIMESTAMP_NS


def _entries(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder)) - {"__pycache__"}
    except (OSError, ValueError):
        return set()


def _digest(path: str, listed: bool) -> bytes:
    try:
        if listed:
            data = os.fsencode("/".join(sorted(_entries(path))))
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                data = file.read(MAX_DIGEST_BYTES)
        else:
            return b""
    except OSError:
        return b""
    return hashlib.blake2b(data, digest_size=16).digest()
