"""Secrets are planted everywhere, and then every page and route is searched for them."""

import hashlib
import itertools
import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest
from sqlalchemy import select

from tests.support.product import PASSWORD, Product
from tests.support.rest import Rest
from tests.support.servers import Redis
from tests.support.waiting import wait_for
from tests.support.web import Visitor
from turbofan.service.app import create_app
from turbofan.store.access import users
from turbofan.store.access.users import Role
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import get_run
from turbofan.store.queries.taskdata import XCOM_ENTRIES
from turbofan.store.secrets import connections, variables
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.variables import Variable
from turbofan.store.tables import metadata
from turbofan.store.tables.taskdata import rendered_fields
from turbofan.store.tasks.logs import log_file
from turbofan.store.tasks.taskdata import Owner, put_rendered_fields
from turbofan.web import pages, urls

MARK = "HUSH"
"""No escaping changes it, and each part of a secret has it, so that any spelling is found."""
RUN = "dags/careless/dagRuns/planted"
QUERIES = {"interval": 1, "result": "source", "deserialize": True, "stringify": True}
ENDLESS = ("/ui/events",)


def secret(name):
    return f"""{MARK}{name[:3]} p@ss/w:rd?&=+%20 "it's" \\ {MARK}üß€\n{MARK} {name} HSUH"""


def plant(product):
    """Returns the settings of the back ends."""
    config = {"db": {"password": secret("json")}}
    vaulted = {"conn_type": "http", "host": f"https://me:{MARK}host@h", "password": secret("conn")}
    backends = {
        "WORKERS__SECRETS_BACKEND": {"vault_token": secret("worker's")},
        "SECRETS__BACKEND": {
            "vault_token": "The worker's back end comes first.",
            "vault_config": json.dumps({"token": secret("server's")}),
            "vaulted": json.dumps(vaulted),
            "for_trigger": json.dumps({"conn_type": "http", "password": secret("trigger")}),
        },
    }
    stored = [
        Variable("api_token", secret("variable")),
        Variable("config", json.dumps(config)),
        Variable("vault_config", "The store comes last."),
    ]
    extra = json.dumps({"api_key": secret("extra"), "nested": {"a": 1}})
    database = product.database
    with database.write() as connection:
        variables.put(connection, database.cipher, stored)
        conn = Conn("db", "generic", host="h", login="me", password=secret("db"), extra=extra)
        connections.put(connection, database.cipher, [conn])
        for role in (Role.VIEWER, Role.OPERATOR):
            users.add_user(connection, role.value, role, PASSWORD)
    settings = {"PYTHONPATH": str(product.dags)}
    for name, values in backends.items():
        (file := product.folder / f"{name}.json").write_text(json.dumps(values))
        settings[f"AIRFLOW__{name}"] = "backends.FileBackend"
        settings[f"AIRFLOW__{name}_KWARGS"] = json.dumps({"path": str(file)})
    return settings


@pytest.fixture(scope="module", params=["local", "remote"])
def site(request, tmp_path_factory):
    """A server on which the careless DAG has run, triggered from the form."""
    with ExitStack() as stack:
        settings = {}
        if request.param == "remote":
            settings["TURBOFAN_BROKER_URL"] = stack.enter_context(Redis()).url
            settings["TURBOFAN_WORKER_TOKEN"] = "the-token-of-the-workers"
        product = stack.enter_context(Product(tmp_path_factory.mktemp("server")))
        shutil.copytree(Path(__file__).with_name("dags"), product.dags, dirs_exist_ok=True)
        settings |= plant(product)
        executor = "celery" if request.param == "remote" else "local"
        server = product.serve(env=settings | {"TURBOFAN_EXECUTOR": executor})
        if request.param == "remote":
            machine = stack.enter_context(Product(tmp_path_factory.mktemp("worker")))
            # Only the server knows of `[secrets] backend`.
            own = {name: value for name, value in settings.items() if "__SECRETS__" not in name}
            machine.start("worker", "--server", server.url, env=own)
        admin = Rest.log_in(server.url, "admin", PASSWORD)
        wait_for(lambda: len(admin.column("dags", "dag_id")) == 2, what="the DAGs")
        admin.patch("dags/next", {"is_paused": False})
        typed = {"param.pin": secret("pin"), "param.api_key": secret("key"), "unpause": "on"}
        operator = Visitor.of(server, "operator")
        operator.submit("/dags/careless/trigger", run_id="planted", **typed)
        admin.wait(RUN, "failed")
        ended = lambda: admin.column("dags/next/dagRuns", "state") == ["success"] * 2  # noqa: E731
        wait_for(ended, what="the runs that it starts")
        server.product, server.admin = product, admin
        yield server


def addresses(product):
    """Each route of the application, with each run, task and key that it can show."""
    with product.database.read() as connection:
        instances, xcoms = INSTANCES.fetch(connection), XCOM_ENTRIES.fetch(connection)
    things = [
        {"dag_id": each.dag_id, "run_id": each.run_id, "task_id": each.task_id, "key": key}
        for each in instances
        for key in ["note", *(x.key for x in xcoms if x.ref == each.ref)]
    ]
    main = next(t for t in things if (t["task_id"], t["key"]) == ("source", "return_value"))
    routes = [*create_app(product.database).routes, *(r for p in pages.ROUTERS for r in p.routes)]
    for route in routes:
        if route.path in ENDLESS or not hasattr(route, "dependant"):
            continue
        taken = {parameter.alias for parameter in route.dependant.query_params}
        for method in getattr(route, "methods", ()):
            reads_one_task = method == "GET" and "map_index" not in route.param_convertors
            for thing in things if reads_one_task else [main]:
                values = {name: urls.segment(thing.get(name, 1)) for name in route.param_convertors}
                query = {name: value for name, value in (thing | QUERIES).items() if name in taken}
                yield method, route.path_format.format(**values), tuple(query.items())


