"""`run_as_user`: runs the task again in a new interpreter, under sudo."""

import os
import pwd
import signal
import socket
import subprocess
import sys
from typing import Any, NoReturn

from airflow.sdk.configuration import conf

from turbofan.bridge.process import child
from turbofan.errors import Invalid, Unavailable
from turbofan.procs import orphans
from turbofan.protocol import control

_SWITCHED_TO = "TURBOFAN_RUN_AS_USER"


def wanted_user(task: Any) -> str:
    return str(task.run_as_user or conf.get("core", "default_impersonation", fallback="") or "")


def other_user(task: Any) -> str | None:
    """The user that the task must run as, unless this process has that user's id already."""
    # As in Airflow, `dag.test()` runs every task as the test's own user.
    if child.guest_socket or not (user := wanted_user(task)):
        return None
    try:
        return None if pwd.getpwnam(user).pw_uid == os.geteuid() else user
    except KeyError:
        raise Invalid(
            f"The task must run as {user!r}, and {socket.gethostname()} has no such user. Create "
            "the user, or change run_as_user or [core] default_impersonation."
        ) from None


def run_as(user: str) -> NoReturn:
    """Stays as sudo's parent, to pass on SIGTERM and to adopt whatever the task leaves."""
    if previous := os.environ.get(_SWITCHED_TO):
        raise Invalid(f"The task must run as {user!r}, but sudo was asked for {previous!r}.")
    child.send(control.SwitchingUser(user))
    command = [
        "sudo",
        "-n",
        "-E",
        "-H",
        "-u",
        user,
        sys.executable,
        "-P",
        "-m",
        __package__ + ".sudoed",
    ]
    try:
        # sudo closes all other descriptors, so the control socket goes in as standard input.
        sudo = subprocess.Popen(
            command, stdin=child.CONTROL_FD, env=os.environ | {_SWITCHED_TO: user}
        )
    except OSError as error:
        raise Unavailable(
            f"run_as_user needs sudo, which cannot be run: {error.strerror}."
        ) from None
    signal.signal(signal.SIGTERM, lambda *_: orphans.kill(sudo.pid, signal.SIGTERM))
    code = sudo.wait()
    raise SystemExit(code if code >= 0 else 128 - code)
