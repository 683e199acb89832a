"""What an Airflow 2 team's tests and helpers expect of tasks, runs, mocks and logs."""

from datetime import UTC, datetime, timedelta
from unittest import mock

from airflow import DAG
from airflow.decorators import task
from airflow.models import BaseOperator, TaskInstance, Variable
from airflow.operators.python_operator import PythonOperator

DAY = datetime(2024, 3, 2, tzinfo=UTC)


def daily(dag_id):
    return DAG(dag_id, schedule_interval="@daily", start_date=DAY - timedelta(days=9))


def test_a_callback_is_kept_as_given_and_may_be_assigned():
    own, alerts, hour = mock.Mock(), [], timedelta(hours=1)

    def alert(context):
        context["ti"].log.info("Paging")
        alerts.append((str(context["dag_run"]), context["conf"].get("webserver", "base_url")))

    with daily("alerts") as dag:
        PythonOperator(task_id="plain", python_callable=lambda: 1 / 0, sla=hour)
        PythonOperator.partial(task_id="map", python_callable=lambda: 1 / 0).expand(op_args=[[]])
        PythonOperator(task_id="own", python_callable=lambda: 1 / 0, on_failure_callback=own)
    assert [each.on_failure_callback for each in dag.tasks] == [None, None, own]
    assert [each.sla for each in dag.tasks] == [hour, None, None]
    for each in dag.tasks[:2]:
        each.on_failure_callback = alert
    dag.test(execution_date=DAY)
    assert (own.call_count, len(alerts)) == (1, 2)
    assert alerts[0][0].startswith("<DagRun alerts @ 2024-03-02 00:00:00+00:00: manual__2024-03-02")
    assert alerts[0][1] == "http://localhost:8080"


def test_a_tests_run_has_the_neighbours_of_its_schedule():
    seen = []

    def note(ti, prev_ds, next_ds, execution_date):
        ti.xcom_push("day", next_ds, execution_date=execution_date)
        seen.append((prev_ds, ti.xcom_pull(key="day")))

    with daily("neighbours") as dag:
        operator = PythonOperator(task_id="note", python_callable=note)
    operator.run(DAY, DAY)
    dag.test(execution_date=DAY)
    dag.create_dagrun(execution_date=DAY, external_trigger=True).get_task_instance("note").run()
    assert seen == [("2024-03-01", "2024-03-03"), ("2024-03-01", "2024-03-02"), ("2024-03-02",) * 2]


def test_a_mock_of_variables_holds_in_templates():
    with daily("variables"):
        echo = task(task_id="echo")(lambda text: text)(
            "{{ var.value.get('region', default='none') }} {{ var.json.limits.rows }}"
        )
    values = {("region", False): "eu", ("limits", True): {"rows": 3}}
    ti = TaskInstance(echo.operator, DAY)
    with mock.patch.object(Variable, "get") as get:
        get.side_effect = lambda key, *_, deserialize_json: values[key, deserialize_json]
        ti.run()
    assert ti.xcom_pull("echo") == "eu 3"


def test_caplog_has_what_an_operator_logs(caplog):
    class Counting(BaseOperator):
        def execute(self, context):
            self.log.getChild("rows").warning("Only %d rows", 3)
            self.log.info("Counted", table="orders")

    with daily("logs") as dag:
        Counting(task_id="count").execute({})
        PythonOperator(task_id="give", python_callable=lambda: 7)
    dag.test()
    assert [caplog.messages.count(text) for text in ("Only 3 rows", "Counted")] == [2, 2]
    assert "Returned value was: 7" in caplog.text
