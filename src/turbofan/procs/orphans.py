"""Finding and killing whole trees of processes.

On Linux each of our processes adopts the orphans below it, so its tree holds everything that it
ever started, whatever session or group those have moved to. Where a tree has lost its root, the
marks in the environment find what is left.
"""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

from turbofan.procs.identity import ProcessId

log = logging.getLogger(__name__)

WORKER_MARK = "TURBOFAN_WORKER_ID"
ZYGOTE_MARK = "TURBOFAN_ZYGOTE_ID"
PROCESS_MARK = "TURBOFAN_PROCESS_ID"
ADOPTS_ORPHANS = sys.platform == "linux"
PAUSE_S = 0.005
FOLLOW_S = 1

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if ADOPTS_ORPHANS else None
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def adopt_orphans() -> None:
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent(parent: int) -> None:
    """Take the whole tree along when the parent dies, even if nobody else is left to do it."""
    if _prctl:
        # Not SIGKILL, which would set the descendants free.
        signal.signal(signal.SIGRTMAX, lambda *_: die())
        _prctl(_PR_SET_PDEATHSIG, signal.SIGRTMAX, 0, 0, 0)
    if os.getppid() != parent:
        die()


def die() -> None:
    kill_descendants()
    os.kill(os.getpid(), signal.SIGKILL)


def own_children() -> set[int]:
    """Those that have ended and are not yet reaped count too."""
    if not _LISTS_CHILDREN:
        return {child.pid for child in psutil.Process().children()}
    pids: set[int] = set()
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError), open(f"/proc/self/task/{thread}/children", "rb", 0) as file:
            pids.update(map(int, file.read().split()))
    return pids


def kill(pid: int, number: int = signal.SIGKILL) -> bool:
    """Returns whether the process got the signal. One of `run_as_user` gets it through sudo."""
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    except PermissionError:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            owner = f"#{process.uids().real}"
            command = ["sudo", "-n", "-u", owner, "kill", f"-{int(number)}", str(pid)]
            if subprocess.run(command, capture_output=True).returncode == 0:
                return True
            # sudo itself belongs to root, and ends when its command does.
            if process.name() == "sudo":
                for command_process in process.children():
                    kill(command_process.pid, number)
                return False
        log.error("Process %d belongs to another user, and sudo does not let us kill it.", pid)
        return False
    return True


def kill_descendants() -> None:
    """Kill all that this process has started. Returns when they are dead."""
    if own_children():
        _kill_below({os.getpid()})


def kill_trees(roots: Iterable[int]) -> None:
    """Returns when the roots and all their descendants are dead."""
    # A stopped root starts nothing new, and still adopts the orphans of those killed below it.
    stopped = {pid for pid in roots if kill(pid, signal.SIGSTOP)}
    if stopped:
        _kill_below(stopped)
    dying = {pid for pid in stopped if kill(pid)}
    while dying := {pid for pid in dying if _is_alive(pid)}:
        time.sleep(PAUSE_S)


def see_out(roots: Iterable[int]) -> None:
    """As `kill_trees`, for processes whose parent has died, and which should follow it.

    They get a moment to, since whatever `kill_trees` has stopped stays for good if we are killed.
    """
    living, deadline = set(roots), time.monotonic() + (FOLLOW_S if ADOPTS_ORPHANS else 0)
    while (living := set(filter(_is_alive, living))) and time.monotonic() < deadline:
        time.sleep(PAUSE_S)
    kill_trees(living)


def kill_marked(name: str, value: str) -> None:
    """Kill the processes that were started with this in their environment."""
    seen = {os.getpid()}
    while marked := _marked(name, value) - seen:
        kill_trees(marked)
        seen |= marked


def kill_leftovers(worker_id: str, processes: list[ProcessId]) -> None:
    """Make sure that all that a dead worker on this machine started is dead. Blocks."""
    kill_trees([each.pid for each in processes if each.is_local and not each.is_known_dead()])
    kill_marked(WORKER_MARK, worker_id)


def _marked(name: str, value: str) -> set[int]:
    return {
        process.pid
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(name) == value
    }


def _kill_below(roots: set[int]) -> None:
    """One that is found dead may have forked during the search, so the last must find none new."""
    settled: set[int] = set()
    while found := _descendants(roots) - settled:
        dying = {pid for pid in found if _is_alive(pid) and kill(pid)}
        settled |= found - dying
        if dying:
            time.sleep(PAUSE_S)


def _descendants(roots: set[int]) -> set[int]:
    children = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            children[psutil.Process(pid).ppid()].append(pid)
    found, unvisited = set(), list(roots)
    while unvisited:
        below = children.pop(unvisited.pop(), [])
        found.update(below)
        unvisited += below
    return found


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.Error:
        return False
