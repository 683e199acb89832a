"""The worker's handle on one process of the tree: zygote, seed, file host or task."""

import asyncio
import itertools
import logging
import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from turbofan.errors import Unavailable
from turbofan.masking.masker import Masker
from turbofan.protocol import control
from turbofan.worker.logs.output import ProcessOutput
from turbofan.worker.logs.sink import Event
from turbofan.worker.process.endpoint import Endpoint
from turbofan.worker.process.sdk_server import Requests

log = logging.getLogger(__name__)

LEAVE_GRACE_S = 5
PINGS = 4
"""So many must go unanswered, so that a pause of the whole machine is not taken for a hang."""

_ids = itertools.count(1)


@dataclass(frozen=True, slots=True)
class Wiring:
    """The worker's ends of a process's sockets and pipes, and the ends that it is given."""

    control: socket.socket
    requests: socket.socket
    stdout: int
    stderr: int
    theirs: list[int]

    @classmethod
    def make(cls) -> "Wiring":
        ends: list[int] = []
        try:
            for _ in range(2):
                ends += (sock.detach() for sock in socket.socketpair())
            for _ in range(2):
                ends += os.pipe()
        except OSError as error:
            for end in ends:
                os.close(end)
            raise Unavailable(f"Cannot start a process: {error.strerror}.") from None
        first, second = (
            socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, e) for e in ends[:4:2]
        )
        return cls(first, second, ends[4], ends[6], ends[1::2])


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"


def to_own_log(events: list[Event]) -> None:
    """For output that belongs to no task."""
    for event in events:
        is_routine = event["level"] in ("debug", "info")
        log.log(logging.DEBUG if is_routine else logging.WARNING, "%s", event.get("event"))


