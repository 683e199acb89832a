"""Task logs on their way into the store."""

import secrets
import zlib
from typing import IO

from turbofan.protocol.messages import Repeatable
from turbofan.protocol.work import InstanceKey

CHUNK_BYTES = 256 * 1024


class AppendLog(Repeatable[None]):
    key: InstanceKey
    try_number: int
    name: str
    """Unique to this chunk."""
    size: int
    data: bytes
    """`size` bytes of whole lines, compressed with zlib."""

    @classmethod
    def of(cls, key: InstanceKey, try_number: int, lines: bytes) -> "AppendLog":
        return cls(key, try_number, secrets.token_hex(12), len(lines), zlib.compress(lines, 1))


def read_chunk(file: IO[bytes]) -> bytes:
    """Whole lines, since a trigger's chunks may come between those of its task."""
    lines = file.read(CHUNK_BYTES)
    return lines if lines.endswith(b"\n") else lines + file.readline()
