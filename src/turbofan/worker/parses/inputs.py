"""What a parse read, and whether it is still the same."""

import asyncio
import hashlib
import os
import stat
import time
from dataclasses import dataclass
from os import stat as _stat  # A parse watches `os.stat`, and must not see these calls.
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from turbofan.errors import TurbofanError
from turbofan.protocol.work import Request

if TYPE_CHECKING:
    from turbofan.protocol.link import Link

COARSEST_TIMESTAMP_NS = 2_000_000_000
MAX_DIGEST_BYTES = 1024 * 1024

Stamp = tuple[int, ...]
_MISSING: Stamp = ()


class PathRead(Struct, frozen=True, array_like=True):
    path: str
    listed: bool
    stamp: Stamp
    recent: bool = False
    """Changed so lately that another change could leave the same timestamps."""
    digest: bytes = b""
    made: bool = False
    """The parse wrote it. It need only be there still, since other parses write it too."""

    @classmethod
    def take(cls, path: str, listed: bool = False) -> "PathRead":
        stamp = _stamp(path, listed)
        recent = len(stamp) > 1 and time.time_ns() - stamp[-1] < COARSEST_TIMESTAMP_NS
        return cls(path, listed, stamp, recent, _digest(path, listed) if listed or recent else b"")

    def has_changed(self) -> bool:
        if self.made:
            return _stamp(self.path, self.listed) == _MISSING
        if _stamp(self.path, self.listed) == self.stamp:
            return self.recent and _digest(self.path, self.listed) != self.digest
        return not self.listed or _digest(self.path, self.listed) != self.digest


def _stamp(path: str, listed: bool) -> Stamp:
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return _MISSING
    # Resolving a path looks at every folder above it, and those change all the time.
    if stat.S_ISDIR(status.st_mode) and not listed:
        return (status.st_ino,)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(path: str, listed: bool) -> bytes:
    try:
        if listed:
            data = os.fsencode("/".join(sorted(set(os.listdir(path)) - {"__pycache__"})))
        elif stat.S_ISREG(_stat(path).st_mode):
            with open(path, "rb") as file:
                data = file.read(MAX_DIGEST_BYTES)
        else:
            return b""
    except (OSError, ValueError):
        return b""
    return hashlib.blake2b(data, digest_size=16).digest()


@dataclass(frozen=True, slots=True)
class Lookup:
    """A request for a Variable or a Connection, and the answer that the parse got."""

    request: dict[str, Any]
    reply: dict[str, Any] | None

    def __str__(self) -> str:
        if "conn_id" in self.request:
            return f"Connection {self.request['conn_id']!r}"
        if "key" in self.request:
            return f"Variable {self.request['key']!r}"
        return "the list of Variables"

    async def has_changed(self, link: "Link") -> bool:
        try:
            return await link.call(Request(None, self.request)) != self.reply
        except TurbofanError:
            return True


@dataclass(frozen=True, slots=True)
class Inputs:
    reads: tuple[PathRead, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    unchecked: str | None = None
    """What else the parse used, which cannot be checked."""

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(read.path for read in self.reads))

    def changed_path(self) -> str | None:
        return next((read.path for read in self.reads if read.has_changed()), None)

    async def changed_lookup(self, link: "Link") -> str | None:
        if not self.lookups:
            return None
        changes = await asyncio.gather(*(lookup.has_changed(link) for lookup in self.lookups))
        return str(self.lookups[changes.index(True)]) if any(changes) else None
