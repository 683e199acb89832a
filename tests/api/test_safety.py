import codecs
import json
import re
import socket

import jwt
import pytest

from tests.support.product import PASSWORD
from tests.support.rest import Rest, openapi
from turbofan.api.app import ROUTERS
from turbofan.api.routing import MAX_BODY_BYTES, MAX_DATA_BODY_BYTES
from turbofan.store.access import users
from turbofan.store.access.users import Role

ROUTES = [
    (method, re.sub(r"\{[\w:]+\}", "1", route.path))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
]
OPEN = [("POST", "/auth/token/cli"), ("POST", "/auth/token"), ("GET", "/api/v2/monitor/health")]
OPEN += [("GET", "/api/v2/version")]
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def log_in(rest_product, rest_server, request):
    def log_in(role):
        name = f"{role}-{abs(hash(request.node.name))}"
        with rest_product.database.write() as connection:
            users.add_user(connection, name, role, "a password")
        return name, Rest.log_in(rest_server.url, name, "a password")

    return log_in


def allowed(rest, routes):
    """A parameter that no route takes stops each request right after the check of its role."""
    return [
        (method, path)
        for method, path in routes
        if rest.http.request(method, path, params={"stop": 1}).status_code not in (401, 403)
    ]


def test_only_health_and_the_login_are_open(rest_server):
    assert allowed(Rest(rest_server.url), [*ROUTES, ("GET", "/api/v2/nothing")]) == OPEN
    assert not Rest(rest_server.url).http.get("/openapi.json").is_success


def test_each_role_may_do_what_it_should_and_no_more(rest, log_in):
    def is_read(method, path):
        return method == "GET" or path.endswith(("/list", "favorite")) or path.startswith("/auth/")

    def is_admins(method, path):
        return (
            path.startswith(("/api/v2/variables", "/api/v2/connections", "/api/turbofan/tokens"))
            or "/config" in path
            or ("/pools" in path and method != "GET")
            or (method, path) == ("DELETE", "/api/v2/dags/1")
        )

    for_operators = [route for route in ROUTES if not is_admins(*route)]
    assert allowed(rest, ROUTES) == ROUTES
    assert allowed(log_in(Role.OPERATOR)[1], ROUTES) == for_operators
    assert allowed(log_in(Role.VIEWER)[1], ROUTES) == [r for r in for_operators if is_read(*r)]


@pytest.mark.parametrize(
    "change", [lambda c, name: users.set_password(c, name, "a password"), users.delete_user]
)
def test_a_token_ends_when_its_user_changes(rest_product, log_in, change):
    name, viewer = log_in(Role.VIEWER)
    viewer.get("dags")

    with rest_product.database.write() as connection:
        change(connection, name)

    viewer.get("dags", 401)


def test_a_token_that_the_server_did_not_sign_is_refused(rest_server):
    claims = {"sub": "admin", "exp": 2**33}
    for token in ("x", jwt.encode(claims, None, "none"), jwt.encode(claims, "k" * 32, "HS256")):
        Rest(rest_server.url, token).get("dags", 401)


def test_failed_logins_are_throttled_without_locking_others_out(rest_server, log_in):
    name, _ = log_in(Role.VIEWER)
    stranger = Rest(rest_server.url)
    for _ in range(5):
        stranger.post("/auth/token", {"username": name, "password": "wrong"}, 401)

    reply = stranger.http.post("/auth/token", json={"username": name, "password": "a password"})

    assert reply.status_code == 429 and int(reply.headers["Retry-After"]) > 0
    assert stranger.http.get("/metrics", auth=(name, "a password")).status_code == 429
    Rest.log_in(rest_server.url, "admin", PASSWORD)


def test_a_password_opens_the_metrics_alone(rest_server):
    http = Rest(rest_server.url).http

    assert http.get("/metrics", auth=("admin", PASSWORD)).status_code == 200
    assert http.get("/metrics", auth=("nobody", PASSWORD)).status_code == 401
    assert http.get("/api/v2/dags", auth=("admin", PASSWORD)).status_code == 401


