import json

import pytest

from tests.support.waiting import wait_for

PARKED = "dags/parked/dagRuns"


@pytest.fixture(scope="session")
def parked(rest):
    """Queued runs r1 to r5. The odd ones have a logical date."""
    for n in range(1, 6):
        date = f"2024-01-0{n}T00:00:00Z" if n % 2 else None
        rest.trigger("parked", f"r{n}", logical_date=date, conf={"n": f"number {n}"})


def test_a_triggered_run_records_what_it_was_given_and_by_whom(rest):
    body = {
        "dag_run_id": "given:1+2",
        "logical_date": "2023-03-01T01:00:00+01:00",
        "data_interval_start": "2023-02-28T00:00:00Z",
        "data_interval_end": "2023-03-01T00:00:00Z",
        "conf": {"city": "Zürich", "nested": [1, None]},
        "note": "by hand",
    }

    run = rest.post("dags/quick/dagRuns", body)

    assert run.items() >= (body | {"logical_date": "2023-03-01T00:00:00Z"}).items()
    assert (run["triggered_by"], run["triggering_user_name"]) == ("rest_api", "admin")
    rest.wait("dags/quick/dagRuns/given:1+2")
    rest.post("dags/quick/dagRuns", body, 409)
    rest.post("dags/quick/dagRuns", body | {"dag_run_id": "same_date"}, 409)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({}, 422),
        ({"logical_date": "2024-01-01T00:00:00"}, 422),
        ({"logical_date": "0001-01-01T00:00:00+10:00"}, 422),
        ({"logical_date": None, "data_interval_start": "2024-01-01T00:00:00Z"}, 422),
        ({"logical_date": None, "partition_key": "eu"}, 422),
        ({"logical_date": None, "execution_date": "2024-01-01"}, 422),
        ({"logical_date": None, "note": "x" * 1001}, 422),
        ({"logical_date": None, "conf": {"count": "three"}}, 400),
        ({"logical_date": None, "dag_run_id": "../../outside"}, 400),
    ],
)
def test_a_bad_trigger_makes_no_run(rest, etl_run, body, status):
    rest.post("dags/etl/dagRuns", body, status)

    assert rest.column("dags/etl/dagRuns", "dag_run_id") == ["reference"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"logical_date_gt": "2024-01-01T00:00:00Z"}, "35"),
        ({"logical_date_gte": "2024-01-01", "logical_date_lt": "2024-01-05"}, "13"),
        ({"order_by": "-id", "limit": 2, "offset": 1}, "43"),
        ({"order_by": ["state", "-logical_date"]}, "24531"),
        ({"conf_contains": "number 4"}, "4"),
        ({"run_id_pattern": "r2|r5"}, "25"),
        ({"state": ["running", "failed"]}, ""),
        ({"run_type": ["manual"], "dag_version": [1], "limit": 1}, "1"),
        ({"updated_at_lt": "2001-01-01T00:00:00Z"}, ""),
        ({"start_date_gte": "2001-01-01T00:00:00Z", "limit": 1}, "1"),
        ({"start_date_lte": "2001-01-01T00:00:00Z"}, ""),
    ],
)
def test_runs_are_filtered_and_ordered(rest, parked, query, expected):
    assert rest.column(PARKED, "dag_run_id", **query) == [f"r{n}" for n in expected]


def test_cursors_walk_a_list_in_both_directions(rest, parked):
    def walk(cursor, link):
        pages = []
        while cursor is not None:
            page = rest.get(PARKED, cursor=cursor, limit=2, order_by="logical_date")
            pages.append([run["dag_run_id"] for run in page["dag_runs"]])
            cursor = page[link]
        return pages, page

    forwards, last = walk("", "next_cursor")
    backwards, _ = walk(last["previous_cursor"], "previous_cursor")

    assert forwards == [["r1", "r3"], ["r5", "r2"], ["r4"]]
    assert backwards == [["r5", "r2"], ["r1", "r3"]]
    rest.get(PARKED, 400, cursor="made up")
    rest.get(PARKED, 400, cursor=last["previous_cursor"], order_by="state")


