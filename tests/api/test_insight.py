"""Turbofan's own routes, health and metrics."""

from datetime import timedelta

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from tests.support.product import PASSWORD
from tests.support.rest import Rest
from tests.support.waiting import wait_for
from turbofan import clock
from turbofan.procs.identity import ProcessId
from turbofan.service.app import create_app
from turbofan.store.access import users
from turbofan.store.cluster import lease

OURS = "/api/turbofan"


def metrics(url):
    reply = Rest(url).http.get("/metrics", auth=("admin", PASSWORD)).raise_for_status()
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }


def test_a_task_that_waits_for_a_pool_is_explained_everywhere(rest, rest_server):
    rest.post("pools", {"name": "gate", "slots": 0}, 201)
    run = rest.wait(rest.trigger("gated", "explained"), "running")

    waiting = {w["task_id"]: w for w in rest.get(f"{OURS}/dags/gated/why")["waiting"]}

    reason = waiting["first"]["reason"]
    assert reason["pool"] == "gate" and "pool 'gate'" in reason["text"]
    assert (waiting["last"]["state"], waiting["last"]["reason"]["kind"]) == (None, "upstream")
    assert rest.get(f"{run}/taskInstances/first/dependencies")["dependencies"] == [
        {"name": reason["kind"], "reason": reason["text"]}
    ]
    assert rest.get(f"{OURS}/pools/gate")["waiters"][0]["ref"]["run_id"] == "explained"
    assert rest.get("pools/gate")["scheduled_slots"] == 1
    assert metrics(rest_server.url)["turbofan_pool_waiting_tasks", "gate"] == 1

    rest.patch("pools/gate", {"slots": 1})
    rest.wait(run)
    assert rest.get(f"{OURS}/dags/gated/why", run_id="explained")["waiting"] == []
    assert rest.get(f"{run}/taskInstances/first/dependencies")["dependencies"] == []
    rest.get(f"{OURS}/dags/nowhere/why", 404)


def test_a_pool_that_is_only_named_is_in_our_list_and_not_in_airflows(rest):
    pools = {pool["name"]: pool["settings"] for pool in rest.get(f"{OURS}/pools")["pools"]}

    assert pools["absent"] is None
    assert "absent" not in rest.column("pools", "name")
    rest.get("pools/absent", 404)


def test_start_up_figures_are_those_of_the_log(rest, etl_run):
    flaky = f"{etl_run}/taskInstances/flaky"

    reply = rest.get(f"{OURS}/{flaky}/startup")

    assert [found["try_number"] for found in reply["tries"]] == [1, 2]
    for found in reply["tries"]:
        line = rest.get(f"{flaky}/logs/{found['try_number']}")["content"][0]
        for field in ("queued_ms", "spawn_ms", "bundle_prepare_ms", "dag_file_parse_ms"):
            assert found[field] == pytest.approx(line[field], abs=1)
        assert found["warm"] == line["warm"]
    assert reply["verdict"]
    assert rest.get(f"{OURS}/{etl_run}/startup", task_id="square")["total_entries"] == 3


def test_metrics_count_runs_waits_and_start_up(rest_server, etl_run):
    found = metrics(rest_server.url)

    assert found["turbofan_scheduler_up",] == 1
    assert found["turbofan_pool_slots", "default_pool"] == 128
    assert found["turbofan_runs_finished_total", "success"] >= 1
    assert found["turbofan_task_duration_seconds_count",] >= 6
    assert found["turbofan_task_wait_seconds_count",] >= 6
    assert found["turbofan_task_startup_seconds_count", "dag_file_parse"] >= 7


def test_failed_items_are_listed_and_run_again(rest, tmp_path):
    run = rest.wait(rest.trigger("items", "mended", conf={"flag": str(tmp_path / "flag")}))
    stream = f"{OURS}/{run}/taskInstances/fetch/stream"
    total = f"{run}/taskInstances/total/xcomEntries/return_value"

    progress = rest.get(stream)
    assert (progress["total"], progress["succeeded"], progress["failed"]) == (6, 4, 2)
    assert rest.column(f"{stream}/failedItems", "item") == [2, 4]
    assert "page 4 is broken" in rest.column(f"{stream}/failedItems", "error", offset=1)[0]
    assert rest.get(total)["value"] == 9
    keys = rest.column(f"{run}/taskInstances/fetch/xcomEntries", "key")
    assert keys == ["failed_items", "return_value"]
    log = rest.get(f"{OURS}/{run}/taskInstances/fetch/logs/1", item=2)["content"]
    assert {line["item"] for line in log} == {2}

    (tmp_path / "flag").touch()
    assert rest.post(f"{stream}/retryFailedItems", {})["total_entries"] == 2
    rest.wait(run)

    assert rest.get(total)["value"] == 15
    assert rest.get(f"{stream}/failedItems")["total_entries"] == 0
    rest.get(f"{OURS}/{run}/taskInstances/total/stream", 404)


def test_a_server_is_healthy_and_lists_its_worker(rest, rest_server):
    def statuses():
        return {part["status"] for part in Rest(rest_server.url).get("monitor/health").values()}

    wait_for(lambda: statuses() == {"healthy"})
    assert rest.column(f"{OURS}/workers", "kind") == ["server"]
    assert rest.get("version")["version"].startswith("3.3.")


@pytest.mark.parametrize(
    ("serving", "age_s", "status"),
    [
        (None, 0, "unhealthy"),
        (False, 0, "unhealthy"),
        (True, 60, "unhealthy"),
        (True, 0, "healthy"),
    ],
    ids=["nobody", "a command", "a frozen server", "a server"],
)
def test_the_scheduler_is_healthy_only_while_a_server_renews_the_lease(
    product, monkeypatch, serving, age_s, status
):
    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    if serving is not None:
        holder = lease.Holder(ProcessId.of(), serving, "127.0.0.1", 0, "")
        with product.database.write() as connection:
            lease.take(connection, lease.read(connection), holder, now - timedelta(seconds=age_s))

    health = TestClient(create_app(product.database)).get("/api/v2/monitor/health").json()

    assert health["scheduler"]["status"] == status
    assert health["metadatabase"]["status"] == "healthy"
    assert health["triggerer"]["status"] == "unhealthy"


def test_without_a_scheduler_reads_work_and_changes_are_refused(product, monkeypatch):
    monkeypatch.setattr("turbofan.scheduler.client.PATIENCE_S", 0)
    users.ensure_admin(product.database)
    app = create_app(product.database)
    token = app.state.auth.login("admin", PASSWORD, "here")
    client = TestClient(app, headers={"Authorization": f"Bearer {token}"})

    assert client.get("/api/v2/dags").status_code == 200
    assert client.post("/api/v2/pools", json={"name": "p", "slots": 1}).status_code == 503
    assert "turbofan_scheduler_up 0.0" in client.get("/metrics").text
