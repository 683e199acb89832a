"""The columns and lesser methods of Airflow 2's models, and a branch above a map."""

import socket
from datetime import datetime, timedelta

from airflow.decorators import task
from airflow.models import XCom
from cases import ONCE, case, iso, note

TWO_DAYS = {"schedule": "@daily", "end_date": datetime(2024, 1, 2), "max_active_runs": 1}


@task(priority_weight=5, pool_slots=2)
def day(ds=None, ti=None):
    ti.xcom_push("extra", f"extra {ds}")
    return ds


@task
def echo(number):
    return number


with case("models_columns", **ONCE):

    @task
    def columns(dag_run=None, ti=None):
        found = dag_run.get_task_instance("day")
        for each in found, ti, dag_run:
            each.refresh_from_db()
        return [
            [found.operator, found.operator_name, found.custom_operator_name],
            [found.hostname == ti.hostname == socket.gethostname(), found.pid > 0],
            [found.pool_slots, found.priority_weight, found.rendered_map_index, [*found.key[:2]]],
            dag_run.queued_at <= found.queued_dttm <= found.start_date <= ti.queued_dttm,
            [ti.key.try_number, ti.next_try_number, ti.priority_weight, f"{ti.state}"],
            [ti.get_dagrun().id == dag_run.id, dag_run.is_backfill],
        ]

    day() >> columns()

with case("models_dag", **TWO_DAYS):

    @task
    def about_dag(dag=None, execution_date=None):
        start = execution_date - timedelta(days=5)
        return [
            [dag.is_paused, dag.get_is_paused(), dag.get_is_active(), dag.has_dag_runs()],
            [dag.get_num_active_runs(), iso(dag.latest_execution_date)],
            len(dag.get_dagruns_between(start, execution_date)),
            len(dag.get_task_instances(start, state="success")),
        ]

    about_dag()

with case("models_previous", **TWO_DAYS):

    @task
    def earlier(ti=None):
        before = ti.get_previous_ti()
        return [
            before and [before.state, iso(before.execution_date), before.xcom_pull("day")],
            [iso(ti.get_previous_execution_date("success")), bool(ti.previous_start_date_success)],
            bool(ti.previous_ti),
        ]

    day() >> earlier()

with case("models_xcoms", **TWO_DAYS):

    @task
    def search(dag=None, execution_date=None, run_id=None):
        own = {"dag_id": dag.dag_id, "task_id": "day", "key": "extra"}
        later = execution_date + timedelta(hours=1)
        many = XCom.get_many(execution_date, "extra", dag_ids=dag.dag_id, include_prior_dates=True)
        return [
            XCom.get_one(execution_date=execution_date, **own),
            XCom.get_one(execution_date=later, **own),
            XCom.get_one(execution_date=later, include_prior_dates=True, **own),
            XCom.get_one(run_id=run_id, dag_id=dag.dag_id, key="extra"),
            [[each.task_id, each.value, iso(each.execution_date)] for each in many],
            [many.count(), many.first().key, len(many.all())],
        ]

    day() >> search()


def page(context):
    names = ("start_date", "data_interval_start", "execution_date")
    nones = [context[f"prev_{name}_success"] is None for name in names]
    note(
        context["dag"].dag_id, context["ds"], nones, context["ti"].hostname == socket.gethostname()
    )


with case("models_last_success_in_callback", on_success_callback=page, **TWO_DAYS):
    day()

with case("models_short_circuit_above_map", **ONCE):
    task.short_circuit(task_id="gate")(lambda: False)() >> echo.expand(number=[1, 2])