class Process:
    def __init__(
        self,
        wiring: Wiring,
        masker: Masker,
        hang_timeout_s: float,
        on_hang_up: Callable[[Endpoint], None] = lambda _: None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.hang_timeout_s = hang_timeout_s
        self.pid = 0
        self.code: int | None = None
        """Set once the process and all its descendants are dead."""
        self.output = ProcessOutput(masker, to_own_log)
        self.output.follow(wiring.stdout, "stdout")
        self.output.follow(wiring.stderr, "stderr")
        self.requests = Requests(self.output)
        self.requests.serve(wiring.requests)
        self.on_exit: Callable[[], None] = lambda: None
        self.on_progress: Callable[[control.Progress], None] = lambda _: None
        self._control = Endpoint(wiring.control, self._on_frame, on_hang_up)
        self._parent: Process | None = None
        self._children: dict[int, Process] = {}
        self._inbox: deque[control.Message] = deque()
        self._news = asyncio.Event()
        self._fork_error = "its parent died"
        self._killed = False
        self._retired = False
        self._last_chance: asyncio.TimerHandle | None = None
        self._next_ping: asyncio.TimerHandle | None = None
        self._unanswered_pings = 0

    @property
    def is_alive(self) -> bool:
        """False as soon as a process above it is dead, since it is about to follow."""
        if self.code is not None or self._killed or self._control.closed:
            return False
        return self._parent is None or self._parent.is_alive

    def drain(self) -> None:
        """Take in all that it has said and printed so far."""
        self._control.drain()
        self.output.drain()

    def send(self, message: control.Message) -> None:
        self._control.send(control.frame(message))

    async def receive(self) -> control.Message | None:
        """The next message, or `None` when the process has ended."""
        await self._message_or_end()
        return self._inbox.popleft() if self._inbox else None

    async def ends_without_reading(self) -> bool:
        """Whether it dies before it has read what it was sent. False once it says anything."""
        await self._message_or_end()
        return not self._inbox and self._control.has_lost_data

    def fork(self, entry: str = "", channel: socket.socket | None = None) -> "Process":
        """Ask for a child. It can be sent messages at once."""
        wiring = Wiring.make()
        child = Process(wiring, self.output.masker.copy(), self.hang_timeout_s)
        child._parent = self
        descriptors = [*wiring.theirs, channel.detach()] if channel else wiring.theirs
        order = control.Fork(next(_ids), entry, len(descriptors))
        self._control.send(control.frame(order), descriptors)
        if self.code is None:
            self._children[order.id] = child
            self._next_ping = self._next_ping or self._ping_later()
        else:
            child.end(self.code)
        return child

    async def born(self) -> None:
        while not self.pid:
            if self.code is not None:
                raise Unavailable(f"Cannot start a process: {self._fork_error}.")
            await self._next_news()

    async def wait(self) -> int:
        while self.code is None:
            await self._next_news()
        return self.code

    def signal(self, number: int) -> None:
        if self.pid and self.code is None:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Its parent then kills its descendants."""
        self._killed = True
        self.signal(signal.SIGKILL)

    def retire(self) -> None:
        """Let the process go, once its last child has ended."""
        self._retired = True
        if not self._children and self.code is None and not self._last_chance:
            self.send(control.Leave())
            self._last_chance = self._loop.call_later(LEAVE_GRACE_S, self.kill)

    def descendants(self) -> Iterator["Process"]:
        for child in list(self._children.values()):
            yield child
            yield from child.descendants()

    def end(self, code: int) -> None:
        """Take note that the process and all below it are dead."""
        if self.code is not None:
            return
        self._control.drain()
        self.requests.close()
        self.code = code
        self._control.close()
        self.output.close()
        while self._children:
            self._children.popitem()[1].end(-signal.SIGKILL)
        for timer in filter(None, (self._last_chance, self._next_ping)):
            timer.cancel()
        self._news.set()
        self.on_exit()

    def _ping_later(self) -> asyncio.TimerHandle:
        return self._loop.call_later(self.hang_timeout_s / PINGS, self._ping)

    def _ping(self) -> None:
        """A parent that hangs starts no child, and reports the end of none."""
        if self._unanswered_pings == PINGS:
            log.error(
                "Process %d, a file host or one above it, has not answered for %g s. It is killed "
                "with its tasks, and replaced.",
                self.pid,
                self.hang_timeout_s,
            )
            self.kill()
            return
        self._unanswered_pings += 1
        self.send(control.Ping())
        self._next_ping = self._ping_later()

    async def _message_or_end(self) -> None:
        while not self._inbox and self.code is None:
            await self._next_news()

    async def _next_news(self) -> None:
        self._news.clear()
        await self._news.wait()

    def _on_frame(self, endpoint: Endpoint, frame: bytearray) -> None:
        try:
            message = control.decode(frame)
        except msgspec.DecodeError as error:
            log.error("Process %d wrote to a descriptor that is not its own: %s", self.pid, error)
            self.kill()
            return
        match message:
            case control.Forked(id, pid) if child := self._children.get(id):
                child.pid = pid
                child._news.set()
                if child._killed:
                    child.kill()
            case control.ForkFailed(id, cause) if child := self._children.get(id):
                child._fork_error = cause
                self._end_child(id, 1)
            case control.Exited(id, code) if id in self._children:
                self._end_child(id, code)
            case control.Began() | control.Importing() | control.Imported():
                self.on_progress(message)
            case control.Ping():
                self._unanswered_pings = 0
            # A worker that is out of descriptors receives none, and the sender sees an EOF.
            case control.Attach():
                if endpoint.descriptors:
                    self.requests.serve(socket.socket(fileno=endpoint.descriptors.popleft()))
            case _:
                self._inbox.append(message)
                self._news.set()

    def _end_child(self, id: int, code: int) -> None:
        self._children.pop(id).end(code)
        if self._retired:
            self.retire()


class Spares:
    """Keeps one child of a process forked ahead of need."""

    def __init__(self, parent: Process, entry: str = "") -> None:
        self.parent = parent
        self._entry = entry
        self._spare: Process | None = None
        self._retired = False

    def take(self) -> Process:
        spare, self._spare = self._spare, None
        return spare if spare and spare.is_alive else self.parent.fork(self._entry)

    def refill(self) -> None:
        if not self._retired and not (self._spare and self._spare.is_alive):
            with suppress(Unavailable):
                self._spare = self.parent.fork(self._entry)

    def retire(self) -> None:
        self._retired = True
        if self._spare:
            self._spare.kill()
        self.parent.retire()
