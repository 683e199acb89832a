"""The worker's end of a framed socket that can carry descriptors."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence

READ_BYTES = 64 * 1024
MAX_DESCRIPTORS = 16


class Endpoint:
    """Frames are handed over as they arrive, and `send` never blocks or raises."""

    def __init__(
        self,
        sock: socket.socket,
        on_frame: Callable[["Endpoint", bytearray], None],
        on_close: Callable[["Endpoint"], None] = lambda _: None,
        limit: int = 2**32,
        on_oversize: Callable[["Endpoint", int], None] = lambda *_: None,
    ) -> None:
        self._socket = sock
        self._fd = sock.fileno()
        self._on_frame = on_frame
        self._on_close = on_close
        self._limit = limit
        self._on_oversize = on_oversize
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._to_skip = 0
        self._unsent: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._awaiting_room = False
        self.descriptors: deque[int] = deque()
        """Received, and not yet taken by the frame that they came with."""
        self.closed = False
        self.has_lost_data = False
        """The other end closed without having read all that was sent. Only Linux always tells."""
        sock.setblocking(False)
        self._loop.add_reader(self._fd, self._read)

    def send(self, frame: bytes, descriptors: Sequence[int] = ()) -> None:
        """The descriptors are closed here once they have been passed."""
        self._unsent.append((memoryview(frame), descriptors))
        if self.closed:
            self._discard_unsent()
        elif not self._awaiting_room:
            self._write()

    def drain(self) -> None:
        """Hand over whatever has arrived."""
        while not self.closed and self._read():
            pass

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._loop.remove_reader(self._fd)
        self._discard_unsent()
        self._socket.close()
        while self.descriptors:
            os.close(self.descriptors.pop())
        self._on_close(self)

    def _read(self) -> bool:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, READ_BYTES, MAX_DESCRIPTORS)
        except BlockingIOError:
            return False
        except OSError as error:
            self.has_lost_data |= isinstance(error, ConnectionResetError)
            data, descriptors = b"", []
        if not data:
            self.close()
            return False
        self.descriptors.extend(descriptors)
        self._received += data
        while not self.closed and self._take_frame():
            pass
        return True

    def _take_frame(self) -> bool:
        received = self._received
        if self._to_skip:
            skipped = min(self._to_skip, len(received))
            del received[:skipped]
            self._to_skip -= skipped
        if len(received) < 4:
            return False
        size = int.from_bytes(received[:4], "big")
        if size > self._limit:
            self._to_skip = 4 + size
            self._on_oversize(self, size)
            return True
        if len(received) < 4 + size:
            return False
        frame = received[4 : 4 + size]
        del received[: 4 + size]
        self._on_frame(self, frame)
        return True

    def _write(self) -> None:
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self._socket, [data], descriptors)
                else:
                    sent = self._socket.send(data)
            except BlockingIOError:
                self._await_room(True)
                return
            except OSError:
                break
            for descriptor in descriptors:
                os.close(descriptor)
            if sent < len(data):
                self._unsent[0] = data[sent:], ()
            else:
                self._unsent.popleft()
        self._discard_unsent()

    def _discard_unsent(self) -> None:
        while self._unsent:
            self.has_lost_data = True
            for descriptor in self._unsent.pop()[1]:
                os.close(descriptor)
        self._await_room(False)

    def _await_room(self, waiting: bool) -> None:
        if waiting and not self._awaiting_room:
            self._loop.add_writer(self._fd, self._write)
        elif self._awaiting_room and not waiting:
            self._loop.remove_writer(self._fd)
        self._awaiting_room = waiting
