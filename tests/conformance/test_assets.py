"""Assets schedule DAGs, and carry extras from the tasks that update them."""

import pytest

from tests.support import replay
from tests.support.engines import ENGINES, running, states, values

DAGS = """
    import os
    import time
    from datetime import UTC, datetime

    from airflow.sdk import DAG, Asset, AssetAlias, Metadata, task
    from airflow.sdk import AssetOrTimeSchedule, CronTriggerTimetable
    from airflow.sdk.exceptions import AirflowSkipException

    names = "a b c orders failed skipped held timed paused named made stateful"
    assets = {name: Asset(name, uri=f"test://{name}", extra={"of": name}) for name in names.split()}
    alias = AssetAlias("exports")


    @task
    def seen(triggering_asset_events):
        events = (event for each in triggering_asset_events.values() for event in each)
        in_order = sorted({event.timestamp: event for event in events}.items())
        return [[e.asset.name, e.extra.get("n"), e.source_task_id] for _, e in in_order]


    def consumer(dag_id, schedule, **options):
        with DAG(dag_id, schedule=schedule, **{"is_paused_upon_creation": False, **options}) as dag:
            seen()
        return dag


    with DAG("producer", schedule=None):

        @task(outlets=[assets["orders"]])
        def updates(n, outlet_events):
            outlet_events[assets["orders"]].extra = {"n": n}

        @task(inlets=[assets["orders"]])
        def reads(inlet_events):
            events = inlet_events[assets["orders"]]
            return [len(events), events[-1].extra, events[-1].source_map_index]

        @task(outlets=[assets["failed"]])
        def fails():
            raise ValueError("on purpose")

        @task(outlets=[assets["skipped"]])
        def skips():
            raise AirflowSkipException

        updates.expand(n=[7]) >> reads()
        fails()
        skips()

    with DAG("partitioner", schedule=None):

        @task(outlets=[assets["failed"]])
        def partitions(outlet_events):
            outlet_events[assets["failed"]].add_partitions("north")

        partitions()

    with DAG("exporter", schedule=None):

        @task(outlets=[alias])
        def export():
            yield Metadata(Asset("daily", uri="test://daily"), extra={"n": 1}, alias=alias)

        @task(inlets=[alias])
        def reads_alias(inlet_events):
            return [[event.asset.name, event.extra] for event in inlet_events[alias]]

        export() >> reads_alias()

    with DAG("maker", schedule=None, is_paused_upon_creation=False):

        @task(outlets=[assets["made"], assets["named"], assets["stateful"]])
        def make(asset_state_store, task_state_store):
            asset_state_store[assets["stateful"]].set("watermark", {"day": 3})
            task_state_store.set("job", "j-1")

        make()

    with DAG("busy", schedule=[assets["held"]], max_active_runs=1, is_paused_upon_creation=False):

        @task
        def hold():
            while not os.path.exists(os.environ["RELEASE"]):
                time.sleep(0.1)

        hold() >> seen()

    consumer("on_orders", [assets["orders"]])
    consumer("on_trouble", assets["failed"] | assets["skipped"])
    consumer("on_condition", assets["a"] & (assets["b"] | assets["c"]))
    consumer("on_alias", [alias])
    consumer("on_name", [Asset.ref(name="named")])
    consumer("on_paused", [assets["paused"]], is_paused_upon_creation=True)
    consumer(
        "on_either",
        AssetOrTimeSchedule(
            timetable=CronTriggerTimetable("@yearly", timezone="UTC"), assets=assets["timed"]
        ),
        start_date=datetime(2020, 1, 1, tzinfo=UTC),
        end_date=datetime(2020, 6, 1, tzinfo=UTC),
        catchup=True,
    )
"""


@pytest.fixture(scope="module", params=ENGINES)
def engine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("assets")
    release = folder / "release"
    with running(request.param, folder, {"dags/d.py": DAGS}, {"RELEASE": str(release)}) as engine:
        engine.release = release
        replay.wait_for_dags(engine.api, ["on_either"])
        replay.poll(lambda: engine.call("GET", "/assets")["total_entries"] == 12, 120, "the assets")
        yield engine


def asset(engine, name):
    found = engine.call("GET", "/assets", name_pattern=name)["assets"]
    return next(each for each in found if each["name"] == name)