def leaks(text):
    return re.findall(rf".{{0,60}}(?:{MARK}|HSUH).{{0,30}}", text)


def test_tasks_get_the_real_values_and_so_does_an_admins_program(site):
    names = ("db", "variable", "json", "pin", "key", "worker's", "conn")
    digest = hashlib.sha256(repr([secret(name) for name in names]).encode()).hexdigest()
    assert site.admin.states(RUN) == {"fails": "failed"} | dict.fromkeys(
        ("source", "item", "gather", "waits", "hands_on"), "success"
    )
    for task_id in ("source", "fails"):
        assert (
            site.admin.get(f"{RUN}/taskInstances/{task_id}/xcomEntries/digest")["value"] == digest
        )
    values = site.admin.get(f"{RUN}/taskInstances/source/xcomEntries/return_value")["value"]
    assert json.loads(values[-1]) == {"token": secret("server's")}
    assert site.admin.get(RUN)["conf"]["pin"] == secret("pin")


def test_logs_causes_and_rendered_fields_are_masked_before_they_are_stored(site):
    product = site.product
    with product.database.read() as connection:
        stored = [
            str(connection.execute(select(*columns)).all())
            for columns in (
                rendered_fields.c,
                metadata.tables["failed_items"].c,
                metadata.tables["task_instances"].c["cause",],
            )
        ]
    logs = product.cli("tasks", "logs", "careless", "fails", "planted").stdout
    files = "".join(file.read_text() for file in product.home.glob("logs/**/*.log"))
    assert all("***" in text for text in (*stored, logs))
    assert leaks("\n".join([*stored, logs, files, site.output.read_text()])) == []


def test_a_search_cannot_spell_a_secret_out(site):
    viewer = Rest.log_in(site.url, "viewer", PASSWORD)
    runs = "dags/careless/dagRuns"
    assert site.admin.column(runs, "dag_run_id", conf_contains=MARK) == ["planted"]
    assert viewer.column(runs, "dag_run_id", conf_contains=MARK) == []
    assert viewer.column(runs, "dag_run_id", conf_contains="api_key") == ["planted"]
    viewer.get(runs, 403, order_by="conf")


def test_an_admins_pages_show_no_secret_either(site):
    admin = Visitor.of(site)
    task = "/dags/careless/runs/planted/tasks/source"
    for path in (
        "/variables",
        "/connections",
        f"{task}/xcom",
        "/dags/careless/runs/planted/details",
    ):
        assert leaks(admin.get(path)) == []
    for path in ("/variables/edit?key=harmless", "/connections/edit?conn_id=db"):
        assert leaks(admin.get(path)) == []


def test_what_the_first_release_stored_unmasked_is_masked_when_it_is_shown(site):
    """It knew neither a password's URL-encoded spelling nor one inside a JSON Variable."""
    text = f"generic:{quote(secret('db'), safe='')} {json.dumps(secret('json'))}"
    database = site.product.database
    with database.write() as connection:
        run = get_run(connection, "careless", "planted").id
        put_rendered_fields(connection, Owner(run, "hands_on", -1), {"old": text})
    with log_file(database, "careless", "planted", "hands_on", -1, 1).open("a") as log:
        print(json.dumps({"event": f"old {text}"}), file=log)
    shown, viewer = 'generic:*** "***"', Visitor.of(site, "viewer")
    assert site.admin.get(f"{RUN}/taskInstances/hands_on")["rendered_fields"] == {"old": shown}
    page = "/dags/careless/runs/planted/tasks/hands_on"
    assert (
        json.loads(viewer.get(f"{page}/log/download").splitlines()[-1])["event"] == f"old {shown}"
    )
    assert "generic:" in viewer.get(f"{page}/log?q=generic:")
    assert "generic:" not in viewer.get(f"{page}/log?q=generic:{MARK}")


def test_no_page_or_route_shows_a_secret_to_a_viewer_or_an_operator(site):
    # What changes or deletes things comes last.
    order = ["GET", "PATCH", "PUT", "POST", "DELETE"]
    walk = sorted(dict.fromkeys(addresses(site.product)), key=lambda each: order.index(each[0]))
    roles = ["viewer", "operator"]
    clients = {
        role: (Rest.log_in(site.url, role, PASSWORD).http, Visitor.of(site, role)) for role in roles
    }
    found, with_masks = {}, set()
    for (method, path, query), role in itertools.product(walk, clients):
        api, visitor = clients[role]
        api.event_hooks = {}
        if path.startswith(("/api/", "/auth/", "/metrics")):
            reply = api.request(method, path, params=query, json=None if method == "GET" else {})
        elif method == "GET":
            reply = visitor.client.get(path)
        else:
            reply = visitor.client.post(path, data={"csrf": visitor.csrf * (path != "/logout")})
        assert reply.status_code != 500, (method, path)
        if leaked := leaks(reply.text):
            found[role, method, path] = leaked[0]
        if "***" in reply.text:
            with_masks.add(path.rpartition("/")[2])
    assert found == {}
    # The walk did reach the places to which the secrets went.
    assert with_masks >= {
        *("xcom", "rendered_templates", "failed_items", "details", "download"),
        *("return_value", "session_token", "note", "taskInstances", "failedItems", "planted"),
        *("events", "wait", "1"),
    }
