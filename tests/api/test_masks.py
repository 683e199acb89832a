"""A program reads data with its secrets masked, and writes it back."""

import pytest

from tests.support.rest import Rest

SECRET = "s3cret-to-copy"
COPIES = {
    "token": "tok-to-copy",
    "url": "https://me:pw-to-copy@host/path",
    "json": '{"password": "pw-to-copy"}',
    "command": f"load --as {SECRET} --now",
}
ORDINARY = {"title": "*** ALERT ***", "stars": "****", "max_tokens": 512}


@pytest.fixture(scope="module")
def operator(rest, rest_server):
    rest.post("variables", {"key": "copied_token", "value": SECRET}, 201)
    token = rest.post("/api/turbofan/tokens", {"name": "copier", "role": "operator"}, 201)
    yield Rest(rest_server.url, token["token"])
    rest.delete("variables/copied_token")
    rest.delete("/api/turbofan/tokens/copier")


@pytest.fixture(scope="module")
def run(rest):
    """It never starts a task, since its pool does not exist."""
    path = rest.trigger("blocked", "with_secrets", conf=COPIES | ORDINARY)
    yield path
    rest.patch(path, {"state": "failed"})
    rest.delete(path)


@pytest.mark.parametrize("name", COPIES)
def test_a_masked_conf_starts_no_run(operator, run, name):
    conf = {name: operator.get(run)["conf"][name]}
    refusal = operator.post("dags/blocked/dagRuns", {"logical_date": None, "conf": conf}, 400)
    assert f"*** in {name!r} in the conf" in refusal["detail"]


def test_a_conf_with_ordinary_stars_and_counts_can_be_copied(operator, run):
    conf = {name: operator.get(run)["conf"][name] for name in ORDINARY}
    copy = operator.trigger("blocked", "with_stars", conf=conf)
    assert operator.patch(copy, {"state": "failed"})["conf"] == ORDINARY
    operator.delete(copy)


@pytest.mark.parametrize("name", COPIES)
def test_a_masked_xcom_or_state_does_not_replace_the_real_one(rest, operator, run, name):
    task = f"{run}/taskInstances/{min(rest.states(run))}"
    real = {name: COPIES[name], "title": "*** ALERT ***"}
    key = f"entry{list(COPIES).index(name)}"
    rest.post(f"{task}/xcomEntries", {"key": key, "value": real}, 201)
    rest.call("PUT", f"{task}/state-store/{key}", {"value": real}, 204)
    for path in (f"{task}/xcomEntries/{key}", f"{task}/state-store/{key}"):
        operator.patch(path, {"value": operator.get(path)["value"] | {"more": 1}}, 400)
        assert rest.get(path)["value"] == real
        operator.patch(path, {"value": real | {name: "replaced on purpose"}})


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("variables", {"key": "copy_of_token", "value": "***"}),
        ("variables", {"key": "copy", "value": '{"db": {"password": "***"}}'}),
        ("connections", {"password": "***"}),
        ("connections", {"host": "https://me:***@host"}),
        ("connections", {"extra": '{"api_key": "***"}'}),
    ],
)
def test_a_masked_variable_or_connection_cannot_be_copied(rest, path, body):
    named = {"connection_id": "copy", "conn_type": "http"} if path == "connections" else {}
    assert "in place of a secret" in rest.post(path, named | body, 400)["detail"]


def test_a_masked_conf_starts_no_backfill(operator):
    dates = {"from_date": "2020-01-02T00:00:00Z", "to_date": "2020-01-02T00:00:00Z"}
    body = {"dag_id": "daily", "dag_run_conf": {"token": "***"}} | dates
    assert "*** in 'token'" in operator.post("backfills", body, 400)["detail"]
