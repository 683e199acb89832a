"""Read 5,000 order ids from SQLite, fetch each order from a REST API, and load the results.

    turbofan run examples/orders_pipeline.py --pool orders_api=16

The fetch is one task. With `.expand()` in place of `.stream()` it would be 5,000 task instances.
It asks for 32 requests at a time, and the pool holds it, with any other user of the API, to 16.
Under `turbofan serve` the fetch waits until the pool exists, and its page has a button for that.

The shop's database and its API are stand-ins, so the pipeline needs no network and no set-up.
"""

import json
import os
import sqlite3
import threading
import time
from contextlib import closing
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, task

HOME = Path(os.environ.get("TURBOFAN_HOME") or "~/.turbofan").expanduser().absolute()
SHOP_DB = HOME / "examples" / "shop.db"
REGIONS = ("Europe", "Americas", "Europe", "Asia", "Americas", "Europe", "Africa")

os.environ["AIRFLOW_CONN_SHOP_DB"] = json.dumps({"conn_type": "sqlite", "host": str(SHOP_DB)})

with DAG(
    "orders_pipeline",
    description="5,000 calls to a REST API in one task, under a pool",
    doc_md=__doc__,
    tags=["example"],
    max_active_runs=1,
):

    @task
    def create_shop():
        SHOP_DB.parent.mkdir(parents=True, exist_ok=True)
        SHOP_DB.unlink(missing_ok=True)
        with closing(sqlite3.connect(SHOP_DB)) as db, db:
            db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, region TEXT, cents INTEGER)")
            db.executemany("INSERT INTO orders (id) VALUES (?)", [(n,) for n in range(1, 5001)])

    read_ids = SQLExecuteQueryOperator(
        task_id="read_ids",
        conn_id="shop_db",
        sql="SELECT id FROM orders WHERE cents IS NULL ORDER BY id",
    )

    @task(pool="orders_api", retries=2, retry_delay=1)
    def fetch_order(order_id):
        reply = orders_api().request("GET", f"/orders/{order_id}")
        if reply.status != 200:
            raise RuntimeError(f"The API answered {reply.status} for order {order_id}")
        return reply.json()

    @task
    def load_and_report(orders):
        with closing(sqlite3.connect(SHOP_DB)) as db, db:
            db.executemany(
                "UPDATE orders SET region = :region, cents = :cents WHERE id = :id", orders
            )
            totals = db.execute(
                "SELECT region, count(cents), sum(cents) FROM orders GROUP BY 1 ORDER BY 3 DESC"
            ).fetchall()
        for region, count, cents in totals:
            print(f"{region:<10}{count:>6,} orders{cents / 100:>14,.2f}")
        return {region: {"orders": count, "cents": cents} for region, count, cents in totals}

    create_shop() >> read_ids
    ids = read_ids.output.map(lambda row: row[0])
    load_and_report(fetch_order.stream(order_id=ids, concurrency=32))


# The rest is the stand-in for the shop's API, which lives as long as the task that calls it.


class OrdersHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        time.sleep(0.005)  # as if it looked the order up
        order_id = int(self.path.removeprefix("/orders/"))
        region, cents = REGIONS[order_id % len(REGIONS)], 500 + order_id * 7919 % 20_000
        body = json.dumps({"id": order_id, "region": region, "cents": cents}).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class OrdersServer(ThreadingHTTPServer):
    request_queue_size = 64


starting = threading.Lock()


def orders_api():
    with starting:
        return start_orders_api()


@cache
def start_orders_api():
    server = OrdersServer(("127.0.0.1", 0), OrdersHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return urllib3.HTTPConnectionPool("127.0.0.1", server.server_port, maxsize=32, timeout=30)
