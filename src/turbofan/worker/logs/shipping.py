"""Sends a try's log to the store, where every server can read it."""

import asyncio
import io
import tempfile

from turbofan.protocol.link import Link
from turbofan.protocol.logs import CHUNK_BYTES, AppendLog, read_chunk
from turbofan.protocol.work import InstanceKey

LINGER_S = 0.5
"""How long a line waits for others to share its chunk."""


class Shipment:
    """While a task writes, one chunk travels at a time and the rest waits on disk. So a flood
    fills nobody's memory, and other tasks' messages get through."""

    def __init__(self, link: Link, key: InstanceKey, try_number: int) -> None:
        self._link = link
        self._key = key
        self._try_number = try_number
        self._spool = tempfile.SpooledTemporaryFile(4 * CHUNK_BYTES)  # noqa: SIM115
        self._written = self._sent = self._in_flight = 0
        self._timer: asyncio.TimerHandle | None = None

    def write(self, lines: bytes) -> None:
        self._spool.seek(0, io.SEEK_END)
        self._written += self._spool.write(lines)
        self._advance()

    def flush(self) -> None:
        """Send all that is left, ahead of whatever is given to the link after this call."""
        while self._written:
            self._send_chunk()

    async def close(self) -> None:
        while self._written:
            self._send_chunk()
            await asyncio.sleep(0)
        self._spool.close()

    def _advance(self) -> None:
        if self._in_flight or not self._written:
            return
        if self._written - self._sent >= CHUNK_BYTES:
            self._send_chunk()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LINGER_S, self._send_chunk)

    def _send_chunk(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._spool.seek(self._sent)
        lines = read_chunk(self._spool)
        self._sent += len(lines)
        if self._sent == self._written:
            self._spool.truncate(0)
            self._written = self._sent = 0
        self._in_flight += 1
        chunk = AppendLog.of(self._key, self._try_number, lines)
        self._link.post(chunk, lazy=not self._written, on_ack=self._arrived)

    def _arrived(self) -> None:
        self._in_flight -= 1
        self._advance()
