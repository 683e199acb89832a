"""The first code of a task's interpreter under sudo. Its standard input is the control socket."""

import os
import socket

from turbofan.bridge import child, warmup
from turbofan.worker import control


def main() -> None:
    control_fd = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    sdk_ends = [end.detach() for end in socket.socketpair()]
    log_ends = os.pipe()
    child.connect(
        [control_fd, sdk_ends[0], log_ends[1], os.dup(1), os.dup(2), sdk_ends[1], log_ends[0]]
    )
    for message in (control.Attach(), control.Switched()):
        theirs = child.descriptors.popleft()
        child.send(message, [theirs])
        os.close(theirs)
    warmup.load_airflow()

    from turbofan.bridge import host, task

    if isinstance(order := child.receive(), control.ParseFile):
        task.serve(host.parse(order)[0], order, may_reuse=False)


if __name__ == "__main__":
    child.run_and_exit(main)
