"""`dags test`, `tasks test`, `tasks render` and `connections test`."""

import pytest

from tests.support.commands import Commands

DAG = """
    import os
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, task

    with DAG("etl", params={"region": "eu"}):

        @task
        def tables():
            print("listing the tables")
            return ["orders", "users"]

        @task(retries=5)
        def count(table, params):
            print("counting", table, params["region"], os.environ.get("STAGE"))
            if params["region"] == "mars":
                raise ValueError("no such region")

        publish = BashOperator(
            task_id="publish",
            bash_command="publish {{ ti.xcom_pull('tables') }} {{ ds }} {{ var.value.api_token }}",
        )
        count.expand(table=tables()) >> publish
"""


@pytest.fixture(scope="module")
def product(shared_product):
    shared_product.write("etl.py", DAG)
    shared_product.env["AIRFLOW__CORE__DAGS_FOLDER"] = str(shared_product.dags)
    Commands(shared_product)("variables", "set", "api_token", "hunter2hunter2")
    return shared_product


@pytest.fixture(scope="module")
def dag_test(product):
    return product.cli("dags", "test", "etl", "2026-02-03", "--mark-success-pattern", "pub.*")


def test_dags_test_finds_the_dag_prints_its_logs_and_waives_what_matches(dag_test):
    assert dag_test.returncode == 0, dag_test.stdout + dag_test.stderr
    assert dag_test.stdout.index("listing the tables") < dag_test.stdout.index("counting users eu")
    assert "(4 tasks: 4 success)" in dag_test.stdout


def test_tasks_test_runs_one_instance_on_a_runs_xcoms_once_and_leaves_no_run(product, dag_test):
    before = Commands(product).json("dags", "list-runs", "etl")
    result = product.cli(
        *("tasks", "test", "etl", "count", "2026-02-03", "--map-index", 1),
        *("-t", '{"region": "mars"}', "--env-vars", '{"STAGE": "dev"}'),
    )
    assert result.returncode == 1, result.stderr
    assert result.stdout.count("counting") == 1
    assert "counting users mars dev" in result.stdout
    assert "ValueError: no such region" in result.stdout
    assert Commands(product).json("dags", "list-runs", "etl") == before


def test_a_task_from_airflow_2_knows_that_it_is_being_tested(product):
    product.write(
        "old.py",
        """
        from airflow import DAG
        from airflow.decorators import task

        with DAG("old", schedule_interval=None):
            task(task_id="write")(lambda **context: print("test_mode is", context["test_mode"]))()
        """,
    )
    result = product.cli("tasks", "test", "old", "write")
    assert "test_mode is True" in result.stdout, result.stdout + result.stderr


def test_render_fills_in_dates_and_xcoms_and_masks_secrets(product, dag_test):
    result = product.cli("tasks", "render", "etl", "publish", "2026-02-03")
    assert "# property: bash_command" in result.stdout, result.stderr
    assert "publish ['orders', 'users'] 2026-02-03 ***" in result.stdout


def test_a_connection_is_tested_by_its_hook_only_where_that_is_enabled(product):
    turbofan = Commands(product)
    host = product.folder / "no such folder" / "shop.db"
    turbofan("connections", "add", "shop", "--conn-type", "sqlite", "--conn-host", host)
    assert "TEST_CONNECTION=Enabled" in turbofan.refusal("connections", "test", "shop")
    result = product.cli(
        "connections", "test", "shop", env={"AIRFLOW__CORE__TEST_CONNECTION": "Enabled"}
    )
    assert result.returncode == 1, result.stderr
    assert "unable to open database file" in result.stdout
