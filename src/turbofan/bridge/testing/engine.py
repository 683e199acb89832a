"""The test's handle on its engine, which `cli.local.test_engine` runs."""

import os
import pkgutil
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import msgspec
from airflow.sdk.exceptions import AirflowRuntimeError

from turbofan.bridge.process import child
from turbofan.bridge.process.comms import COMMS
from turbofan.bridge.testing import home
from turbofan.errors import Invalid, Unavailable
from turbofan.protocol import control
from turbofan.protocol.testing import DAG_TEST_REQUEST, DagTest

# Through `env`, or an IDE's debugger would attach itself to this Python too.
_COMMAND = ("/usr/bin/env", sys.executable, "-P", "-m", "turbofan.cli.local.test_engine")
_ON_A_THREAD = {"turbofan.bridge.triggers.triggers:main": "turbofan.bridge.testing.triggers:main"}


class LocalEngine:
    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._started: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._news: SimpleQueue[control.Job | Exception | str] = SimpleQueue()
        """The jobs of a run, and then its id or why it could not run."""
        self._is_running = False

    def connect(self) -> socket.socket:
        """The control socket. The first call starts the engine."""
        with self._starting:
            if not self._started:
                ours, theirs = socket.socketpair()
                ours.settimeout(None)
                with theirs:
                    process = subprocess.Popen(
                        [*_COMMAND, str(theirs.fileno())],
                        stdin=subprocess.DEVNULL,
                        pass_fds=[theirs.fileno()],
                        env=home.engine_environment(),
                        # Ctrl-C at a debugger's prompt must not end it.
                        start_new_session=True,
                    )
                self._started = process, ours
                _on_a_thread(_listen, ours, self._news)
            return self._started[1]

    def run(self, order: DagTest, do: Callable[[control.Job], None]) -> str:
        """Do each job of the run on this thread, and return the run's id."""
        if self._is_running or threading.current_thread() is not threading.main_thread():
            raise Invalid("dag.test() runs one DAG at a time, on the main thread.")
        request = {"type": DAG_TEST_REQUEST, "order": _encoded(order)}
        self._is_running = True
        try:
            _on_a_thread(_ask, request, self._news)
            while isinstance(news := self._news.get(), control.Job):
                do(news)
        except BaseException:
            self.stop()
            raise
        finally:
            self._is_running = False
        if isinstance(news, Unavailable):
            self.stop()
        if isinstance(news, Exception):
            raise news
        return news

    def run_in_processes(self, order: DagTest) -> str:
        """A second worker joins the engine, and runs the tasks as `turbofan run` does."""
        done = subprocess.run(
            _COMMAND, input=_encoded(order), stdout=subprocess.PIPE, env=home.engine_environment()
        )
        if done.returncode:
            raise Invalid(done.stdout.decode() or "The worker of dag.test() ended early.")
        return done.stdout.decode()

    def stop(self) -> None:
        """A run that is under way fails. The store stays, for the next engine."""
        started, self._started, self._news = self._started, None, SimpleQueue()
        if started:
            process, sock = started
            with sock:
                sock.shutdown(socket.SHUT_RDWR)
                process.wait()
            COMMS.close()

    def reset(self) -> None:
        """Forget every run, Variable and Connection."""
        self.stop()
        shutil.rmtree(home.folder().name)
        os.mkdir(home.folder().name, 0o700)


def _encoded(order: DagTest) -> bytes:
    try:
        return msgspec.json.encode(order)
    except TypeError as error:
        raise Invalid(f"run_conf must hold only what JSON can: {error}.") from None


def _ask(request: dict[str, Any], news: SimpleQueue[Any]) -> None:
    try:
        news.put(COMMS.send(request)["run_id"])
    except AirflowRuntimeError as refusal:
        news.put(Invalid((refusal.error.detail or {})["message"]))
    except Exception as error:
        news.put(Unavailable(f"The engine of dag.test() ended early ({error}). See its stderr."))


def _listen(sock: socket.socket, news: SimpleQueue[Any]) -> None:
    while not isinstance(order := child.receive(sock), control.Leave):
        if isinstance(order, control.Fork):
            entry = pkgutil.resolve_name(_ON_A_THREAD.get(order.entry, order.entry))
            _on_a_thread(entry, socket.socket(fileno=child.descriptors.popleft()))
        else:
            news.put(order)


def _on_a_thread(function: Callable[..., None], *args: Any) -> None:
    threading.Thread(target=function, args=args, name="turbofan-test", daemon=True).start()


ENGINE = LocalEngine()
