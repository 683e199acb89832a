"""The remote store of task logs, such as S3, which Airflow's `[logging] remote_*` settings name.

The providers' handlers need Airflow, which this process must not load. So they run in a helper
process, which is started when it is needed. After any failure the next one starts afresh, and so
gets the Connection as it is then.
"""

import subprocess
import sys
import threading
import time
from functools import cache
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TypeVar

import msgspec

from turbofan.errors import Unavailable
from turbofan.procs import environment
from turbofan.protocol.log_store import Opening, Transfer, Transferred
from turbofan.store.database import Database
from turbofan.store.secrets import connections

T = TypeVar("T")

TIMEOUT_S = 300
QUEUE_TIMEOUT_S = 30
REST_S = 5
"""For this long after a failure, it is reported again without another try."""


class LogStore:
    """Its methods block, are safe from any thread, and raise `Unavailable`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._helper: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._failure = ""
        self._resting_until = 0.0

    def upload(self, path: str, file: Path, sent_before: int) -> int:
        """Returns where the file's content begins in the remote file."""
        return self._transfer(Transfer(path, str(file), sent_before)).start

    def download(self, path: str, file: Path) -> None:
        self._transfer(Transfer(path, str(file)))

    def _transfer(self, request: Transfer) -> Transferred:
        if not self._lock.acquire(timeout=QUEUE_TIMEOUT_S):
            raise Unavailable("The remote log store is slow to answer. Try again later.")
        try:
            if time.monotonic() >= self._resting_until:
                if (reply := self._ask(request)).error is None:
                    return reply
                self._end_helper()
                self._failure, self._resting_until = reply.error, time.monotonic() + REST_S
            raise Unavailable(f"The remote log store cannot be used: {self._failure}")
        finally:
            self._lock.release()

    def _ask(self, request: Transfer) -> Transferred:
        try:
            # An idle helper has nothing to say, so what can be read is the end of its pipe.
            if self._helper and self._helper[1].poll():
                self._end_helper()
            if not self._helper:
                self._helper = self._start_helper()
                opening = _receive(self._helper[1], Opening)
                if opening.error is not None:
                    return Transferred(error=opening.error)
                self._helper[1].send_bytes(self._stored_connection(opening.conn_id))
            self._helper[1].send_bytes(msgspec.msgpack.encode(request))
            return _receive(self._helper[1], Transferred)
        except (OSError, EOFError, Unavailable) as error:
            return Transferred(error=str(error) or "the process of its handler has died")

    def _start_helper(self) -> tuple[subprocess.Popen[bytes], Connection]:
        environ = environment.for_user_code(self._database.settings) | {
            "AIRFLOW__LOGGING__REMOTE_LOGGING": "True",
            "AIRFLOW__LOGGING__DELETE_LOCAL_LOGS": "False",
            "PYTHONUTF8": "1",
        }
        ours, theirs = Pipe()
        module = "turbofan.bridge.helpers.log_store"
        with theirs:
            # Its own log is dropped, since it can quote a URL with credentials.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environ,
            )
        return process, ours

    def _end_helper(self) -> None:
        if self._helper:
            (process, pipe), self._helper = self._helper, None
            pipe.close()
            try:
                process.wait(REST_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _stored_connection(self, conn_id: str) -> bytes:
        with self._database.read() as connection:
            found = connections.find(connection, self._database.cipher, conn_id)
        if found is None:
            return b""
        fields = msgspec.structs.asdict(found)
        return msgspec.json.encode({name: fields[name] for name in fields if name != "conn_id"})


@cache
def log_store(database: Database) -> LogStore:
    return LogStore(database)


def _receive(pipe: Connection, kind: type[T]) -> T:
    if not pipe.poll(TIMEOUT_S):
        raise TimeoutError(f"it did not answer within {TIMEOUT_S} s")
    return msgspec.msgpack.decode(pipe.recv_bytes(), type=kind)
