import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.mail import Mailbox, mail_server
from tests.support.product import Product, Server
from tests.support.service import Service
from tests.support.web import Visitor

PROJECT = Path(__file__).with_name("project")


@dataclass
class Site:
    product: Product
    service: Service
    server: Server
    mailbox: Mailbox
    visitor: Visitor

    def get(self, path, **query):
        reply = self.server.api.get(path, params=query)
        assert reply.is_success, reply.text
        return reply.json()

    def start(self, dag_id, **options):
        self.service.deploy(dag_id)
        return self.service.trigger(dag_id, **options)

    def cli_json(self, *args):
        done = self.product.cli(*args, "-o", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def notes(self, name):
        file = self.product.folder / f"{name}.notes"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """One server for all the DAGs of `project`."""
    with mail_server() as mailbox, Product(tmp_path_factory.mktemp("alerts")) as product:
        product.env |= mailbox.settings | {
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(PROJECT / "plugins"),
            "AIRFLOW_VAR_LATE_S": "2",
            "NOTES": str(product.folder),
        }
        for file in PROJECT.glob("*.py"):
            product.write(file.name, file.read_text())
        service, server = Service(product), product.serve()
        yield Site(product, service, server, mailbox, Visitor.of(server))
