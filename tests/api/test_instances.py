import json

import pytest

from tests.support.waiting import wait_for

MIDDLE = ["middle.left", "middle.right"]


def names(reply):
    found = reply["task_instances"]
    return sorted((instance["dag_run_id"], instance["task_id"]) for instance in found)


def test_an_instance_tells_how_it_ran(rest, etl_run):
    instance = rest.get(f"{etl_run}/taskInstances/report.announce")

    assert instance["state"] == "success"
    assert instance["rendered_fields"]["bash_command"] == "echo reference"
    assert instance["operator"] == "BashOperator"
    assert instance["logical_date"] == "2024-05-01T00:00:00Z"
    assert instance["duration"] > 0 and instance["pid"]
    assert len(set(rest.column(f"{etl_run}/taskInstances", "id"))) == 6


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"try_number": [2]}, ["flaky"]),
        ({"task_group_id": "report"}, ["report.announce"]),
        ({"task_display_name_pattern": "get n%rs"}, ["extract"]),
        ({"task_display_name_prefix_pattern": "fl|Get"}, ["extract", "flaky"]),
        ({"task_display_name_pattern": "nothing"}, []),
        ({"operator": ["BashOperator"]}, ["report.announce"]),
        ({"operator_name_prefix_pattern": "@task", "map_index": [-1]}, ["extract", "flaky"]),
        ({"rendered_map_index_pattern": "2"}, ["square"]),
        ({"state": ["none", "failed"]}, []),
        ({"order_by": "-end_date", "limit": 1, "duration_gt": 0}, ["report.announce"]),
        ({"pool": ["default_pool"], "version_number": [1], "task_id": "flaky"}, ["flaky"]),
    ],
)
def test_instances_are_filtered(rest, etl_run, query, expected):
    assert rest.column(f"{etl_run}/taskInstances", "task_id", **query) == expected


def test_instances_are_listed_across_runs(rest, etl_run):
    body = {"dag_ids": ["etl"], "task_ids": ["square"], "state": ["success", None]}

    assert rest.post("dags/~/dagRuns/~/taskInstances/list", body)["total_entries"] == 3
    assert rest.get("dags/etl/dagRuns/~/taskInstances", cursor="", limit=5)["next_cursor"]
    rest.get("dags/~/dagRuns/reference/taskInstances", 400)
    rest.get("dags/etl/dagRuns/absent/taskInstances", 404)


def test_a_mapped_task_is_reached_by_its_index(rest, etl_run):
    square = f"{etl_run}/taskInstances/square"

    assert rest.column(f"{square}/listMapped", "map_index", order_by="-map_index") == [2, 1, 0]
    assert rest.get(f"{square}/1")["rendered_map_index"] == "1"
    assert rest.get(f"{square}/1/tries/1")["state"] == "success"
    assert "is mapped" in rest.get(square, 404)["detail"]
    rest.get(f"{square}/3", 404)
    rest.get(f"{etl_run}/taskInstances/flaky/listMapped", 404)


def test_each_try_keeps_its_state_and_its_log(rest, etl_run):
    flaky = f"{etl_run}/taskInstances/flaky"

    assert rest.column(f"{flaky}/tries", "state") == ["failed", "success"]
    assert "not yet" in json.dumps(rest.get(f"{flaky}/logs/1"))
    assert "not yet" not in json.dumps(rest.get(f"{flaky}/logs/2"))
    rest.get(f"{flaky}/tries/3", 404)
    rest.get(f"{flaky}/logs/3", 404)


def test_a_log_comes_as_json_or_as_lines_and_can_be_searched(rest, etl_run):
    log = f"{etl_run}/taskInstances/extract/logs/1"

    whole = rest.get(log)
    lines = rest.http.get(f"/api/v2/{log}", headers={"Accept": "application/x-ndjson"})

    assert whole["content"][0]["event"] == "Worker startup parse complete"
    assert whole["continuation_token"] is None
    assert [json.loads(line) for line in lines.text.splitlines()] == whole["content"]
    assert rest.column(f"/api/turbofan/{log}", "event", text="second l") == ["Second Line"]
    rest.get(log, 400, token="-1")


def test_a_running_task_is_followed_by_its_token_and_shielded_from_a_clear(rest, tmp_path):
    run = rest.trigger("talker", "followed", conf={"flag": str(tmp_path / "flag")})
    task = rest.wait(f"{rest.wait(run, 'running')}/taskInstances/talk", "running")
    wait_for(lambda: "before" in rest.column(f"{task}/logs/1", "event"))
    token = rest.get(f"{task}/logs/1")["continuation_token"]
    clear = {"dry_run": False, "only_running": True, "prevent_running_task": True}
    rest.post("dags/talker/clearTaskInstances", clear, 409)

    (tmp_path / "flag").touch()
    rest.wait(run)

    rest_of_log = rest.column(f"{task}/logs/1", "event", token=token)
    assert "after" in rest_of_log and "before" not in rest_of_log


def test_an_instance_with_no_state_has_null(rest):
    run = rest.trigger("held", "stateless")

    assert set(rest.states(run).values()) == {None}
    assert rest.get(f"{run}/taskInstances", state="no_status")["total_entries"] == 4
    assert rest.column(f"{run}/taskInstances/last/tries", "try_number") == [0]


