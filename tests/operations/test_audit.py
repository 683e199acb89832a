"""The audit log and API tokens, through the three faces of one real server."""

import json

import pytest

from tests.support.commands import Commands
from tests.support.product import PASSWORD, Product
from tests.support.rest import Rest
from tests.support.web import Visitor, serve_dags
from turbofan import clock
from turbofan.store.tables.access import api_tokens

DAGS = """
    from airflow.sdk import DAG
    from airflow.providers.standard.operators.empty import EmptyOperator

    with DAG("watched", is_paused_upon_creation=False):
        EmptyOperator(task_id="first") >> EmptyOperator(task_id="second")
"""
SECRET = "hunter2-of-the-audit"
TOKENS = "/api/turbofan/tokens"


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
)
def shared_product(request, tmp_path_factory):
    url = "" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with Product(tmp_path_factory.mktemp("audit")) as product:
        product.env["TURBOFAN_DATABASE_URL"] = url
        yield product


@pytest.fixture(scope="module")
def server(shared_product):
    return serve_dags(shared_product, DAGS, "watched")


@pytest.fixture(scope="module")
def rest(server):
    return Rest.log_in(server.url, "admin", PASSWORD)


@pytest.fixture(scope="module")
def ui(server):
    return Visitor.of(server)


@pytest.fixture(scope="module")
def cli(shared_product):
    shared_product.env["LOGNAME"] = "shell-user"
    return Commands(shared_product)


@pytest.fixture
def news(rest):
    """Gives the entries that are new since the test began, without their ids and times."""
    began = clock.now().isoformat()

    def read(**query):
        entries = rest.get("eventLogs", after=began, limit=100, **query)["event_logs"]
        assert SECRET not in json.dumps(entries)
        return [(e["event"], e["owner"], json.loads(e["extra"])) for e in entries]

    return read


def test_each_face_records_what_is_done_to_a_run(rest, ui, cli, news):
    conf = json.dumps({"key": SECRET})
    rest.trigger("watched", "rest_api", conf=json.loads(conf), note=SECRET)
    ui.submit("/dags/watched/trigger", run_id="ui", conf=conf, note=SECRET, undated="on")
    cli("dags", "trigger", "watched", "-r", "cli", "-c", conf)

    def settle():
        for face in ("rest_api", "ui", "cli"):
            rest.wait(f"dags/watched/dagRuns/{face}")

    settle()
    rest.post("dags/watched/dagRuns/rest_api/clear", {"dry_run": False})
    ui.submit("/dags/watched/runs/ui/clear")
    cli("dags", "clear", "watched", "--run-id", "cli", "--yes")
    settle()
    rest.patch("dags/watched/dagRuns/rest_api/taskInstances/second", {"new_state": "failed"})
    ui.submit("/dags/watched/runs/ui/mark", task="second", state="failed")
    cli("tasks", "mark", "watched", "second", "cli", "failed")

    cleared = {"instances": 2, "tasks": ["first", "second"]}
    for face, owner in (("rest_api", "admin"), ("ui", "admin"), ("cli", "shell-user")):
        assert news(run_id=face) == [
            ("trigger_run", owner, {"via": face}),
            ("clear", owner, {"via": face} | cleared),
            ("mark_tasks", owner, {"via": face, "state": "failed", "instances": 1}),
        ]
    page = ui.get("/dags/watched/runs/cli/events")
    assert page.count("shell-user <span") == 3 and "Mark tasks" in page
    listed = cli.json("audit", "--run-id", "ui")
    assert [(entry["event"], entry["task_id"]) for entry in listed] == [
        ("mark_tasks", "second"),
        ("clear", None),
        ("trigger_run", None),
    ]


def test_a_dry_run_or_a_refused_change_leaves_no_entry(rest, cli, news):
    run = rest.wait(rest.trigger("watched", "once"))
    rest.post("dags/watched/dagRuns", {"logical_date": None, "dag_run_id": "once"}, 409)
    rest.post(f"{run}/clear", {"dry_run": True})
    cli.refusal("variables", "delete", "missing")
    rest.delete(run)

    assert [event for event, *_ in news(run_id="once")] == ["trigger_run", "delete_runs"]
    assert len(news()) == 2