def test_of_airflows_parameters_only_those_in_the_docs_are_refused(rest, etl_run):
    """Sends every parameter that Airflow documents for a GET route that we have."""
    ids = {"dag_id": "etl", "dag_run_id": "reference", "task_id": "square", "map_index": 0}
    values = {"date-time": "2024-01-01T00:00:00Z", "string": "x", "boolean": True}
    refused, sent = set(), 0

    def sample(schema):
        schema = schema.get("anyOf", [schema])[0]
        schema = schema.get("items", schema)
        return values.get(schema.get("format"), values.get(schema.get("type"), 1))

    for template, methods in openapi()["paths"].items():
        path = re.sub(r"\{(\w+)\}", lambda match: str(ids.get(match[1], 1)), template)
        if "get" not in methods or "asset" in path.lower():
            continue
        if "has no route" in rest.http.get(path).text:
            continue
        for parameter in methods["get"].get("parameters", []):
            if parameter["in"] == "query":
                sent += 1
                query = {parameter["name"]: sample(parameter["schema"])}
                if "is not supported here" in rest.http.get(path, params=query).text:
                    refused.add("job dates" if path.endswith("/jobs") else parameter["name"])

    assert sent > 200
    assert refused == {
        "executor",
        "job dates",
        "partition_date_gte",
        "partition_date_lte",
        "partition_key_pattern",
        "partition_key_prefix_pattern",
        "timetable_type",
    }


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ({"limit": 10_001}, 422, "10000"),
        ({"limit": -1}, 422, "greater than or equal to 0"),
        ({"offset": 10**30}, 422, "less than"),
        ({"order_by": "id; DROP TABLE runs"}, 400, "Cannot order by"),
        ({"state": "sleeping"}, 422, "queued"),
        ({"run_after_gte": "yesterday"}, 422, "datetime"),
        ({"run_id_pattern": ["a", "b"]}, 422, "one value"),
        ({"run_id_pattern": "a|" * 101}, 400, "at most 100"),
        ({"run_id_pattern": "a\0"}, 400, "NUL"),
        ({"execution_date_gte": "2024-01-01"}, 400, "not supported"),
    ],
)
def test_a_bad_parameter_is_refused_with_its_cause(rest, query, status, cause):
    assert cause in json.dumps(rest.get("dags/etl/dagRuns", status, **query))


def test_a_page_is_cut_to_the_maximum_as_in_airflow(rest):
    entities = [{"key": f"many{n:03}", "value": ""} for n in range(101)]
    rest.patch("variables", {"actions": [{"action": "create", "entities": entities}]})

    page = rest.get("variables", variable_key_prefix_pattern="many", limit=1000)

    assert (len(page["variables"]), page["total_entries"]) == (100, 101)
    assert len(rest.column("variables", "key", variable_key_prefix_pattern="many")) == 50


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("/api/v2/dags/etl/dagRuns", MAX_BODY_BYTES),
        ("/api/v2/dags/etl/dagRuns/r/taskInstances/t/xcomEntries", MAX_DATA_BODY_BYTES),
    ],
)
def test_a_large_body_is_refused_before_it_is_sent(rest, path, limit):
    url, token = rest.http.base_url, rest.http.headers["Authorization"]
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: {token}\r\n"
    with socket.create_connection((url.host, url.port), timeout=60) as sock:
        sock.sendall(f"{head}Content-Length: {limit + 1}\r\nConnection: close\r\n\r\n".encode())
        reply = sock.makefile().read()

    assert reply.startswith("HTTP/1.1 413") and f"{limit:,} bytes" in reply


def test_a_large_body_of_unstated_length_is_refused(rest):
    chunks = iter([b" " * MAX_BODY_BYTES, b"{}"])

    assert rest.http.post("/api/v2/pools", content=chunks, headers=JSON).status_code == 413


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"[]",
        b'{"key": "k", "value": NaN}',
        b'{"key": "k", "value": "\\ud800"}',
        b'{"key": "k", "value": "\xff"}',
        b'{"key": "k\\u0000", "value": ""}',
        b'{"key": "k", "value": ' + b"[" * 100 + b"]" * 100 + b"}",
        b"[" * 100_000,
    ],
    ids=lambda content: repr(content[:32]),
)
def test_a_body_that_cannot_be_stored_is_refused(rest, content):
    assert rest.http.post("/api/v2/variables", content=content, headers=JSON).status_code == 422


def test_a_body_may_start_with_a_byte_order_mark(rest):
    content = codecs.BOM_UTF8 + b'{"key": "saved",\r\n"value": "on Windows"}\r\n'

    reply = rest.http.post("/api/v2/variables", content=content, headers=JSON)

    assert reply.json()["value"] == "on Windows"


def test_an_id_cannot_lead_to_another_file(rest, etl_run):
    for task_id in ("..%2F..%2F..%2F..%2Ffernet.key", "%2e%2e"):
        assert rest.http.get(f"/api/v2/{etl_run}/taskInstances/{task_id}/logs/1").status_code == 404


def test_a_route_that_turbofan_lacks_says_so(rest, etl_run):
    assert "has no route" in rest.get("nothing", 404)["detail"]
    assert "not support DELETE" in rest.delete(f"{etl_run}/taskInstances/flaky", 405)["detail"]
    rest.post("connections/test", {"connection_id": "c", "conn_type": "http"}, 403)
