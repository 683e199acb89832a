import pytest

from tests.support.waiting import wait_for


def test_a_dag_is_described_as_its_file_defines_it(rest, rest_product):
    dag = rest.get("dags/etl/details")

    assert dag["dag_display_name"] == "Nightly <load>"
    assert [tag["name"] for tag in dag["tags"]] == ["nightly", "sales"]
    assert dag["owners"] == ["ana"]
    assert dag["fileloc"] == str(rest_product.dags / "etl.py")
    assert dag["dag_run_timeout"] == "PT600S"
    assert dag["params"]["count"]["value"] == 3
    assert dag["params"]["api_token"]["value"] == "***"
    assert dag["latest_dag_version"]["version_number"] == 1
    assert not dag["is_backfillable"]
    assert rest.get("dags/daily")["is_backfillable"]
    assert rest.get("dags/etl").items() <= dag.items()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"tags": ["nightly", "sales"]}, ["etl", "quick"]),
        ({"tags": ["nightly", "sales"], "tags_match_mode": "all"}, ["etl"]),
        ({"owners": ["ana"]}, ["etl"]),
        ({"dag_id_pattern": "ITCH%B|uic"}, ["quick", "switch_b"]),
        ({"dag_id_prefix_pattern": "switch", "order_by": "-dag_id"}, ["switch_b", "switch_a"]),
        ({"dag_id_prefix_pattern": "switch", "limit": 1, "offset": 1}, ["switch_b"]),
        ({"dag_display_name_pattern": "<load>"}, ["etl"]),
        ({"paused": True, "dag_id_pattern": "parked|quick"}, ["parked"]),
        ({"has_asset_schedule": True}, ["listening"]),
        ({"asset_dependency": "ORDER"}, ["listening"]),
        ({"last_dag_run_state": "success", "dag_id_pattern": "etl|parked"}, ["etl"]),
        ({"dag_run_state": ["success"], "dag_id_pattern": "etl|parked"}, ["etl"]),
        ({"dag_run_end_date_lte": "2001-01-01T00:00:00Z"}, []),
        ({"bundle_name": "other"}, []),
        ({"dag_id_pattern": "' OR 1=1 --"}, []),
    ],
)
def test_dags_are_filtered(rest, etl_run, query, expected):
    assert rest.column("dags", "dag_id", **query) == expected


def test_one_dag_or_all_that_match_are_paused(rest):
    assert rest.patch("dags/switch_a", {"is_paused": True}, update_mask="is_paused")["is_paused"]
    assert rest.patch("dags", {"is_paused": True}, paused=False)["total_entries"] == 0
    assert not rest.get("dags/switch_b")["is_paused"]

    reply = rest.patch("dags", {"is_paused": True}, dag_id_pattern="switch", paused=False, limit=0)

    assert reply == {"dags": [], "total_entries": 1}
    assert rest.get("dags/switch_b")["is_paused"]
    rest.patch("dags/switch_a", {"is_paused": True}, 400, update_mask="owners")
    rest.patch("dags/nowhere", {"is_paused": True}, 404)


def test_deleting_a_dag_deletes_its_runs(rest):
    run = rest.wait(rest.trigger("doomed", "only"))

    rest.delete("dags/doomed")

    rest.get(run, 404)
    rest.delete("dags/nowhere", 404)


def test_tasks_are_described_and_ordered(rest):
    tasks = {task["task_id"]: task for task in rest.get("dags/etl/tasks")["tasks"]}

    assert list(tasks) == ["extract", "flaky", "report.announce", "square"]
    assert tasks["extract"]["downstream_task_ids"] == ["square"]
    assert tasks["extract"]["execution_timeout"]["seconds"] == 300
    assert tasks["extract"]["task_display_name"] == "Get numbers"
    assert [task["is_mapped"] for task in tasks.values()] == [False, False, False, True]
    assert rest.get("dags/etl/tasks/flaky") == tasks["flaky"]
    assert rest.column("dags/etl/tasks", "task_id", order_by="retry_delay")[0] == "flaky"
    rest.get("dags/etl/tasks", 400, order_by="params")
    rest.get("dags/etl/tasks/nothing", 404)


def test_each_version_keeps_its_source(rest, rest_product):
    source = "from airflow.sdk import DAG\ndag = DAG('edited', description='{}')\n"
    for number, name in enumerate(("old", "new"), 1):
        rest_product.write("edited.py", source.format(name))
        path = f"/api/v2/dags/edited/dagVersions/{number}"
        wait_for(lambda path=path: rest.http.get(path).is_success)

    assert rest.get("dagSources/edited")["content"] == source.format("new")
    assert rest.get("dagSources/edited", version_number=1)["content"] == source.format("old")
    numbers = rest.column("dags/edited/dagVersions", "version_number", order_by="-version_number")
    assert numbers == [2, 1]
    path = "/api/v2/dagSources/edited"
    assert rest.http.get(path, headers={"Accept": "text/plain"}).text == source.format("new")
    assert rest.http.get(path, headers={"Accept": "text/html"}).status_code == 406
    rest.get("dagSources/edited", 404, version_number=3)


def test_an_import_error_names_the_file_the_line_and_the_cause(rest):
    (error,) = rest.get("importErrors", filename_pattern="broken")["import_errors"]

    assert error["filename"] == "broken.py"
    assert "broken.py:3" in error["stack_trace"] and "no setting" in error["stack_trace"]
    assert rest.get(f"importErrors/{error['import_error_id']}") == error
    rest.get("importErrors/999", 404)


def test_tags_and_run_counts_are_listed(rest, etl_run):
    assert rest.get("dagTags", order_by="-name")["tags"] == ["sales", "nightly"]
    (stats,) = rest.get("dagStats", dag_ids=["etl"])["dags"]
    assert {"state": "success", "count": 1} in stats["stats"]
