"""Makes children for the worker, and reports each one's end once nothing of it is left.

Every process here adopts the orphans below it. So a child of ours that we did not make can only
have been left by one that has died, and finding those needs no look at any other process.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from turbofan.bridge.process import child
from turbofan.procs import orphans
from turbofan.protocol import control


def serve(*, forks: bool = True) -> str:
    """Serve until told to leave, and exit. Returns in a forked child, with its entry.

    After a `StopForking` it returns in this process, which then goes on as a child would.
    """
    return _ForkServer(forks).serve()


@dataclass(slots=True)
class _Ending:
    report: control.Exited
    strays: set[int] = field(default_factory=set)


class _ForkServer:
    def __init__(self, forks: bool) -> None:
        self._forks = forks
        self._pid = os.getpid()
        self._children: dict[int, int] = {}
        """The worker's id for each pid."""
        self._endings: list[_Ending] = []
        self._strays: set[int] = set()
        self._deadline: float | None = None
        self._wake_up, self._alarm = os.pipe()
        os.set_blocking(self._alarm, False)
        self._user_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._alarm, warn_on_full_buffer=False)

    def serve(self) -> str:
        poll = select.poll()
        poll.register(child.CONTROL_FD, select.POLLIN)
        poll.register(self._wake_up, select.POLLIN)
        try:
            while True:
                ready = dict(poll.poll(self._patience_ms()))
                if self._wake_up in ready:
                    os.read(self._wake_up, 4096)
                    self._reap()
                if child.CONTROL_FD in ready:
                    match child.receive():
                        case control.Fork() as order if self._make_child(order):
                            return order.entry
                        case control.StopForking():
                            self._stop_watching_children()
                            return ""
                        case control.KillAt(at):
                            self._deadline = at
                        case control.Ping() as ping:
                            child.send(ping)
                        case control.Leave():
                            self._leave()
                elif self._patience_ms() == 0:
                    self._deadline = None
                    for pid in self._children:
                        orphans.kill(pid)
        except ConnectionError:
            self._leave()

    def _patience_ms(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0) * 1000

    def _leave(self) -> NoReturn:
        # Killing the children outright is faster than looking for everyone below them.
        for pid in self._children:
            orphans.kill(pid)
        for pid in self._children:
            os.waitpid(pid, 0)
            self._kill_unadopted(pid)
        orphans.kill_descendants()
        os._exit(0)

    def _make_child(self, order: control.Fork) -> bool:
        """True in the child."""
        fds = [child.descriptors.popleft() for _ in range(order.descriptors)]
        try:
            pid = os.fork() if self._forks else _spawn(order, fds)
        except OSError as error:
            child.send(control.ForkFailed(order.id, str(error.strerror)))
        else:
            if pid == 0:
                self._become_child(fds)
                return True
            self._children[pid] = order.id
            child.send(control.Forked(order.id, pid))
        for fd in fds:
            os.close(fd)
        return False

    def _become_child(self, fds: list[int]) -> None:
        child.reconnect(fds)
        self._stop_watching_children()
        os.setpgid(0, 0)
        orphans.adopt_orphans()
        orphans.die_with_parent(self._pid)

    def _stop_watching_children(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, self._user_handler)
        os.close(self._wake_up)
        os.close(self._alarm)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._children:
                    self._kill_unadopted(pid)
                    code = os.waitstatus_to_exitcode(status)
                    self._endings.append(_Ending(control.Exited(self._children.pop(pid), code)))
        if not self._endings:
            return
        strays = orphans.own_children() - self._children.keys()
        new, self._strays = strays - self._strays, strays
        for pid in new:
            orphans.kill(pid)
        # One that will not die holds back only the endings that it may belong to.
        for ending in self._endings:
            ending.strays = (ending.strays & strays) | new
            if not ending.strays:
                child.send(ending.report)
        self._endings = [ending for ending in self._endings if ending.strays]

    def _kill_unadopted(self, pid: int) -> None:
        if not orphans.ADOPTS_ORPHANS:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            orphans.kill_marked(orphans.PROCESS_MARK, f"{self._pid}.{self._children[pid]}")


def _spawn(order: control.Fork, fds: list[int]) -> int:
    for fd in fds:
        os.set_inheritable(fd, True)
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-P", "-m", "turbofan.bridge.process.boot", order.entry, *map(str, fds)],
        {**os.environ, orphans.PROCESS_MARK: f"{os.getpid()}.{order.id}"},
        setpgroup=0,
    )
