"""The first code of each new interpreter: `python -m turbofan.bridge.process.boot ENTRY FD...`."""

import os
import pkgutil
import socket
import sys

from turbofan.bridge.process import child, fork_server
from turbofan.procs import orphans
from turbofan.procs.environment import START_METHOD
from turbofan.protocol import control


def main() -> None:
    entry, *fds = sys.argv[1:]
    del sys.argv[1:]
    child.connect([int(fd) for fd in fds])
    # Before the environment changes, by which the library finds the room for a title.
    _name_after(entry)
    orphans.adopt_orphans()
    forks = os.environ.get(START_METHOD) == "fork"
    if entry != "zygote":
        orphans.die_with_parent(os.getppid())
    if forks or entry != "zygote":
        from turbofan.bridge.process import warmup

        warmup.load_airflow(for_many=forks)
    if entry == "zygote":
        child.send(control.Ready())
        entry = fork_server.serve(forks=forks)
        _name_after(entry)
        if forks:
            from turbofan.bridge.parse import installed

            installed.catch_up()
    channels = [socket.socket(fileno=child.descriptors.pop())] if child.descriptors else []
    pkgutil.resolve_name(entry)(*channels)


def _name_after(entry: str) -> None:
    child.set_title(entry.partition(":")[0].rpartition(".")[2])


if __name__ == "__main__":
    child.run_and_exit(main)