def update(engine, name, n=None):
    body = {"asset_id": asset(engine, name)["id"], "extra": {"n": n}}
    return engine.call("POST", "/assets/events", body)


def nth_run(engine, dag_id, number):
    replay.poll(lambda: len(engine.runs(dag_id)) >= number, 120, f"run {number} of {dag_id}")
    return replay.run_path(dag_id, engine.runs(dag_id)[number - 1]["dag_run_id"])


def seen_by(engine, dag_id, number):
    return values(engine.finish(nth_run(engine, dag_id, number))[1])["seen"]


def queued(engine, dag_id):
    return engine.call("GET", f"/dags/{dag_id}/assets/queuedEvents")["queued_events"]


def test_only_a_successful_task_updates_its_outlets(engine):
    _, tasks = engine.run("producer")
    assert values(tasks)["reads"] == [1, {"n": 7}, 0]
    assert seen_by(engine, "on_orders", 1) == [["orders", 7, "updates"]]
    assert engine.runs("on_trouble") == []

    (run,) = engine.runs("on_orders")
    assert (run["run_type"], run["logical_date"]) == ("asset_triggered", None)
    path = nth_run(engine, "on_orders", 1)
    (event,) = engine.call("GET", f"{path}/upstreamAssetEvents")["asset_events"]
    assert (event["name"], event["source_dag_id"]) == ("orders", "producer")
    assert [(r["run_id"], r["triggering"]) for r in event["created_dagruns"]] == [
        (run["dag_run_id"], True)
    ]
    orders = asset(engine, "orders")
    assert orders["last_asset_event"]["id"] == event["id"]
    assert (orders["uri"], orders["extra"]) == (event["uri"], {"of": "orders"})
    assert [use["dag_id"] for use in orders["scheduled_dags"]] == ["on_orders"]
    assert [use["task_id"] for use in orders["producing_tasks"]] == ["updates"]
    assert [use["task_id"] for use in orders["consuming_tasks"]] == ["reads"]


def test_a_task_that_adds_partitions_is_refused(engine):
    if engine.name == "airflow":
        pytest.skip("Airflow has partitions")
    run = engine.trigger("partitioner")
    assert engine.finish(run)[0] == "failed"
    assert "no asset partitions" in str(
        engine.call("GET", f"{run}/taskInstances/partitions/logs/1")
    )


def test_a_condition_gathers_events_until_it_is_met_and_then_starts_over(engine):
    update(engine, "b", 1)
    update(engine, "c", 2)
    assert len(queued(engine, "on_condition")) == 2
    assert engine.runs("on_condition") == []
    update(engine, "a", 3)
    assert seen_by(engine, "on_condition", 1) == [["b", 1, None], ["c", 2, None], ["a", 3, None]]

    update(engine, "a", 4)
    assert [each["asset_id"] for each in queued(engine, "on_condition")] == [
        asset(engine, "a")["id"]
    ]
    update(engine, "c", 5)
    assert seen_by(engine, "on_condition", 2) == [["a", 4, None], ["c", 5, None]]

    update(engine, "a", 6)
    path = "/api/v2/dags/on_condition/assets/queuedEvents"
    assert [engine.api.delete(path).status_code for _ in range(2)] == [204, 404]
    update(engine, "b", 7)
    assert len(queued(engine, "on_condition")) == 1


def test_updates_that_come_while_a_dag_is_full_make_one_later_run(engine):
    update(engine, "held", 1)
    nth_run(engine, "busy", 1)
    update(engine, "held", 2)
    update(engine, "held", 3)
    assert len(engine.runs("busy")) == 1
    engine.release.touch()
    gathered = [["held", 2, None], ["held", 3, None]]
    # Airflow keeps all but the first from the DAG until yet another update comes.
    assert seen_by(engine, "busy", 2) == (gathered[:1] if engine.name == "airflow" else gathered)
    assert queued(engine, "busy") == []


def test_an_update_does_not_schedule_a_paused_dag(engine):
    update(engine, "paused", 1)
    replay.unpause(engine.api, "on_paused")
    assert (queued(engine, "on_paused"), engine.runs("on_paused")) == ([], [])
    update(engine, "paused", 2)
    assert seen_by(engine, "on_paused", 1) == [["paused", 1, None], ["paused", 2, None]]


