"""Download 1,000 files from an FTP server, over ten connections at most.

    pip install apache-airflow-providers-ftp pyftpdlib
    turbofan run examples/ftp_download.py --pool ftp=10

Each download in flight holds a slot of the pool, so the server never sees an eleventh connection,
whatever else uses the pool. If the task is killed, its next try fetches only what is missing.

The server is a stand-in on loopback. For a real one, remove `on_execute_callback` and name a
connection of your own.
"""

import json
import logging
import os
import secrets
import threading
from pathlib import Path

from airflow.providers.ftp.hooks.ftp import FTPHook
from airflow.providers.ftp.operators.ftp import FTPFileTransmitOperator
from airflow.sdk import DAG, task
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

HOME = Path(os.environ.get("TURBOFAN_HOME") or "~/.turbofan").expanduser().absolute()
REMOTE = HOME / "examples" / "ftp" / "remote"
LOCAL = HOME / "examples" / "ftp" / "local"
FILES = 1000

with DAG(
    "ftp_download",
    description="1,000 FTP downloads in one task, over ten connections",
    doc_md=__doc__,
    tags=["example"],
    max_active_runs=1,
    default_args={"pool": "ftp", "on_execute_callback": lambda context: start_server()},
):

    @task
    def list_files():
        with FTPHook("ftp_stand_in") as ftp:
            yield from sorted(ftp.list_directory("/"))

    def to_paths(name):
        return {"remote_filepath": name, "local_filepath": str(LOCAL / Path(name).name)}

    download = FTPFileTransmitOperator.partial(
        task_id="download",
        ftp_conn_id="ftp_stand_in",
        operation="get",
        create_intermediate_dirs=True,
        retries=2,
        retry_delay=1,
    ).stream_kwargs(list_files().map(to_paths), concurrency=32)

    @task(pool="default_pool", on_execute_callback=[])
    def report(paths):
        size = sum(Path(path).stat().st_size for path in paths)
        print(f"{len(paths):,} files with {size:,} bytes are in {LOCAL}")
        return {"files": len(paths), "bytes": size}

    report(download.output)


def start_server():
    """The stand-in, which lives as long as the task that calls it."""
    REMOTE.mkdir(parents=True, exist_ok=True)
    for number in range(FILES):
        (REMOTE / f"meter-{number:04}.csv").write_text(f"meter,kwh\n{number},{number * 7 % 100}\n")

    password = secrets.token_hex(8)
    FTPHandler.authorizer = DummyAuthorizer()
    FTPHandler.authorizer.add_user("meters", password, str(REMOTE))
    logging.getLogger("pyftpdlib").setLevel(logging.WARNING)
    server = FTPServer(("127.0.0.1", 0), FTPHandler)
    threading.Thread(
        target=server.serve_forever, kwargs={"handle_exit": False}, daemon=True
    ).start()

    host, port = server.address
    os.environ["AIRFLOW_CONN_FTP_STAND_IN"] = json.dumps(
        {"conn_type": "ftp", "host": host, "port": port, "login": "meters", "password": password}
    )
