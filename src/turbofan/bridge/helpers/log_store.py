"""Runs the provider's handler for Airflow's `[logging] remote_*` settings, until it is idle.

The handlers append to a remote file, and most only log it when that fails. So an upload counts
only when the log has been read back whole, and a log that is there already is not sent again.
"""

import os
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

from turbofan.bridge import sdk
from turbofan.protocol.log_store import Opening, Transfer, Transferred

IDLE_S = 300


def main(client: Connection, folder: Path) -> None:
    os.environ["AIRFLOW__LOGGING__BASE_LOG_FOLDER"] = str(folder)
    try:
        handler, conn_id = _load_handler()
    except Exception as error:
        client.send_bytes(msgspec.msgpack.encode(Opening(error=f"{type(error).__name__}: {error}")))
        return
    client.send_bytes(msgspec.msgpack.encode(Opening(conn_id)))
    if stored := client.recv_bytes():
        os.environ.setdefault(f"AIRFLOW_CONN_{conn_id.upper()}", stored.decode())
    while client.poll(IDLE_S):
        request = msgspec.msgpack.decode(client.recv_bytes(), type=Transfer)
        try:
            reply = _transfer(handler, folder, request)
        except Exception as error:
            reply = Transferred(error=str(sdk.redact(f"{type(error).__name__}: {error}")))
        client.send_bytes(msgspec.msgpack.encode(reply))


def _load_handler() -> tuple[Any, str]:
    from airflow.sdk.log import load_remote_conn_id, load_remote_log_handler

    handler = load_remote_log_handler()
    if not hasattr(handler, "remote_base") or getattr(handler, "processors", None):
        raise ValueError("the settings give no handler that keeps whole files, as that for S3 does")
    return handler, load_remote_conn_id() or ""


def _transfer(handler: Any, folder: Path, request: Transfer) -> Transferred:
    remote, file = _read(handler, request.path), Path(request.file)
    if request.upload_from is None:
        file.write_bytes(remote)
        return Transferred()
    log = file.read_bytes()
    if log not in remote:
        is_continued = remote.endswith(log[: request.upload_from])
        _upload(handler, folder, request.path, log[request.upload_from if is_continued else 0 :])
        remote = _read(handler, request.path)
    if log not in remote:
        raise OSError("the log did not arrive; check that the Connection may write there")
    return Transferred(remote.rfind(log))


def _read(handler: Any, path: str) -> bytes:
    _, files = handler.read(path, None)
    return "".join(files or ()).encode()


def _upload(handler: Any, folder: Path, path: str, lines: bytes) -> None:
    file = folder / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(lines)
    try:
        handler.upload(path, None)
    finally:
        file.unlink(missing_ok=True)
        for parent in Path(path).parents[:-1]:
            (folder / parent).rmdir()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="turbofan-logs-") as scratch:
        main(Connection(int(sys.argv[1])), Path(scratch))
