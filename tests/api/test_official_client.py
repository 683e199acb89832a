"""Airflow's own Python client, unchanged, which also checks the types of what it reads."""

from datetime import UTC, datetime

import pytest
from airflow_client import client as airflow
from airflow_client.client.exceptions import NotFoundException


@pytest.fixture(scope="module")
def client(rest, rest_server):
    token = rest.http.headers["Authorization"].removeprefix("Bearer ")
    with airflow.ApiClient(airflow.Configuration(rest_server.url, access_token=token)) as client:
        yield client


def test_it_reads_the_server_and_its_dags(client):
    dags = airflow.DAGApi(client)

    assert airflow.MonitorApi(client).get_health().scheduler.status == "healthy"
    # The client sends no token for the version, unless it is given the header.
    login = {"Authorization": f"Bearer {client.configuration.access_token}"}
    assert airflow.VersionApi(client).get_version(_headers=login).version.startswith("3.3.")
    assert [dag.dag_id for dag in dags.get_dags(tags=["nightly"], paused=False).dags] == ["etl"]
    assert dags.get_dag_details("etl").doc_md == "# ETL"
    assert dags.get_dag_details("listening").asset_expression
    assert not dags.patch_dag("quick", airflow.DAGPatchBody(is_paused=False)).is_paused
    assert airflow.TaskApi(client).get_tasks("etl").total_entries == 4
    assert "def square" in airflow.DagSourceApi(client).get_dag_source("etl").content
    assert airflow.DagVersionApi(client).get_dag_version("etl", 1).version_number == 1
    errors = airflow.ImportErrorApi(client).get_import_errors().import_errors
    assert [error.filename for error in errors] == ["broken.py"]
    with pytest.raises(NotFoundException):
        dags.get_dag("nowhere")


def test_it_reads_a_finished_run(client, etl_run):
    instances, xcoms = airflow.TaskInstanceApi(client), airflow.XComApi(client)
    run = ("etl", "reference")

    since = datetime(2024, 1, 1, tzinfo=UTC)
    assert airflow.DagRunApi(client).get_dag_runs("etl", logical_date_gte=since).total_entries == 1
    assert instances.get_task_instances(*run, state=["success"]).total_entries == 6
    assert instances.get_mapped_task_instances(*run, "square").total_entries == 3
    assert instances.get_mapped_task_instance(*run, "square", 2).map_index == 2
    assert instances.get_task_instance_tries(*run, "flaky").total_entries == 2
    assert instances.get_task_instance_dependencies(*run, "flaky").dependencies == []
    batch = airflow.TaskInstancesBatchBody(dag_ids=["etl"], task_ids=["flaky"])
    assert instances.get_task_instances_batch("~", "~", batch).total_entries == 1
    log = instances.get_log(*run, "extract", 1, full_content=True)
    assert "first line" in [line.event for line in log.content.actual_instance]
    assert xcoms.get_xcom_entries(*run, "square").total_entries == 3
    xcom = xcoms.get_xcom_entry(*run[:1], "square", run[1], "return_value", map_index=2)
    assert xcom.actual_instance.value == 4


def test_it_triggers_marks_clears_and_deletes_a_run(client):
    runs, instances = airflow.DagRunApi(client), airflow.TaskInstanceApi(client)
    run = ("held", "official")

    body = airflow.TriggerDAGRunPostBody(dag_run_id="official", logical_date=None, conf={"a": 1})
    assert runs.trigger_dag_run("held", body).conf == {"a": 1}
    mark = airflow.PatchTaskInstanceBody(new_state="failed")
    assert instances.patch_task_instance(*run, "first", mark).task_instances[0].state == "failed"
    clear = airflow.ClearTaskInstancesBody(dag_run_id="official", dry_run=False)
    assert instances.post_clear_task_instances("held", clear).task_instances[0].state is None
    assert runs.patch_dag_run(*run, airflow.DAGRunPatchBody(state="success")).state == "success"
    cleared = runs.clear_dag_run(*run, airflow.DAGRunClearBody(dry_run=False))
    assert cleared.actual_instance.state == "queued"
    batch = airflow.DAGRunsBatchBody(dag_ids=["held"], states=["queued"])
    assert "official" in [r.dag_run_id for r in runs.get_list_dag_runs_batch("~", batch).dag_runs]
    runs.delete_dag_run(*run)
    with pytest.raises(NotFoundException):
        runs.get_dag_run(*run)


def test_it_manages_pools_variables_connections_and_backfills(client):
    pools, variables = airflow.PoolApi(client), airflow.VariableApi(client)
    connections = airflow.ConnectionApi(client)

    pools.post_pool(airflow.PoolBody(name="official", slots=2))
    assert pools.patch_pool("official", airflow.PoolPatchBody(slots=5)).open_slots == 5
    assert pools.get_pools(pool_name_pattern="official").total_entries == 1
    pools.delete_pool("official")

    variables.post_variable(airflow.VariableBody(key="official", value="one"))
    variables.patch_variable("official", airflow.VariableBody(key="official", value="two"))
    assert variables.get_variable("official").value == "two"
    variables.delete_variable("official")

    body = airflow.ConnectionBody(connection_id="official", conn_type="http", password="s3cret")
    connections.post_connection(body)
    assert connections.get_connection("official").password == "***"
    connections.delete_connection("official")

    day = datetime(2020, 1, 20, tzinfo=UTC)
    backfill = airflow.BackfillPostBody(dag_id="daily", from_date=day, to_date=day)
    assert airflow.BackfillApi(client).create_backfill_dry_run(backfill).total_entries == 1
