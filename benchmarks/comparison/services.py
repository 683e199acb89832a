"""What the real workloads talk to, all on loopback: S3, a web server, PostgreSQL and a Python."""

import json
import logging
import threading
import venv
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

from tests.support import aws, servers


@dataclass(frozen=True)
class Services:
    connections: dict[str, dict]
    """By their ids, with the fields of the REST API."""
    env: dict[str, str]


class _Counter(BaseHTTPRequestHandler):
    """Answers `/after/4` with 5."""

    def do_GET(self):
        body = str(int(self.path.removeprefix("/after/")) + 1).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def running(folder):
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    venv.create(folder / "external", symlinks=True)
    with (
        aws.Aws() as s3,
        servers.Postgres(durable=True) as postgres,
        ThreadingHTTPServer(("127.0.0.1", 0), _Counter) as web,
    ):
        s3.client("s3").create_bucket(Bucket="benchmark")
        with psycopg.connect(postgres.url()) as connection:
            connection.execute("CREATE TABLE counts (n integer)")
        connections = {
            "benchmark_s3": {
                "conn_type": "aws",
                "login": aws.KEY,
                "password": aws.SECRET,
                "extra": json.dumps({"endpoint_url": s3.url, "region_name": aws.REGION}),
            },
            "benchmark_http": {"conn_type": "http", "host": "127.0.0.1", "port": web.server_port},
            "benchmark_postgres": {
                "conn_type": "postgres",
                "host": "127.0.0.1",
                "port": postgres.port,
                "login": "turbofan",
                "password": servers.PASSWORD,
                "schema": "postgres",
            },
        }
        env = s3.env | {"BENCHMARK_PYTHON": str(folder / "external/bin/python")}
        threading.Thread(target=web.serve_forever, daemon=True).start()
        try:
            yield Services(connections, env)
        finally:
            web.shutdown()
