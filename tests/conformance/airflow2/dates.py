"""Which runs an Airflow 2 DAG gets, and the dates that its tasks see."""

from datetime import datetime, timedelta

import pendulum
from airflow.datasets import Dataset
from airflow.decorators import task
from airflow.operators.bash_operator import BashOperator
from airflow.operators.dummy import DummyOperator
from airflow.operators.latest_only_operator import LatestOnlyOperator
from airflow.operators.python_operator import PythonOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor
from airflow.timetables.trigger import CronTriggerTimetable
from cases import ONCE, START, case, iso
from dateutil.relativedelta import relativedelta

SECOND = datetime(2024, 1, 2)
TWO_DAYS = {"schedule_interval": "@daily", "end_date": SECOND}
ONE_DAY = {"schedule_interval": "@daily", "end_date": START}
DATES = ("execution_date", "prev_execution_date", "next_execution_date", "data_interval_end")
TEXTS = ("ds", "ts_nodash", "prev_ds", "next_ds_nodash", "yesterday_ds", "tomorrow_ds")


@task
def dates(**context):
    return [*(iso(context[key]) for key in DATES), *(str(context[key]) for key in TEXTS)]


@task
def neighbours(dag=None, execution_date=None):
    between = execution_date + timedelta(minutes=7)
    steps = (dag.following_schedule, dag.previous_schedule, dag.normalize_schedule)
    return [iso(step(date)) for step in steps for date in (execution_date, between)]


@task
def is_dated(dag_run=None, **context):
    """For a run whose date comes from the clock."""
    date = context["execution_date"]
    return [
        context["ds"] == f"{date:%Y-%m-%d}" == context["next_ds"]
        if dag_run.external_trigger
        else 0,
        abs(pendulum.now() - date) < timedelta(hours=2),
        f"{dag_run.run_type}",
        dag_run.external_trigger,
    ]


with case("dates_daily", **TWO_DAYS):
    dates() >> neighbours()

with case("dates_schedule_keyword", schedule="30 6 * * *", end_date=datetime(2024, 1, 3)):
    dates() >> neighbours()

with case(
    "dates_default_schedule", start_date=datetime(2024, 1, 1, 5), end_date=SECOND.replace(hour=5)
):
    dates() >> neighbours()

with case("dates_timedelta", schedule=timedelta(hours=10), end_date=START.replace(hour=12)):
    dates() >> neighbours()

with case("dates_relativedelta", schedule=relativedelta(months=1), end_date=datetime(2024, 2, 1)):
    dates() >> neighbours()

with case("dates_weekly", schedule_interval="@weekly", end_date=datetime(2024, 1, 14)):
    dates()

with case(
    "dates_weekdays",
    schedule="0 9 * * 1-5",
    start_date=datetime(2024, 1, 5),
    end_date=datetime(2024, 1, 9),
):
    dates()

with case("dates_once", **ONCE):
    dates() >> neighbours()

with case("dates_none", schedule_interval=None):
    dates()

with case(
    "dates_clock_change",
    schedule="0 6 * * *",
    start_date=pendulum.datetime(2024, 3, 30, tz="Europe/Paris"),
    end_date=datetime(2024, 4, 1),
):
    dates() >> neighbours()

with case("dates_no_catchup", catchup=False, **TWO_DAYS):
    dates()

with case(
    "dates_in_default_args",
    start_date=None,
    default_args={"start_date": "2024-01-01", "end_date": SECOND},
):
    dates()

with case("dates_of_tasks", **TWO_DAYS):
    DummyOperator(task_id="early", end_date=START)
    DummyOperator(task_id="late", start_date=SECOND)

with case(
    "dates_timetable", timetable=CronTriggerTimetable("0 3 * * *", timezone="UTC"), end_date=SECOND
):
    dates()

with case("dates_templates", **ONE_DAY):
    BashOperator(
        task_id="template",
        bash_command="echo '{{ execution_date }} {{ next_execution_date.strftime('%d') }} {{ ts }} "
        "{{ macros.ds_add(ds, -7) }} {{ run_id[:11] }} {{ task_instance_key_str }} "
        "{{ dag.following_schedule(execution_date) }} {{ ti.execution_date.day }}' "
        "$AIRFLOW_CTX_EXECUTION_DATE",
    )

with case("dates_ranges", **TWO_DAYS):

    @task
    def ranges(dag=None):
        first, last = pendulum.datetime(2024, 1, 1, 3), pendulum.datetime(2024, 1, 4)
        return [
            [iso(date) for date in dag.get_run_dates(first, last)],
            [iso(date) for date in dag.date_range(first, end_date=last)],
            [iso(info.run_after) for info in dag.iter_dagrun_infos_between(first, last)],
            dag.is_fixed_time_schedule(),
            dag.normalized_schedule_interval,
            dag.catchup,
        ]

    ranges()

with case("dates_next_info", **TWO_DAYS):

    @task
    def next_info(dag=None, dag_run=None):
        interval = dag.get_run_data_interval(dag_run)
        infos = [dag.next_dagrun_info(interval), dag.next_dagrun_info(interval, restricted=False)]
        return [info and iso(info.logical_date) for info in (*infos, dag.next_dagrun_info(None))]

    next_info()

with case("dates_previous_success", max_active_runs=1, **TWO_DAYS):
    PythonOperator(
        task_id="previous",
        provide_context=True,
        depends_on_past=True,
        python_callable=lambda **context: [
            iso(context[f"prev_{key}_success"]) for key in ("execution_date", "data_interval_end")
        ],
    )

with case("dates_latest_only", **ONE_DAY):
    LatestOnlyOperator(task_id="latest") >> DummyOperator(task_id="after")

with case("dates_marker", **ONE_DAY):
    ExternalTaskMarker(
        task_id="marker",
        external_dag_id="dates_external",
        external_task_id="wait",
        execution_date="{{ execution_date.isoformat() }}",
    )

with case("dates_external", schedule="0 2 * * *", end_date=SECOND):
    ExternalTaskSensor(
        task_id="wait",
        external_dag_id="dates_marker",
        external_task_id="marker",
        execution_date_fn=lambda date: date - timedelta(hours=2),
        poke_interval=1,
    )

with case("dates_trigger", **ONCE):
    TriggerDagRunOperator(task_id="now", trigger_dag_id="dates_triggered_now")
    TriggerDagRunOperator(
        task_id="then", trigger_dag_id="dates_triggered_then", execution_date="2024-02-03T10:00:00"
    )

with case("dates_triggered_now", schedule=None):
    is_dated()

with case(
    "dates_triggered_then",
    schedule="@daily",
    start_date=datetime(2024, 1, 1, 1),
    end_date=datetime(2024, 2, 4),
    catchup=False,
):
    dates()

with case("dates_producer", **ONE_DAY):
    BashOperator(task_id="write", bash_command="true", outlets=[Dataset("cases/table")])

with case("dates_consumer", schedule=[Dataset("cases/table")]):
    is_dated()
    task(task_id="events")(lambda triggering_dataset_events=None: list(triggering_dataset_events))()

with case("dates_hourly", schedule="15 * * * *", end_date=START.replace(hour=2)):
    dates() >> neighbours()

with case("dates_set_afterwards", **TWO_DAYS) as dag:
    dag.catchup = False
    dates()
