"""Read user ids from a database, and fetch each user's devices from Microsoft Graph.

    pip install apache-airflow-providers-microsoft-azure
    turbofan run examples/graph_devices.py

`MSGraphAsyncOperator` defers once for each page of a reply. With `.expand()` every user would be
a task instance and every page a new process. Here 32 users at a time share one event loop.

Graph and its login service are stand-ins on loopback, so nothing is sent to Microsoft. For the
real thing, remove `on_execute_callback` and name a connection of your own. Azure's client caches no
token of a login service that has a port number, so here it logs in for every page.
"""

import ipaddress
import json
import os
import re
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.microsoft.azure.operators.msgraph import MSGraphAsyncOperator
from airflow.sdk import DAG, task
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOME = Path(os.environ.get("TURBOFAN_HOME") or "~/.turbofan").expanduser().absolute()
TOKEN = "stand-in-token"

os.environ["AIRFLOW_CONN_STAFF_DB"] = json.dumps({"conn_type": "sqlite", "host": ":memory:"})

with DAG(
    "graph_devices",
    description="Paged Microsoft Graph replies for 200 users, in one task",
    doc_md=__doc__,
    tags=["example"],
    params={"users": 200},
) as dag:
    user_ids = SQLExecuteQueryOperator(
        task_id="user_ids",
        conn_id="staff_db",
        sql="""
            WITH RECURSIVE staff(id) AS (
                SELECT 1 UNION ALL SELECT id + 1 FROM staff WHERE id < {{ params.users | int }}
            )
            SELECT id FROM staff
        """,
    )

    devices = MSGraphAsyncOperator.partial(
        task_id="devices",
        conn_id="graph_stand_in",
        url="users/{userId}/registeredDevices",
        retries=2,
        retry_delay=1,
        on_execute_callback=lambda context: start_graph(),
    ).stream(path_parameters=user_ids.output.map(lambda row: {"userId": row[0]}), concurrency=32)

    @task
    def report(pages_by_user):
        counts = [sum(len(page["value"]) for page in pages) for pages in pages_by_user]
        print(f"{len(counts):,} users have {sum(counts):,} devices")
        return {"users": len(counts), "devices": sum(counts)}

    report(devices.output)


# The rest is the stand-in, which lives as long as the task that calls it.


class GraphHandler(BaseHTTPRequestHandler):
    """Gives user N between two and four pages, of two devices each."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})

    def do_GET(self):
        match = re.fullmatch(r"(/v1.0/users/(\d+)/registeredDevices)(?:\?page=(\d+))?", self.path)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {"error": {"code": "InvalidAuthenticationToken"}})
        if not match:
            return self.reply(404, {"error": {"code": "Request_ResourceNotFound"}})
        user, page = int(match[2]), int(match[3] or 1)
        body = {"value": [{"id": f"{user}-{page}-{side}"} for side in "ab"]}
        if page < 2 + user % 3:
            body["@odata.nextLink"] = f"https://{self.headers['Host']}{match[1]}?page={page + 1}"
        return self.reply(200, body)

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


class GraphServer(ThreadingHTTPServer):
    request_queue_size = 128


def start_graph():
    server = GraphServer(("127.0.0.1", 0), GraphHandler)
    address = f"127.0.0.1:{server.server_port}"
    certificate = HOME / "examples" / f"graph-{server.server_port}.pem"
    certificate.parent.mkdir(parents=True, exist_ok=True)
    certificate.write_bytes(self_signed_certificate())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    # Without `schema`, `host` and `authority`, the provider would talk to Microsoft.
    os.environ["AIRFLOW_CONN_GRAPH_STAND_IN"] = json.dumps(
        {
            "conn_type": "msgraph",
            "schema": "https",
            "host": address,
            "login": "example-client",
            "password": "example-secret",
            "extra": {
                "tenant_id": "example",
                "authority": address,
                "allowed_hosts": "127.0.0.1",
                "scopes": f"https://{address}/.default",
                "verify": str(certificate),
                "disable_instance_discovery": True,
                "trust_env": False,
            },
        }
    )


def self_signed_certificate():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "127.0.0.1")])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)
