"""Sends a try's log to the store, where every server can read it."""

import asyncio
import io
import secrets
import tempfile
import zlib

from turbofan.protocol.link import Link
from turbofan.protocol.logs import AppendLog
from turbofan.protocol.work import InstanceKey, WorkerInfo
from turbofan.settings import Settings

CHUNK_BYTES = 256 * 1024
LINGER_S = 0.5
"""How long a line waits for others to share its chunk."""


def open_shipment(
    settings: Settings, info: WorkerInfo, link: Link, key: InstanceKey, try_number: int
) -> "Shipment | None":
    """`None` when there is only one machine, whose disk is then enough."""
    shared = settings.executor == "celery" or settings.database_url.lower().startswith("postgres")
    return Shipment(link, key, try_number) if shared or info.kind == "remote" else None


class Shipment:
    """One chunk travels at a time. The rest waits on disk, so a flood fills nobody's memory."""

    def __init__(self, link: Link, key: InstanceKey, try_number: int) -> None:
        self._link = link
        self._key = key
        self._try_number = try_number
        self._spool = tempfile.SpooledTemporaryFile(4 * CHUNK_BYTES)  # noqa: SIM115
        self._written = self._sent = 0
        self._in_flight = False
        self._timer: asyncio.TimerHandle | None = None
        self._all_sent: asyncio.Event | None = None

    def write(self, lines: bytes) -> None:
        self._spool.seek(0, io.SEEK_END)
        self._written += self._spool.write(lines)
        self._advance()

    def flush(self) -> None:
        """Send the next chunk now, ahead of whatever is given to the link after this call."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._sent == self._written:
            return
        self._spool.seek(self._sent)
        # Whole lines, since a trigger's chunks may come between those of its task.
        lines = self._spool.read(CHUNK_BYTES)
        if not lines.endswith(b"\n"):
            lines += self._spool.readline()
        self._sent += len(lines)
        if self._sent == self._written:
            self._spool.truncate(0)
            self._written = self._sent = 0
        self._in_flight = True
        name = secrets.token_hex(12)
        chunk = AppendLog(self._key, self._try_number, name, len(lines), zlib.compress(lines, 1))
        self._link.post(chunk, lazy=not self._written, on_ack=self._arrived)

    async def close(self) -> None:
        """Return once the link has the last line, which it delivers before any later message."""
        self._all_sent = asyncio.Event()
        self._advance()
        try:
            await self._all_sent.wait()
        finally:
            self._written = self._sent = 0
            self._spool.close()

    def _arrived(self) -> None:
        self._in_flight = False
        self._advance()

    def _advance(self) -> None:
        waiting = self._written - self._sent
        if self._all_sent and waiting <= CHUNK_BYTES:
            self.flush()
        elif self._in_flight:
            return
        elif waiting >= CHUNK_BYTES:
            self.flush()
        elif waiting and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LINGER_S, self.flush)
        if self._all_sent and self._sent == self._written:
            self._all_sent.set()