def test_an_alias_makes_its_asset_and_schedules_its_consumers(engine):
    _, tasks = engine.run("exporter")
    assert values(tasks)["reads_alias"] == [["daily", {"n": 1}]]
    assert seen_by(engine, "on_alias", 1) == [["daily", 1, "export"]]
    (alias,) = engine.call("GET", "/assets/aliases")["asset_aliases"]
    assert engine.call("GET", f"/assets/aliases/{alias['id']}")["name"] == "exports"
    listed = engine.call("GET", "/assets", name_pattern="daily", only_active=False)
    assert listed["assets"][0]["aliases"] == [alias]


def test_asset_or_time_schedule_makes_both_kinds_of_run(engine):
    assert seen_by(engine, "on_either", 1) == []
    update(engine, "timed", 1)
    nth_run(engine, "on_either", 2)
    assert [run["run_type"] for run in engine.runs("on_either")] == ["scheduled", "asset_triggered"]


@pytest.fixture(scope="module")
def materialized(engine):
    run = engine.call("POST", f"/assets/{asset(engine, 'made')['id']}/materialize")
    assert (run["dag_id"], run["run_type"]) == ("maker", "asset_materialization")
    path = replay.run_path("maker", run["dag_run_id"])
    assert states(engine.finish(path)[1]) == {"make": "success"}
    return path


def test_a_reference_by_name_schedules_a_dag(engine, materialized):
    assert engine.finish(nth_run(engine, "on_name", 1))[0] == "success"


def test_events_can_be_filtered(engine, materialized):
    events = engine.call("GET", "/assets/events", source_dag_id="maker", name_pattern="made")
    assert [(e["name"], e["source_task_id"]) for e in events["asset_events"]] == [("made", "make")]
    listed = engine.call("GET", "/assets", dag_ids="on_trouble", order_by="-name")
    assert [each["name"] for each in listed["assets"]] == ["skipped", "failed"]


def test_what_does_not_exist_is_not_found(engine):
    unmade = asset(engine, "a")["id"]
    replies = [
        engine.api.get("/api/v2/assets/9999"),
        engine.api.get("/api/v2/assets/aliases/9999"),
        engine.api.post("/api/v2/assets/events", json={"asset_id": 9999}),
        engine.api.post(f"/api/v2/assets/{unmade}/materialize"),
        engine.api.get(f"/api/v2/assets/{unmade}/state-store/nothing"),
        engine.api.get(f"/api/v2/dags/on_orders/assets/{unmade}/queuedEvents"),
    ]
    assert [reply.status_code for reply in replies] == [404] * len(replies)


def test_asset_state_can_be_read_and_changed(engine, materialized):
    store = f"/assets/{asset(engine, 'stateful')['id']}/state-store"
    entry = engine.call("GET", f"{store}/watermark")
    assert (entry["value"], entry["last_updated_by"]["task_id"]) == ({"day": 3}, "make")
    engine.call("PUT", f"{store}/a/b", {"value": 0})
    assert engine.call("GET", f"{store}/a/b")["last_updated_by"]["kind"] == "api"
    for bad in (None, "x" * 70_000):
        assert engine.api.put(f"/api/v2{store}/bad", json={"value": bad}).status_code == 422
    engine.call("DELETE", f"{store}/watermark")
    assert [each["key"] for each in engine.call("GET", store)["asset_state_store"]] == ["a/b"]
    engine.call("DELETE", store)
    assert engine.call("GET", store)["total_entries"] == 0


def test_task_state_can_be_read_and_changed(engine, materialized):
    store = f"{materialized}/taskInstances/make/state-store"
    before = engine.call("GET", f"{store}/job")
    engine.call("PATCH", f"{store}/job", {"value": "j-2"})
    after = engine.call("GET", f"{store}/job")
    assert (before["value"], after["value"]) == ("j-1", "j-2")
    assert after["expires_at"] == before["expires_at"] is not None
    engine.call("PUT", f"{store}/lasting", {"value": [1], "expires_at": None})
    engine.call("DELETE", f"{store}/job")
    (entry,) = engine.call("GET", store)["task_state_store"]
    assert (entry["key"], entry["expires_at"]) == ("lasting", None)
    engine.call("DELETE", store, all_map_indices=True)
    assert engine.call("GET", store)["total_entries"] == 0
