"""XComs, Variables, Connections and the context, as an Airflow 2 DAG sees them."""

from collections.abc import Sequence
from datetime import datetime

from airflow.contrib.sensors.file_sensor import FileSensor
from airflow.decorators import task
from airflow.exceptions import AirflowNotFoundException
from airflow.hooks.base_hook import BaseHook
from airflow.models import BaseOperator, Connection, SkipMixin, Variable
from airflow.operators.bash_operator import BashOperator
from airflow.operators.dummy_operator import DummyOperator
from airflow.operators.python_operator import BranchPythonOperator
from cases import ONCE, case, raised


def push(task_id, result=None, **values):
    @task(task_id=task_id)
    def pushing(ti=None):
        for key, value in values.items():
            ti.xcom_push(key, value)
        return result

    return pushing()


def is_many(value):
    return isinstance(value, Sequence) and not isinstance(value, str)


def pull(*forms):
    @task(task_id="pull")
    def pulling(ti=None):
        pulled = [ti.xcom_pull(**form) for form in forms]
        return [list(value) if is_many(value) else value for value in pulled]

    return pulling()


@task
def double(number):
    return 2 * number or None


with case("values_key_of_any_task", **ONCE):
    push("a", colour="red") >> pull({"key": "colour"}, {"key": "size"})

with case("values_latest_push_wins", **ONCE):
    push("b", 1, colour="red") >> push("a", 2, colour="blue") >> pull({"key": "colour"}, {})

with case("values_default", **ONCE):
    push("a", empty=None) >> pull(
        {"task_ids": "a", "default": "none"},
        {"task_ids": "a", "key": "empty", "default": "none"},
        {"task_ids": "unknown", "default": 0},
    )

with case("values_several_tasks", **ONCE):
    [push("a", 1), push("b"), push("c", 3)] >> pull(
        {"task_ids": ["c", "b", "a"]}, {"task_ids": ["a"]}, {"task_ids": ["b"]}, {"task_ids": []}
    )

with case("values_any_key", **ONCE):
    push("a", colour="red") >> pull({"task_ids": "a", "key": None})

with case("values_mapped", **ONCE):
    double.expand(number=[1, 0, 3]) >> pull(
        {"task_ids": "double"},
        {"task_ids": "double", "map_indexes": 2},
        {"task_ids": "double", "map_indexes": [2, 1, 0]},
        {"task_ids": "double", "map_indexes": 1, "default": "none"},
        {"task_ids": ["double"]},
    )

with case("values_map_of_one", **ONCE):
    double.expand(number=[4]) >> pull(
        {"task_ids": "double"}, {"task_ids": "double", "map_indexes": None}
    )

with case(
    "values_prior_dates", schedule="@daily", end_date=datetime(2024, 1, 3), max_active_runs=1
):

    @task
    def count(ti=None):
        before = ti.xcom_pull(key="count", include_prior_dates=True, default=0)
        ti.xcom_push("count", before + 1)
        return [before, ti.xcom_pull(task_ids="count", key="count", include_prior_dates=True)]

    count()

with case("values_pull_in_template", **ONCE):
    push("a", [1], colour="red") >> BashOperator(
        task_id="echo",
        bash_command="echo {{ ti.xcom_pull(key='colour') }} {{ ti.xcom_pull('a')[0] }}",
    )

with case("values_pull_through_operator", **ONCE):

    @task
    def through(**context):
        context["task"].xcom_push(context, "own", 5)
        return [context["task"].xcom_pull(context, key=key) for key in ("colour", "own")]

    push("a", colour="red") >> through()

with case("values_branch_on_key", **ONCE):
    choose = BranchPythonOperator(
        task_id="choose", python_callable=lambda ti: ti.xcom_pull(key="way")
    )
    push("a", way="left") >> choose >> [DummyOperator(task_id=way) for way in ("left", "right")]

with case("values_missing_variable", **ONCE):

    @task
    def missing(var=None):
        return [
            raised(lambda: Variable.get("missing"), KeyError),
            raised(lambda: var["value"].missing, KeyError),
            Variable.get("missing", default_var="default"),
            Variable.get("missing", None),
            var["json"].get("missing", 3),
        ]

    missing()

with case("values_variable_at_top_level", **ONCE):
    outcome = raised(lambda: Variable.get("missing"), KeyError)
    task(task_id="tell")(lambda text: text)(outcome)

with case("values_variable_changes", **ONCE):

    @task
    def change():
        first = Variable.setdefault("settings", {"a": 1}, deserialize_json=True)
        Variable.update("settings", {"a": 2}, serialize_json=True)
        second = Variable.get("settings", deserialize_json=True)
        Variable.delete("settings")
        return [first, second, raised(lambda: Variable.update("settings", "x"), KeyError)]

    change()

with case("values_missing_connection", **ONCE):

    @task
    def no_connection(conn=None):
        lookups = (BaseHook.get_connection, Connection.get_connection_from_secrets)
        errors = [raised(lambda f=f: f("missing"), AirflowNotFoundException) for f in lookups]
        return [*errors, conn.get("missing", "default")]

    no_connection()

with case("values_default_connections", **ONCE):

    @task
    def defaults():
        names = (
            "aws",
            "fs",
            "google_cloud",
            "kubernetes",
            "postgres",
            "redis",
            "sftp",
            "spark",
            "ssh",
        )
        found = [BaseHook.get_connection(f"{name}_default") for name in names]
        return [[c.conn_type, c.host, c.port, c.login, c.schema, c.extra_dejson] for c in found]

    FileSensor(task_id="file", filepath="/", timeout=5) >> defaults()

with case("values_context", **ONCE):

    @task
    def look(**context):
        ti, run = context["ti"], context["dag_run"]
        return [
            context["conf"].getint("core", "max_map_length"),
            context["test_mode"],
            f"{ti.state} {run.state} {run.run_type} {ti.operator}",
            [run.conf, run.external_trigger, ti.try_number, ti.map_index],
        ]

    look()


class Gate(BaseOperator, SkipMixin):
    def execute(self, context):
        self.skip(context["dag_run"], context["execution_date"], self.downstream_list)
        return "went on"


with case("values_own_gate", **ONCE):
    Gate(task_id="gate") >> DummyOperator(task_id="after")