def test_a_clear_is_a_dry_run_of_failed_tasks_unless_told_otherwise(rest):
    run = rest.wait(rest.trigger("quick", "cleared"))
    rest.patch(f"{run}/taskInstances/middle.left", {"new_state": "failed"})
    rest.wait(run)
    clear = "dags/quick/clearTaskInstances"

    assert names(rest.post(clear, {"dag_run_id": "cleared"})) == [("cleared", "middle.left")]
    assert rest.states(run)["middle.left"] == "failed"

    body = {
        "dag_run_id": "cleared",
        "task_ids": ["middle.left"],
        "include_downstream": True,
        "only_failed": False,
        "dry_run": False,
        "note": "again",
    }
    assert names(rest.post(clear, body)) == [("cleared", "last"), ("cleared", "middle.left")]
    wait_for(lambda: set(rest.states(run).values()) == {"success"})
    assert rest.get(f"{run}/taskInstances/last")["note"] == "again"
    rest.post(clear, body | {"reset_dag_runs": False}, 422)
    rest.post(clear, body | {"include_past": True}, 400)


def test_a_clear_reaches_runs_by_date(rest):
    for day in "123":
        rest.wait(rest.trigger("dated", f"day{day}", logical_date=f"2024-01-0{day}T00:00:00Z"))

    def reached(**selection):
        body = {"task_ids": ["first"], "only_failed": False, **selection}
        return [run for run, _ in names(rest.post("dags/dated/clearTaskInstances", body))]

    assert reached(dag_run_id="day2", include_past=True) == ["day1", "day2"]
    assert reached(dag_run_id="day2", include_future=True) == ["day2", "day3"]
    assert reached(start_date="2024-01-03T00:00:00Z") == ["day3"]
    assert reached(end_date="2020-01-01T00:00:00Z") == []


def test_one_map_index_is_selected_alone(rest, etl_run):
    body = {"dag_run_id": "reference", "task_ids": [["square", 1]], "only_failed": False}

    (instance,) = rest.post("dags/etl/clearTaskInstances", body)["task_instances"]

    assert (instance["task_id"], instance["map_index"]) == ("square", 1)


def test_whole_runs_are_cleared(rest):
    run = rest.trigger("held", "whole")
    rest.patch(run, {"state": "success"})

    assert rest.post(f"{run}/clear", {})["total_entries"] == 4
    assert rest.get(run)["state"] == "success"
    assert rest.post(f"{run}/clear", {"dry_run": False})["state"] == "queued"

    rest.patch(run, {"state": "success"})
    body = {"dag_runs": [{"dag_id": "held", "dag_run_id": "whole"}], "dry_run": False, "note": "n"}
    (cleared,) = rest.post("dags/~/clearDagRuns", body)["dag_runs"]
    assert (cleared["state"], cleared["note"]) == ("queued", "n")
    rest.post(f"{run}/clear", {"only_new": True}, 422)


def test_tasks_and_groups_are_marked(rest):
    run = rest.trigger("held", "marked")
    upwards = {"new_state": "SUCCESS", "include_upstream": True}

    preview = rest.patch(f"{run}/taskInstances/middle.left/dry_run", upwards)
    assert names(preview) == [("marked", "first"), ("marked", "middle.left")]
    assert set(rest.states(run).values()) == {None}

    rest.patch(f"{run}/taskGroupInstances/middle", {"new_state": "skipped"})
    entities = [{"task_id": "first", "new_state": "success", "note": "by hand"}]
    rest.patch(f"{run}/taskInstances", {"actions": [{"action": "update", "entities": entities}]})

    assert rest.states(run) == {"first": "success", "last": None} | dict.fromkeys(MIDDLE, "skipped")
    assert rest.get(f"{run}/taskInstances/first")["note"] == "by hand"
    rest.patch(f"{run}/taskInstances/first", {"new_state": "running"}, 422)
    rest.patch(f"{run}/taskInstances/first/2", {"new_state": "failed"}, 404)
    rest.patch(f"{run}/taskGroupInstances/absent", {"new_state": "failed"}, 404)


def test_xcoms_are_listed_and_read_as_stored_or_as_text(rest, etl_run):
    listed = rest.column(f"{etl_run}/taskInstances/~/xcomEntries", "task_id", map_index=2)
    value = f"{etl_run}/taskInstances/{{}}/xcomEntries/return_value"

    assert listed == ["square"]
    assert rest.get(value.format("square"), map_index=2)["value"] == 4
    assert rest.get(value.format("extract"), stringify=True)["value"] == "[0, 1, 2]"
    assert rest.get(value.format("flaky"))["value"]["__classname__"] == "builtins.tuple"
    assert rest.get(value.format("flaky"), deserialize=True)["value"] == "(a,1)"
    everywhere = "dags/~/dagRuns/~/taskInstances/~/xcomEntries"
    assert rest.get(everywhere, dag_display_name_pattern="nightly")["total_entries"] == 6


def test_an_xcom_is_created_changed_and_deleted(rest):
    xcoms = f"{rest.trigger('held', 'xcoms')}/taskInstances/first/xcomEntries"
    new = {"key": "a/b", "value": {"rows": [0, False, ""]}}

    assert rest.post(xcoms, new, 201)["value"] == new["value"]
    rest.post(xcoms, new, 409)
    assert rest.patch(f"{xcoms}/a/b", {"value": None})["value"] is None
    rest.delete(f"{xcoms}/a/b")

    rest.get(f"{xcoms}/a/b", 404)
    rest.patch(f"{xcoms}/a/b", {"value": 1}, 404)
    rest.post(xcoms, {"key": "turbofan_stream.0", "value": 1}, 400)
    for value in ([{"__classname__": "os.system"}], json.dumps({"__type": "x"})):
        rest.post(xcoms, {"key": "typed", "value": value}, 422)
