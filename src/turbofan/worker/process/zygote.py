"""The process that has imported Airflow, from which all user code is forked."""

import asyncio
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import uuid
from collections import deque
from collections.abc import Iterable

from turbofan.errors import Unavailable
from turbofan.masking.masker import Masker
from turbofan.procs import environment, orphans
from turbofan.procs.pulses import hang_timeout_s
from turbofan.protocol import control
from turbofan.protocol.channel import Channel, TcpChannel
from turbofan.protocol.link import Link
from turbofan.protocol.work import Request
from turbofan.settings import Settings
from turbofan.worker.logs.output import Sink
from turbofan.worker.logs.sink import Event
from turbofan.worker.process.process import Process, Wiring, describe_exit, to_own_log
from turbofan.worker.shared_work import result_of

log = logging.getLogger(__name__)

LAUNCH_ATTEMPTS = 3


class HelperProcess:
    """A process of the zygote's with a protocol of its own."""

    def __init__(self, process: Process, channel: Channel) -> None:
        self._process = process
        self.channel = channel
        self.pid = process.pid
        self.masker = process.output.masker

    def drain_output(self) -> None:
        """Hand what the process has logged so far to its sink."""
        self._process.output.drain()

    def kill(self) -> None:
        """What it has sent so far can still be received."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self.channel.close()

    async def wait(self) -> int:
        """Returns the exit code once the process and all its descendants are dead."""
        return await self._process.wait()


class _Launch:
    """One life of the zygote. It starts without an event loop, and joins one later."""

    def __init__(self, environ: dict[str, str]) -> None:
        self._mark = uuid.uuid4().hex
        self.wiring = Wiring.make()
        passed = self.wiring.theirs
        *_, stdout, stderr = passed
        try:
            self.popen = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "turbofan.bridge.process.boot",
                    "zygote",
                    *map(str, passed),
                ],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=passed,
                env=environ | {orphans.ZYGOTE_MARK: self._mark},
                # Ctrl-C and Ctrl-Z at the terminal must reach neither tasks nor their watchdog.
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"Cannot start {sys.executable}: {error.strerror}.") from None
        finally:
            for descriptor in self.wiring.theirs:
                os.close(descriptor)
        self.process: Process | None = None
        self._cleaning_up: asyncio.Task[None] | None = None

    def join(self, masker: Masker, timeout_s: float) -> Process:
        self.process = Process(self.wiring, masker, timeout_s, on_hang_up=lambda _: self.kill())
        self.process.pid = self.popen.pid
        return self.process

    def kill(self) -> None:
        if self.process and not self._cleaning_up:
            self._cleaning_up = asyncio.create_task(self._clean_up(self.process))

    async def _clean_up(self, process: Process) -> None:
        self.popen.kill()
        code = await asyncio.to_thread(self.popen.wait)
        if code != 0:
            # With the zygote dead, nobody else is sure to kill what was below it.
            pids = [each.pid for each in process.descendants() if each.pid]
            await asyncio.to_thread(orphans.see_out, pids)
            # The orphans that it had adopted are in nobody's tree now.
            await asyncio.to_thread(orphans.kill_marked, orphans.ZYGOTE_MARK, self._mark)
        process.end(code)


class Zygote:
    """Starts importing at once, and starts again when it is needed after dying."""

    def __init__(self, settings: Settings) -> None:
        settings.home.create()
        self._hang_timeout_s = hang_timeout_s(settings)
        self._environ = environment.for_user_code(settings)
        self._launch = _Launch(self._environ)
        self._masker = Masker.load(settings)
        self._starting: asyncio.Task[Process] | None = None
        self._ready: Process | None = None
        self._deadline: float | None = None
        self._closed = False

    async def process(self) -> Process:
        """The running zygote. Raises `Unavailable` if it cannot import Airflow."""
        if self._closed:
            raise Unavailable("The worker is stopping.")
        if self._ready and self._ready.is_alive:
            return self._ready
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._start())
        return await result_of(self._starting)

    async def spawn(
        self, entry: str, *, link: Link | None = None, log: Sink = to_own_log
    ) -> HelperProcess:
        """Run `module:function` with a socket, in a new process that has Airflow imported.

        With a link, the SDK's requests are passed on to the scheduler.
        """
        parent = await self.process()
        ours, theirs = socket.socketpair()
        with theirs:
            process = parent.fork(entry, theirs)
        process.output.sink = log
        if link:
            process.requests.handler = lambda body, asker: link.call(Request(asker, body))
        try:
            await process.born()
            streams = await asyncio.open_connection(sock=ours, limit=2**20)
        except BaseException:
            process.kill()
            ours.close()
            raise
        return HelperProcess(process, TcpChannel(*streams))

    def kill_children_at(self, deadline: float) -> None:
        """Set the watchdog, which works even if this process is frozen. The time is monotonic."""
        self._deadline = deadline
        if self._ready:
            self._ready.send(control.KillAt(deadline))

    async def close(self) -> None:
        """Returns when the zygote and everything below it are dead."""
        self._closed = True
        launch = self._launch
        process = launch.process or launch.join(self._masker, self._hang_timeout_s)
        if process is self._ready:
            process.send(control.Leave())
            process.signal(signal.SIGCONT)
        else:
            launch.kill()
        await process.wait()

    async def _start(self) -> Process:
        for _ in range(LAUNCH_ATTEMPTS):
            if previous := self._launch.process:
                self._launch.kill()
                code = await previous.wait()
                if self._closed:
                    raise Unavailable("The worker is stopping.")
                if previous is self._ready:
                    log.warning("The zygote %s. Starting another.", describe_exit(code))
                self._launch = _Launch(self._environ)
            process = self._launch.join(self._masker.copy(), self._hang_timeout_s)
            said: deque[Event] = deque(maxlen=20)
            process.output.sink = said.extend
            if await process.receive():
                process.output.sink = to_own_log
                to_own_log(list(said))
                self._ready = process
                if self._deadline is not None:
                    self.kill_children_at(self._deadline)
                return process
            if process.code != -signal.SIGKILL:
                break
        cause = _last_error(said) or f"it {describe_exit(await process.wait())}"
        raise Unavailable(
            f"Airflow cannot be imported: {cause}. Check its installation and its settings."
        )


def _last_error(said: Iterable[Event]) -> str:
    """The end of a traceback. An exception's text can have several lines, and empty ones."""
    lines = [line for each in said if (line := str(each["event"]).strip())]
    starts = [n for n, line in enumerate(lines) if re.match(r"[\w.]*(Error|Exception): ", line)]
    return " ".join(lines[starts[-1] if starts else -1 :]).rstrip(".")
