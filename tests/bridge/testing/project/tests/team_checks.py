"""A team's own tests. `test_dag_test.py` runs them in a pytest of their own."""

import json
import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest
from airflow.models import DagBag, Variable
from airflow.sdk import DAG, task
from airflow.utils.db import resetdb
from airflow.utils.state import DagRunState

DAGS = Path(__file__).parents[1] / "dags"
DAY = datetime(2024, 3, 2, tzinfo=UTC)


@pytest.fixture(scope="session")
def bag():
    return DagBag(DAGS, include_examples=False)


def value(run, task_id):
    return run.get_task_instance(task_id).xcom_pull(task_id)


def states(run):
    return {each.task_id: each.state for each in run.get_task_instances()}


def test_the_bag_has_the_dags_of_both_dialects(bag):
    assert bag.import_errors == {}
    assert sorted(bag.dag_ids) == ["old", "parent", "secrets", "shop"]
    assert bag.get_dag("old").schedule == timedelta(days=1)
    assert "shop.py" in bag.dagbag_report()


def test_the_bag_refuses_what_the_engine_refuses(tmp_path):
    head = "from airflow.sdk import DAG, task\n"
    (tmp_path / "a.py").write_text(head + "one = DAG('same')")
    (tmp_path / "b.py").write_text(head + "two = DAG('same')")
    (tmp_path / "cron.py").write_text(head + "bad = DAG('bad', schedule='61 * * * *')")
    (tmp_path / "raises.py").write_text(head + "1 / 0")
    (tmp_path / "ignored.py").write_text(head + "1 / 0")
    (tmp_path / ".airflowignore").write_text("ignored.py")
    found = DagBag(tmp_path)
    errors = {Path(file).name: text for file, text in found.import_errors.items()}
    assert (found.dag_ids, sorted(errors)) == (["same"], ["b.py", "cron.py", "raises.py"])
    assert "line 2: ZeroDivisionError" in errors["raises.py"]
    with pytest.raises(Exception, match="does not exist"):
        DagBag(tmp_path / "misspelt")


def test_mocks_hold_for_tasks_triggers_and_callbacks(bag):
    handler = signal.getsignal(signal.SIGTERM)
    with mock.patch("prices.fetch", return_value=[1, 2]) as fetch:
        run = bag.dags["shop"].test()
    assert run.state == DagRunState.SUCCESS
    assert (value(run, "sums.total"), value(run, "wait"), fetch.call_count) == (20, [1, 2], 3)
    assert "LEFT_BY_A_TASK" not in os.environ
    assert signal.getsignal(signal.SIGTERM) == handler


def test_tasks_read_what_the_test_has_set(bag, monkeypatch):
    Variable.set("rate", "7")
    monkeypatch.setenv("AIRFLOW_CONN_DB", "postgres://from-env")
    run = bag.dags["secrets"].test(run_conf={"unit": "lb"}, logical_date=None)
    assert (run.logical_date, value(run, "read")) == (None, ["7", "from-env", "lb", os.getpid()])
    resetdb()
    assert Variable.get("rate", None) is None


def test_secrets_come_from_files_for_that_run_alone(bag, tmp_path):
    (variables := tmp_path / "v.json").write_text(json.dumps({"rate": "9"}))
    (connections := tmp_path / "c.json").write_text(json.dumps({"db": "postgres://from-file"}))
    run = bag.dags["secrets"].test(variable_file_path=variables, conn_file_path=connections)
    assert value(run, "read")[:3] == ["9", "from-file", "kg"]
    assert bag.dags["secrets"].test().state == "failed"
    variables.write_text("{broken")
    with pytest.raises(Exception, match=r"v\.json"):
        bag.dags["secrets"].test(variable_file_path=variables)


def test_an_executor_runs_tasks_in_other_processes(bag, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_RATE", "1")
    monkeypatch.setenv("AIRFLOW_CONN_DB", "postgres://db")
    rate, *_, pid = value(bag.dags["secrets"].test(use_executor=True), "read")
    assert rate == "1" and pid != os.getpid()


def test_a_date_can_be_tested_twice_with_airflow_2s_meaning(bag):
    assert value(bag.dags["old"].test(logical_date=DAY), "pull") == "2024-03-02"
    run = bag.dags["old"].test(DAY)
    assert (run.logical_date, run.data_interval_start) == (DAY, DAY - timedelta(days=1))


def test_a_task_can_wait_for_the_run_that_it_triggers(bag):
    assert states(bag.dags["parent"].test()) == {"start": "success"}


def test_a_failure_is_a_result_and_a_bad_argument_is_an_error():
    with DAG("inline") as dag:
        task(lambda: 1 / 0, task_id="fail")() >> task(lambda: 1, task_id="after")()
    assert states(dag.test()) == {"fail": "failed", "after": "upstream_failed"}
    assert dag.test(mark_success_pattern="fa.*").state == "success"
    with pytest.raises(Exception, match="run_conf must hold only what JSON can"):
        dag.test(run_conf={"thing": object()})


def test_ctrl_c_ends_the_run_and_the_next_one_works():
    # A test run in a shell's background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    done = []
    with DAG("interrupted") as dag:
        task(lambda: signal.raise_signal(signal.SIGINT), task_id="stop")()
    with pytest.raises(KeyboardInterrupt):
        dag.test()
    with DAG("interrupted") as dag:
        task(lambda: done.append(1), task_id="go")()
    assert (dag.test().state, done) == ("success", [1])
