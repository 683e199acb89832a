"""Copy the orders of a paged API into a database, one page at a time.

    turbofan run examples/paged_api_to_database.py

Each page goes through `fetch`, `clean` and `load` on its own, so the first rows are in the
database while later pages are being fetched. The stream is eager: it starts on the first page
numbers that `pages` yields.

The API is a stand-in on loopback. It answers the first request for page 7 with 429. The stream
pauses for the time that the answer states and goes on more slowly. Its next try fetches page 7
alone, and no row is loaded twice.
"""

import json
import os
import sqlite3
import threading
from contextlib import closing
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from airflow.sdk import DAG, task, task_group

HOME = Path(os.environ.get("TURBOFAN_HOME") or "~/.turbofan").expanduser().absolute()
FOLDER = HOME / "examples" / "orders"
PAGES, PAGE_SIZE = 20, 100

with DAG(
    "paged_api_to_database",
    description="A paged API goes into SQLite through a pipeline of three steps",
    doc_md=__doc__,
    tags=["example"],
):

    @task
    def create_table():
        FOLDER.mkdir(parents=True, exist_ok=True)
        (FOLDER / "refused").unlink(missing_ok=True)
        with database() as db:
            db.executescript("DROP TABLE IF EXISTS orders; CREATE TABLE orders (id, cents)")

    @task
    def pages():
        yield from range(1, get("/orders")["pages"] + 1)

    @task(retries=2, retry_delay=1)
    def fetch(page):
        return get(f"/orders/{page}")["orders"]

    @task
    def clean(orders):
        return [(order["id"], round(float(order["total"]) * 100)) for order in orders]

    @task(max_active_tis_per_dagrun=1)  # SQLite has one writer at a time
    def load(rows):
        with database() as db, db:
            db.executemany("INSERT INTO orders VALUES (?, ?)", rows)

    @task_group
    def each_page(page):
        load(clean(fetch(page)))

    @task
    def report():
        with database() as db:
            orders, distinct = db.execute(
                "SELECT count(*), count(DISTINCT id) FROM orders"
            ).fetchone()
        print(f"Loaded {orders:,} orders, of which {distinct:,} are distinct.")
        return {"orders": orders, "distinct": distinct}

    create_table() >> each_page.stream(page=pages(), concurrency=4, eager=True) >> report()


def database():
    return closing(sqlite3.connect(FOLDER / "orders.db"))


def get(path):
    with requests.Session() as session:
        session.trust_env = False  # no proxy, since the stand-in is on this machine
        response = session.get(f"http://127.0.0.1:{stand_in_port()}{path}", timeout=30)
    response.raise_for_status()
    return response.json()


# The stand-in for the API. Each process that calls it starts its own.


class Orders(BaseHTTPRequestHandler):
    def do_GET(self):
        page = int(self.path.removeprefix("/orders").strip("/") or 0)
        if page == 7 and not (FOLDER / "refused").exists():
            (FOLDER / "refused").touch()
            self.reply(429, {"error": "Too many requests"})
        elif page:
            ids = range((page - 1) * PAGE_SIZE, page * PAGE_SIZE)
            self.reply(200, {"orders": [{"id": n, "total": f"{n % 90 + 9}.50"} for n in ids]})
        else:
            self.reply(200, {"pages": PAGES})

    def reply(self, status, body):
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@cache
def stand_in_port():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Orders)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
