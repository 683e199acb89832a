"""The first code of each new interpreter: `python -m turbofan.bridge.boot ENTRY FD...`."""

import os
import pkgutil
import socket
import sys

from turbofan.bridge import child, nursery
from turbofan.worker import control, orphans
from turbofan.worker.environment import START_METHOD


def main() -> None:
    entry, *fds = sys.argv[1:]
    del sys.argv[1:]
    child.connect([int(fd) for fd in fds])
    orphans.adopt_orphans()
    forks = os.environ.get(START_METHOD) == "fork"
    if entry != "zygote":
        orphans.die_with_parent(os.getppid())
    if forks or entry != "zygote":
        from turbofan.bridge import warmup

        warmup.load_airflow()
    if entry == "zygote":
        child.set_title("zygote")
        child.send(control.Ready())
        entry = nursery.serve(forks=forks)
    child.set_title(entry.removeprefix("turbofan.bridge.").partition(":")[0])
    channels = [socket.socket(fileno=child.descriptors.pop())] if child.descriptors else []
    pkgutil.resolve_name(entry)(*channels)


if __name__ == "__main__":
    child.run_and_exit(main)
