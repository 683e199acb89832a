"""What the tasks and callbacks of an Airflow 2 DAG can ask about runs and task instances."""

from datetime import UTC, datetime, timedelta

from airflow.decorators import task
from airflow.exceptions import AirflowFailException, AirflowSkipException
from airflow.models import DagRun
from airflow.operators.dummy import DummyOperator
from airflow.utils.state import DagRunState, State
from airflow.utils.types import DagRunType
from cases import ONCE, case, iso, note

TWO_DAYS = {"schedule": "@daily", "end_date": datetime(2024, 1, 2), "max_active_runs": 1}


@task
def good(number=7):
    return number


@task
def bad():
    raise AirflowFailException("on purpose")


@task
def skip():
    raise AirflowSkipException("on purpose")


def ask(question):
    return task(task_id="ask", trigger_rule="all_done")(question)()


def states(instances):
    return sorted(f"{each.task_id} {each.map_index} {each.state}" for each in instances)


def days(runs):
    return [f"{run.execution_date:%d} {run.state}" for run in runs if run]


with case("queries_instances", **ONCE):
    asking = ask(lambda dag_run: states(dag_run.get_task_instances()))
    [good.expand(number=[1, 2]), bad(), skip()] >> asking >> DummyOperator(task_id="later")

with case("queries_instances_by_state", **ONCE):
    wanted = (State.FAILED, [State.SUCCESS, "skipped"], [None], State.unfinished)
    asking = ask(lambda dag_run: [states(dag_run.get_task_instances(state=s)) for s in wanted])
    [good(), bad(), skip()] >> asking >> DummyOperator(task_id="later")

with case("queries_one_instance", **ONCE):

    def one_instance(dag_run):
        found = dag_run.get_task_instance("good")
        return [
            [found.state, found.current_state(), found.try_number, found.queue, found.pool],
            [found.duration >= 0, found.start_date <= found.end_date, iso(found.execution_date)],
            [found.xcom_pull(task_ids="good"), found.dag_id, "good" in found.log_url],
            dag_run.get_task_instance("unknown"),
        ]

    good() >> ask(one_instance)

with case("queries_mapped_instance", **ONCE):
    good.expand(number=[1, 2]) >> ask(
        lambda dag_run: [
            dag_run.get_task_instance("good", map_index=1).state,
            dag_run.get_task_instance("good"),
        ]
    )

with case("queries_own_run", **ONCE):
    ask(
        lambda ti, run_id: [
            ti.get_dagrun().run_id == run_id,
            states(ti.get_dagrun().get_task_instances()),
        ]
    )

with case("queries_find", **TWO_DAYS):

    def find(dag, execution_date, run_id):
        filters = (
            {"state": DagRunState.SUCCESS},
            {"state": "running", "run_type": DagRunType.SCHEDULED},
            {"execution_date": execution_date},
            {"run_id": run_id},
            {"execution_end_date": datetime(2024, 1, 1, 12, tzinfo=UTC)},
            {"external_trigger": True},
        )
        return [days(DagRun.find(dag_id=dag.dag_id, **each)) for each in filters]

    ask(find)

with case("queries_last_run", **TWO_DAYS):
    ask(lambda dag, run_id: days([dag.get_last_dagrun(), dag.get_dagrun(run_id=run_id)]))

with case("queries_previous_run", **TWO_DAYS):

    def previous(ti):
        run = ti.get_previous_dagrun()
        return run and [days([run]), states(run.get_task_instances())]

    good() >> ask(previous)


def page_for_run(context):
    run = context["dag_run"]
    failed = run.get_task_instances(state=State.FAILED)
    note(run.dag_id, context["reason"], context["ds"], f"{run.get_state()}", states(failed))


def page_for_task(context):
    ti = context["task_instance"]
    others = [each for each in ti.get_dagrun().get_task_instances() if each.task_id != ti.task_id]
    note(ti.dag_id, ti.task_id, f"{ti.state}", context["execution_date"], states(others))


with case("queries_run_failure_callback", on_failure_callback=page_for_run, **ONCE):
    good() >> bad() >> DummyOperator(task_id="later")

with case("queries_run_success_callback", on_success_callback=[page_for_run], **TWO_DAYS):
    good()

with case(
    "queries_task_failure_callback", default_args={"on_failure_callback": page_for_task}, **ONCE
):
    good() >> bad()

with case("queries_task_success_callback", **ONCE):
    good() >> good.override(task_id="told", on_success_callback=page_for_task)()

with case("queries_retry_callback", **ONCE):

    def page_for_retry(context):
        ti = context["ti"]
        note(ti.dag_id, ti.try_number, ti.max_tries, context["exception"], context["next_ds"])

    @task(retries=1, retry_delay=timedelta(0), on_retry_callback=page_for_retry)
    def flaky(ti=None):
        if ti.try_number == 1:
            raise ValueError("on purpose")

    flaky()


def page_with_result(context):
    note(context["dag"].dag_id, context["ti"].xcom_pull())


with case("queries_pull_in_callback", on_success_callback=page_with_result, **ONCE):
    good()

with case("queries_final_status", **ONCE):

    def final_status(dag_run, task_instance):
        for other in dag_run.get_task_instances():
            if other.current_state() != State.SUCCESS and other.task_id != task_instance.task_id:
                raise AirflowFailException(f"{other.task_id} has failed")

    bad() >> ask(final_status)

with case("queries_skip_callback", **ONCE):
    good() >> skip.override(on_skipped_callback=page_for_task)()

with case("queries_old_rules", **ONCE):
    join = DummyOperator(task_id="join", trigger_rule="none_failed_or_skipped")
    [good(), skip()] >> join >> ask(lambda dag_run: dag_run.get_task_instance("join").state)
