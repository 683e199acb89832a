import os
import shutil
import socket
import time

import pytest


def wait_for(condition, timeout=60, what=None):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or condition}"
        time.sleep(0.05)
    return value


def free_port():
    """One that lingers after a closed connection, so the system hands it to no other test."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
        return address[1]


def missing(reason):
    """Skip on a user's machine, and fail in CI."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name, path=None):
    return shutil.which(name, path=path) or missing(f"{name} is not installed")
