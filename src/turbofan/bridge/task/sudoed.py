"""The first code of a task's interpreter under sudo. Its standard input is the control socket."""

import os
import socket

from turbofan.bridge.process import child, warmup
from turbofan.protocol import control


def main() -> None:
    child.set_title("task")
    control_fd = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    ours, theirs = (end.detach() for end in socket.socketpair())
    child.connect([control_fd, ours, os.dup(1), os.dup(2), theirs])
    theirs = child.descriptors.popleft()
    child.send(control.Attach(), [theirs])
    os.close(theirs)
    child.send(control.Switched())
    warmup.load_airflow()

    from turbofan.bridge.parse import host
    from turbofan.bridge.task import runner

    if isinstance(order := child.receive(), control.ParseFile):
        loaded, imports, _ = host.parse(order)
        runner.serve(loaded, imports, order, may_reuse=False)


if __name__ == "__main__":
    child.run_and_exit(main)