def test_administration_is_recorded_by_name_and_shown_to_admins_alone(server, rest, ui, cli, news):
    cli("variables", "set", "plain", SECRET, "--description", SECRET)
    rest.patch("variables/plain", {"key": "plain", "value": SECRET + "2"})
    ui.submit("/variables/delete", name="plain")
    rest.post("connections", {"connection_id": "db", "conn_type": "x", "password": SECRET}, 201)
    cli("users", "add", "vera", "--password", SECRET)
    cli("pools", "set", "small", "2", SECRET)
    rest.patch("pools/small", {"slots": 3})
    ui.submit("/pools/delete", pool="small")
    cli("dags", "pause", "watched")
    ui.submit("/dags/watched/pause")
    Rest(server.url).post("/auth/token", {"username": SECRET, "password": "x"}, 401)
    Rest(server.url).post("/auth/token", {"username": "vera", "password": "x"}, 401)
    viewer = Rest.log_in(server.url, "vera", SECRET)

    public = ["set_pool", "edit_pool", "delete_pool", "pause_dag", "unpause_dag"]
    assert [(event, extra.get("name")) for event, _, extra in news(excluded_events=public)] == [
        ("add_variable", "plain"),
        ("edit_variable", "plain"),
        ("delete_variable", "plain"),
        ("add_connection", "db"),
        ("add_user", "vera"),
        *[("sign_in_refused", None)] * 2,
        ("sign_in", None),
    ]
    assert [owner for _, owner, _ in news(event_prefix_pattern="sign_in")] == [None, "vera", "vera"]
    assert viewer.column("eventLogs", "event", order_by="-id", limit=5) == public[::-1]
    (hidden,) = rest.column("eventLogs", "event_log_id", event="add_connection")
    assert rest.get(f"eventLogs/{hidden}")["owner"] == "admin"
    viewer.get(f"eventLogs/{hidden}", 404)
    assert "Add connection" in ui.get("/events?q=add+conn")
    page = Visitor.of(server, "vera", SECRET).get("/events")
    assert "Delete pool" in page and "Add connection" not in page and "Sign in<" not in page


def test_a_token_acts_with_its_role_until_any_face_revokes_it(server, rest, ui, cli, news):
    page = ui.post("/tokens/new", name="ui", role="operator").text
    texts = {
        "ui": page.split('aria-label="Token" value="')[1].split('"')[0],
        "cli": cli("tokens", "create", "cli", "--role", "operator").strip(),
        "api": rest.post(TOKENS, {"name": "api", "role": "operator"}, 201)["token"],
    }
    for name, text in texts.items():
        script = Rest(server.url, text)
        script.patch("dags/watched", {"is_paused": False})
        script.get("variables", 403)
        assert news(owner=f"token:{name}") == [
            ("unpause_dag", f"token:{name}", {"via": "rest_api"})
        ]

    listed = rest.get(TOKENS)["tokens"]
    assert [token["name"] for token in listed if token["last_used_at"]] == ["api", "cli", "ui"]
    shown = json.dumps([listed, news()]) + ui.get("/tokens") + cli("tokens", "list")
    assert not any(text in shown for text in texts.values())

    cli("tokens", "revoke", "ui")
    rest.delete(f"{TOKENS}/cli")
    ui.submit("/tokens/revoke", name="api")
    for text in texts.values():
        Rest(server.url, text).get("dags", 401)
    assert len(news(event="create_token")) == len(news(event="revoke_token")) == 3


def test_a_token_expires_and_its_text_is_not_stored(shared_product, server, rest):
    made = rest.post(TOKENS, {"name": "brief", "expires_in_days": 1}, 201)
    script = Rest(server.url, made["token"])
    assert script.http.get("/metrics").status_code == 200

    with shared_product.database.write() as connection:
        assert made["token"] not in str(connection.execute(api_tokens.select()).all())
        connection.execute(api_tokens.update().values(expires_at=clock.now()))

    script.get("dags", 401)


def test_a_wrong_request_for_a_token_says_why(rest, ui, cli):
    cli("tokens", "create", "taken")

    assert "exists" in rest.post(TOKENS, {"name": "taken"}, 409)["detail"]
    assert "exists" in ui.post("/tokens/new", name="taken", role="viewer").text
    assert "1 to 200 letters" in cli.refusal("tokens", "create", "a/b")
    assert "1 to 3,650 days" in cli.refusal("tokens", "create", "x", "--expires-in-days", "0")
    assert "no API token" in cli.refusal("tokens", "revoke", "missing")


def test_db_clean_deletes_old_entries_and_records_that_it_did(product):
    cli = Commands(product)
    cli("variables", "set", "old", "1")
    cutoff = clock.now().isoformat()
    cli("variables", "set", "new", "1")
    clean = ("db", "clean", "--clean-before-timestamp", cutoff)

    assert "1 line of the audit log" in cli(*clean, "--dry-run")
    assert "Nothing was changed" in cli.refusal(*clean, input="n\n")
    cli(*clean, "--dag-ids", "other", "--yes")
    assert len(cli.json("audit")) == 2

    cli(*clean, "--yes")
    assert [entry["details"] for entry in cli.json("audit")] == [{"count": 1}, {"name": "new"}]


def test_db_copy_takes_the_tokens_and_the_audit_log_along(product, tmp_path):
    cli = Commands(product)
    cli("tokens", "create", "kept")
    copy = {"TURBOFAN_DATABASE_URL": f"sqlite:///{tmp_path}/copy.db"}

    cli("db", "copy", *copy.values())

    assert product.cli("tokens", "revoke", "kept", env=copy).returncode == 0
    entries = json.loads(product.cli("audit", "-o", "json", env=copy).stdout)
    assert [entry["event"] for entry in entries] == ["revoke_token", "create_token"]
