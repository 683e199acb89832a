"""Makes the fixture of a release's store, with that release's own command:

    python -m tests.store.old.make path/to/its/turbofan tests/store/old/VERSION.jsonl

`0.1.0.jsonl` was made so from commit 4af0278. The server is killed while the stream of `midway` has
committed six of its ten items and `wait` is deferred. `daily` is paused, with one backfill that was
cancelled and one that has not begun.

Each line is a table's name and one row, as SQLite held it. The machine's name and the DAG folder
are replaced by placeholders, and process ids by one that no process can have.
"""

import json
import re
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil

from tests.support import product as products
from tests.support.waiting import wait_for

KEY = "b2xkIHN0b3JlcyBhcmUgb3BlbmVkIHdpdGggdGhpcyE="
"""The Fernet key of these stores."""
DAGS = Path(__file__).with_name("dags.py")


def work_until_midway(product, store):
    def cli(command):
        product.cli(*command.split()).check_returncode()

    def is_midway():
        deferred = store.execute("SELECT 1 FROM task_instances WHERE state = 'deferred'").fetchall()
        return deferred and store.execute("SELECT succeeded FROM stream_progress").fetchall() == [
            (6,)
        ]

    server = product.serve()
    wait_for(lambda: store.execute("SELECT 1 FROM dags").fetchall())
    cli("variables set colour teal")
    cli("connections add crm --conn-type http --conn-password hunter2")
    cli("backfill create --dag-id daily --from-date 2024-01-01 --to-date 2024-01-02")
    cli("backfill cancel 1")
    cli("backfill create --dag-id daily --from-date 2024-01-03 --to-date 2024-01-04")
    cli("dags trigger midway --run-id old")
    wait_for(is_midway)
    main = psutil.Process(server.process.pid)
    processes = [main, *main.children(recursive=True)]
    for process in processes:
        process.suspend()
    for process in processes:
        process.kill()


def anonymous(text, product):
    text = text.replace(str(product.dags), "$DAGS")
    text = re.sub(r'"machine":"[^"]*"', '"machine":"$MACHINE"', text)
    text = re.sub(r'"pid":\d+,"started":"[^"]*"', '"pid":5000000,"started":"0"', text)
    return text.replace(socket.gethostname(), "host")


def main(command, target):
    products.COMMAND = command
    with tempfile.TemporaryDirectory() as folder, products.Product(Path(folder)) as product:
        product.env |= {"TURBOFAN_FERNET_KEY": KEY, "LOGNAME": "someone"}
        product.write(DAGS.name, DAGS.read_text())
        product.cli("db", "migrate").check_returncode()
        with closing(sqlite3.connect(product.home / "turbofan.db")) as store:
            work_until_midway(product, store)
            store.row_factory = sqlite3.Row
            store.text_factory = lambda data: anonymous(data.decode(), product)
            tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
            lines = [
                json.dumps([table, dict(row)])
                for (table,) in store.execute(tables).fetchall()
                if table != "sqlite_sequence"
                for row in store.execute(f"SELECT * FROM {table}")
            ]
    Path(target).write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
