"""What each process below the worker has: its connections to the worker, and a way to end."""

import atexit
import fcntl
import os
import select
import socket
import sys
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from setproctitle import setproctitle

from turbofan.bridge import sdk
from turbofan.protocol import control

# Each keeps its number for good, and a fork points it elsewhere. So the loggers and sockets that
# were made before a fork go on working, and none of a parent's connections stays open in a child.
CONTROL_FD, SDK_FD, LOG_FD = 3, 4, 5
_CONNECTIONS = (CONTROL_FD, SDK_FD, 1, 2)

_control: socket.socket
descriptors: deque[int] = deque()
"""Those that came with the messages received so far."""
guest_socket: Callable[[], socket.socket] | None = None
"""Set in a test's process, which is no child of its worker. It gives the control socket."""


class _Log:
    """Records share the pipe of standard output, so that they keep their order with prints."""

    is_muted = False

    def write(self, record: bytes) -> int:
        rest = b"" if self.is_muted else control.RECORD_MARK.encode() + record
        while rest:
            try:
                rest = rest[os.write(LOG_FD, rest) :]
            except BlockingIOError:  # A child has made the shared pipe non-blocking.
                select.select([], [LOG_FD], [])
        return len(record)

    def flush(self) -> None:
        pass


LOG: Any = _Log()


def connect(given: Sequence[int]) -> None:
    """In a new interpreter, before it opens anything: move its connections into their places."""
    global _control
    aside = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for fd in given]
    for fd in given:
        os.close(fd)
    reconnect(aside)
    _control = socket.socket(fileno=CONTROL_FD)
    os.environ[sdk.SUPERVISOR_SOCKET_VARIABLE] = str(SDK_FD)


def reconnect(given: Sequence[int]) -> None:
    """Take the descriptors in the order of `Fork`. One beyond the four stays in `descriptors`."""
    for fd in given:
        # A socket that the worker made under a default timeout does not block. Celery sets one
        # while it drops a connection to its broker.
        os.set_blocking(fd, True)
    for fd, place in zip(given, _CONNECTIONS, strict=False):
        os.dup2(fd, place, inheritable=place != CONTROL_FD)
        os.close(fd)
    os.dup2(1, LOG_FD, inheritable=False)
    for fd in given[len(_CONNECTIONS) :]:
        os.set_inheritable(fd, False)
        descriptors.append(fd)


def send(message: control.Message, fds: Sequence[int] = ()) -> None:
    sock = guest_socket() if guest_socket else _control
    if fds:
        socket.send_fds(sock, [control.frame(message)], fds)
    else:
        sock.sendall(control.frame(message))


def receive(sock: socket.socket | None = None) -> control.Message:
    """The worker's next message. Its death reads as `Leave`."""
    sock = sock or _control
    try:
        head, fds, _, _ = socket.recv_fds(sock, 4, 8)
        descriptors.extend(fds)
        head += read_exactly(sock, 4 - len(head))
        return control.decode(read_exactly(sock, int.from_bytes(head, "big")))
    except (EOFError, ConnectionError):
        return control.Leave()


def read_exactly(sock: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    view = memoryview(data)
    while view:
        if not (count := sock.recv_into(view)):
            raise EOFError("The worker has gone.")
        view = view[count:]
    return data


def set_title(title: str) -> None:
    # On macOS this goes through the window server, and is slow.
    if sys.platform == "linux" and not guest_socket:
        setproctitle(f"turbofan {title}")


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            if stream:
                stream.flush()


def run_and_exit(main: Callable[[], None]) -> NoReturn:
    """End as an interpreter would, but without waiting for threads or freeing every object."""
    code = 1
    try:
        try:
            main()
            code = 0
        except SystemExit as request:
            code = request.code if isinstance(request.code, int) else int(request.code is not None)
        except BaseException:
            traceback.print_exc()
        atexit._run_exitfuncs()
        flush()
    finally:
        os._exit(code)
