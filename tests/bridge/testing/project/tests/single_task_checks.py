"""A team's tests of single tasks, as Airflow 2 has them written."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG
from airflow.decorators import task
from airflow.models import TaskInstance
from airflow.operators.bash_operator import BashOperator
from airflow.utils.state import DagRunState, State
from airflow.utils.types import DagRunType

DAY = datetime(2024, 3, 2, tzinfo=UTC)
NEXT_DAY = DAY + timedelta(days=1)


@pytest.fixture
def dag():
    with DAG("single", schedule_interval="@daily", start_date=DAY, params={"n": 1}) as dag:
        first = BashOperator(task_id="first", bash_command="echo {{ ds }} {{ params.n }}")
        task(task_id="second")(lambda text, run_id: f"{text} {run_id}")(first.output)
    return dag


def test_the_tasks_of_a_made_run_go_one_at_a_time(dag):
    run = dag.create_dagrun(
        state=DagRunState.RUNNING,
        execution_date=DAY,
        data_interval=(DAY, NEXT_DAY),
        start_date=NEXT_DAY,
        run_type=DagRunType.MANUAL,
        conf={"n": 2},
    )
    first, second = run.get_task_instance(task_id="first"), run.get_task_instance("second")
    first.task = dag.get_task("first")
    second.run()
    assert (first.state, second.state, run.state) == (None, None, "running")
    first.run(ignore_ti_state=True)
    assert (first.state, second.current_state()) == (State.SUCCESS, None)
    assert first.task.bash_command == "echo 2024-03-02 2"
    second.run()
    assert first.xcom_pull("second") == "2024-03-02 2 manual__2024-03-02T00:00:00+00:00"
    first.run()
    assert first.try_number == 1
    first.run(ignore_ti_state=True)
    assert [ti.try_number for ti in run.get_task_instances()] == [2, 1]
    dag.clear()
    assert (first.current_state(), first.xcom_pull("second")) == (None, None)


def test_an_instance_has_a_context_and_renders_without_running(dag):
    ti = TaskInstance(dag.get_task("first"), DAY)
    context = ti.get_template_context()
    assert (context["ds"], context["execution_date"], context["ti"]) == ("2024-03-02", DAY, ti)
    assert context["prev_start_date_success"] is None
    ti.render_templates()
    assert (ti.task.bash_command, ti.current_state()) == ("echo 2024-03-02 1", None)


def test_a_test_stands_in_for_the_task_before(dag):
    first, second = (TaskInstance(task=each, run_id="scheduled__own") for each in dag.tasks)
    first.xcom_push("return_value", "given")
    second.run(ignore_task_deps=True)
    assert second.xcom_pull() == "given scheduled__own"
    first.set_state(State.FAILED)
    second.run(ignore_ti_state=True)
    assert (first.state, second.state) == ("failed", "upstream_failed")


def test_a_task_runs_for_each_date_and_raises_its_error(dag):
    days = []

    @task(dag=dag, retries=3)
    def work(ds=None):
        days.append(ds)
        if len(days) == 3:
            raise KeyError(ds)

    operator = work().operator
    operator.run(start_date=DAY, end_date=NEXT_DAY)
    assert days == ["2024-03-02", "2024-03-03"]
    with pytest.raises(KeyError, match="2024-03-02"):
        operator.run(DAY, DAY, ignore_ti_state=True)
    assert TaskInstance(operator, execution_date=DAY).state == State.FAILED


def test_a_branch_skips_and_a_task_needs_no_dag(dag):
    with dag:
        choose = task.branch(task_id="choose")(lambda: None)()
        choose >> dag.get_task("first")
    TaskInstance(choose.operator, DAY).run()
    assert TaskInstance(dag.get_task("first"), DAY).state == State.SKIPPED
    alone = TaskInstance(BashOperator(task_id="alone", bash_command="echo {{ ds }}"), DAY)
    alone.run()
    assert alone.xcom_pull() == "2024-03-02"
