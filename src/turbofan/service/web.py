"""The server's child that answers HTTP, so that no request can slow the scheduler."""

import os
import signal
import socket
import sys
import threading
import time

from turbofan.procs.pulses import Pulses
from turbofan.service.children import run_as_child
from turbofan.settings import Settings

LINGER_S = 2


def _follow_parent(store_is_ready: threading.Event) -> None:
    while os.read(0, 4096):
        store_is_ready.set()
    os.kill(os.getpid(), signal.SIGTERM)
    # The next server needs the port, however long a browser would keep its event stream open.
    time.sleep(LINGER_S)
    os._exit(0)


def main(settings: Settings, pulses: Pulses) -> None:
    store_is_ready = threading.Event()
    threading.Thread(target=_follow_parent, args=[store_is_ready], daemon=True).start()
    from turbofan.service import web_server

    # Until then the admin may be missing or have its former password. Early clients just wait.
    store_is_ready.wait()
    web_server.run(settings, pulses, socket.socket(fileno=int(sys.argv[1])))


if __name__ == "__main__":
    run_as_child(main)
