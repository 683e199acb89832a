"""Stand-ins for a worker's processes, which hand all their work to a test's process: the guest.

The guest takes one job at a time, and ends it with `Exited`. What a zygote would start as a helper
process, it starts as a thread. It is never sent a signal. See `bridge.testing`.
"""

import asyncio
import math
import os
import socket
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from turbofan import clock
from turbofan.errors import Unavailable
from turbofan.masking.masker import Masker
from turbofan.protocol import control
from turbofan.protocol.channel import TcpChannel
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.link import Link
from turbofan.protocol.testing import DAG_TEST_REQUEST
from turbofan.protocol.work import Request, WorkerInfo
from turbofan.settings import Settings
from turbofan.worker.logs.output import Sink
from turbofan.worker.parses.host import Host, Parse
from turbofan.worker.parses.hosts import Hosts, Need
from turbofan.worker.process.process import Process, Wiring, to_own_log
from turbofan.worker.process.sdk_server import Body, Requests, refuse
from turbofan.worker.process.start_gate import Permit
from turbofan.worker.process.zygote import HelperProcess, Zygote

RunTest = Callable[[bytes], Awaitable[Body]]


class _GuestRequests(Requests):
    """The test, its triggers and the job of the moment all ask through the same sockets."""

    link: Link
    run_test: RunTest

    def handle(self, body: Body, asker: str | None) -> Awaitable[Body | None] | None:
        if body.get("type") == DAG_TEST_REQUEST:
            return self.run_test(body["order"])
        if asker or self.handler is refuse:
            return self.link.call(Request(asker, body))
        return self.handler(body, asker)


class Guest(Process):
    def __init__(self, sock: socket.socket, masker: Masker, link: Link, run_test: RunTest) -> None:
        wiring = Wiring.make()
        for descriptor in (wiring.control.detach(), *wiring.theirs):
            os.close(descriptor)
        self.has_left = asyncio.Event()
        wiring = replace(wiring, control=sock)
        super().__init__(wiring, masker, math.inf, on_hang_up=lambda _: self.has_left.set())
        self.requests = requests = _GuestRequests(self.output)
        requests.link, requests.run_test = link, run_test
        self._job_code = 1

    def start_thread(self, entry: str, channel: socket.socket) -> None:
        self._control.send(control.frame(control.Fork(0, entry, 1)), [channel.detach()])

    async def born(self) -> None:
        pass

    async def receive(self) -> control.Message | None:
        message = await super().receive()
        if isinstance(message, control.Exited):
            self._job_code = message.code
            return None
        return message

    async def wait(self) -> int:
        return self._job_code if self.code is None else self.code

    def kill(self) -> None:
        pass


class _Thread(HelperProcess):
    def kill(self) -> None:
        self.channel.close()

    async def wait(self) -> int:
        return 0


class GuestZygote(Zygote):
    guest: Guest

    def __init__(self, settings: Settings) -> None:
        settings.home.create()

    async def process(self) -> Process:
        raise Unavailable("A test's engine starts no process.")

    async def spawn(
        self, entry: str, *, link: Link | None = None, log: Sink = to_own_log
    ) -> HelperProcess:
        ours, theirs = socket.socketpair()
        self.guest.start_thread(entry, theirs)
        streams = await asyncio.open_connection(sock=ours, limit=2**20)
        return _Thread(self.guest, TcpChannel(*streams))

    async def close(self) -> None:
        pass


class _GuestHost(Host):
    async def describe(self, dag_id: str, process: Process) -> ParsedFile | None:
        """The run has the graph of the very DAG that the guest runs."""
        return None

    async def take(self, dag_id: str, reuse: bool, is_last: bool) -> tuple[Process, Permit | None]:
        assert self.process
        return self.process, None


class GuestHosts(Hosts):
    def __init__(self, info: WorkerInfo, link: Link, zygote: GuestZygote, *rest: Any) -> None:
        super().__init__(info, link, zygote, *rest)
        self._zygote = zygote
        self._turn = asyncio.Lock()

    async def acquire(self, need: Need) -> Host:
        await self._turn.acquire()
        order = control.ParseFile(need.source, str(need.root), self._info.id, False, need.key)
        need.host = host = _GuestHost(order, self._link, self._gate, clock.now())
        host.process, host.parse = self._zygote.guest, Parse(ParsedFile(need.source))
        return host

    def release(self, host: Host) -> None:
        guest = self._zygote.guest
        guest.requests.handler, guest.output.sink = refuse, to_own_log
        self._turn.release()
