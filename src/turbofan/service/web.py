"""The server's child that answers HTTP, so that no request can slow the scheduler."""

import os
import signal
import socket
import sys
import threading
import time

from turbofan.service.children import run_as_child
from turbofan.settings import Settings

LINGER_S = 2


def _end_with_parent() -> None:
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    # The next server needs the port, however long a browser would keep its event stream open.
    time.sleep(LINGER_S)
    os._exit(0)


def main(settings: Settings) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from turbofan.api import server

    server.run(settings, socket.socket(fileno=int(sys.argv[1])))


if __name__ == "__main__":
    run_as_child(main)