def test_runs_of_several_dags_are_listed_together(rest, parked, etl_run):
    body = {"dag_ids": ["etl", "parked"], "order_by": "-logical_date", "page_limit": 1}

    reply = rest.post("dags/~/dagRuns/list", body | {"states": ["success"]})

    assert [run["dag_run_id"] for run in reply["dag_runs"]] == ["reference"]
    assert rest.post("dags/~/dagRuns/list", body)["total_entries"] == 6
    assert rest.get("dags/~/dagRuns", dag_id_pattern="etl|parked")["total_entries"] == 6
    rest.post("dags/~/dagRuns/list", {"dag_id": "etl"}, 422)
    rest.get("dags/nowhere/dagRuns", 404)


def test_runs_are_found_by_the_asset_that_started_them(rest):
    (asset_id,) = rest.column("assets", "id", name_pattern="orders")
    rest.post("assets/events", {"asset_id": asset_id})

    found = wait_for(lambda: rest.column("dags/~/dagRuns", "dag_id", consuming_asset_pattern="ORD"))

    assert found == ["listening"]


def test_a_running_run_is_cancelled_before_it_can_be_deleted(rest):
    run = rest.wait(rest.trigger("blocked", "cancelled"), "running")
    rest.delete(run, 409)

    noted = rest.patch(run, {"state": "failed", "note": "stuck"}, update_mask="note")
    assert (noted["state"], noted["note"]) == ("running", "stuck")
    assert rest.patch(run, {"state": "failed"})["state"] == "failed"

    rest.delete(run)
    rest.delete(run, 404)


def test_a_bulk_request_reports_on_each_action(rest):
    first, second = rest.trigger("held", "bulk1"), rest.trigger("held", "bulk2")
    actions = [
        {"action": "update", "entities": [{"dag_run_id": "bulk1", "state": "success"}]},
        {"action": "delete", "entities": ["bulk1", "absent"]},
        {"action": "delete", "entities": ["bulk2", "absent"], "action_on_non_existence": "skip"},
        {"action": "create", "entities": [{"dag_run_id": "bulk3"}]},
    ]

    reply = rest.patch("dags/held/dagRuns", {"actions": actions})

    assert reply["update"] == {"success": ["held.bulk1"], "errors": []}
    assert reply["delete"]["success"] == ["held.bulk2"]
    assert [reply[name]["errors"][0]["status_code"] for name in ("delete", "create")] == [404, 405]
    assert rest.get(first)["state"] == "success"
    rest.get(second, 404)


def test_waiting_for_a_run_ends_with_its_results(rest, etl_run):
    query = {"interval": 0.1, "result": ["square", "report.announce"]}

    reply = rest.http.get(f"/api/v2/{etl_run}/wait", params=query)

    assert json.loads(reply.text) == {
        "state": "success",
        "results": {"report.announce": "reference", "square": [0, 1, 4]},
    }


def test_a_backfill_is_previewed_created_paused_and_cancelled(rest):
    body = {"dag_id": "daily", "from_date": "2020-01-02", "to_date": "2020-01-04"}
    preview = rest.post("backfills/dry_run", body)["backfills"]
    assert [run["logical_date"][:10] for run in preview] == [f"2020-01-0{n}" for n in (2, 3, 4)]
    assert rest.get("backfills", dag_id="daily")["total_entries"] == 0

    path = f"backfills/{rest.post('backfills', body | {'max_active_runs': 1})['id']}"

    def states():
        return rest.column("dags/daily/dagRuns", "state", run_type="backfill")

    wait_for(lambda: states() == ["running"])
    shown = rest.get(path)
    assert (shown["runs"]["not_started"], shown["has_unlisted_runs"]) == (2, False)
    rest.post("backfills", body, 409)
    assert rest.call("PUT", f"{path}/pause")["is_paused"]
    assert not rest.call("PUT", f"{path}/unpause")["is_paused"]
    cancelled = rest.call("PUT", f"{path}/cancel")
    assert cancelled["completed_at"] == cancelled["cancelled_at"] is not None
    assert (cancelled["state"], states()) == ("cancelled", ["running"])
    rest.call("PUT", f"{path}/pause", status=409)
    assert rest.get("backfills", dag_id="daily")["backfills"] == [rest.get(path)]
    rest.post("backfills", body | {"dag_id": "quick"}, 400)
    rest.get("backfills/999", 404)
