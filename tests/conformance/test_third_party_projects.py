"""Projects made with dag-factory and with Cosmos run unchanged.

They need `pip install dag-factory astronomer-cosmos`, and `dbt` with dbt-duckdb on the PATH.
"""

import shutil
from importlib.util import find_spec

import pytest

from tests.support.engines import running, states, values

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NO_TELEMETRY = {
    "DO_NOT_TRACK": "True",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False",
    "AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY": "False",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "False",
    "OPENLINEAGE_DISABLED": "True",
}

FACTORY = {
    "dags/load_from_yaml.py": """
        from pathlib import Path

        from airflow.sdk import DAG  # Airflow parses only files that mention it.
        from dagfactory import load_yaml_dags

        load_yaml_dags(globals_dict=globals(), dags_folder=str(Path(__file__).parent))
    """,
    "config/steps.py": """
        def regions():
            return [["north"], ["south"]]

        def load(region):
            return region.upper()
    """,
    "dags/sales.yml": """
        default:
          default_args:
            start_date: 2024-01-01
            retries: 1
        sales:
          schedule: null
          params:
            greeting: hello
          task_groups:
            - group_name: prepare
          tasks:
            - task_id: greet
              operator: airflow.providers.standard.operators.bash.BashOperator
              bash_command: "echo {{ params.greeting }}"
              task_group_name: prepare
            - task_id: regions
              operator: airflow.providers.standard.operators.python.PythonOperator
              python_callable: steps.regions
              dependencies: [prepare]
            - task_id: load
              operator: airflow.providers.standard.operators.python.PythonOperator
              python_callable: steps.load
              expand:
                op_args: regions.output
              dependencies: [regions]
    """,
}

COSMOS = {
    "dags/shop.py": """
        import os
        from pathlib import Path

        from airflow.sdk import DAG  # Airflow parses only files that mention it.
        from cosmos import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
        from cosmos.constants import InvocationMode

        project = Path(os.environ["AIRFLOW_HOME"], "shop")
        dbt = {
            "dbt_executable_path": os.environ["DBT"],
            "invocation_mode": InvocationMode.SUBPROCESS,
        }
        shop = DbtDag(
            dag_id="shop",
            project_config=ProjectConfig(project, install_dbt_deps=False),
            profile_config=ProfileConfig("shop", "dev", project / "profiles.yml"),
            render_config=RenderConfig(**dbt),
            execution_config=ExecutionConfig(**dbt),
            schedule=None,
            max_active_tasks=1,
        )
    """,
    "shop/dbt_project.yml": """
        name: shop
        profile: shop
    """,
    "shop/profiles.yml": """
        shop:
          target: dev
          outputs:
            dev:
              type: duckdb
              path: "{{ env_var('AIRFLOW_HOME') }}/shop.duckdb"
    """,
    "shop/seeds/orders.csv": "customer,amount\nada,3\nada,4\nbob,5\n",
    "shop/models/totals.sql": """
        select customer, sum(amount) as total from {{ ref('orders') }} group by customer
    """,
    "shop/models/report.sql": """
        {{ config(materialized='external', location=env_var('AIRFLOW_HOME') ~ '/report.csv') }}
        select * from {{ ref('totals') }} order by customer
    """,
    "shop/models/schema.yml": """
        version: 2
        models:
          - name: totals
            columns:
              - name: customer
                data_tests: [unique]
    """,
}


@pytest.mark.skipif(not find_spec("dagfactory"), reason="dag-factory is not installed")
@pytest.mark.parametrize("name", ["turbofan", "airflow"])
def test_a_dag_factory_project_runs(name, tmp_path):
    with running(name, tmp_path, FACTORY, NO_TELEMETRY) as engine:
        state, tasks = engine.run("sales", conf={"greeting": "hi"})
    assert state == "success"
    assert values(tasks) == {
        "prepare.greet": "hi",
        "regions": [["north"], ["south"]],
        "load[0]": "NORTH",
        "load[1]": "SOUTH",
    }


@pytest.mark.skipif(not find_spec("cosmos"), reason="astronomer-cosmos is not installed")
@pytest.mark.skipif(not shutil.which("dbt"), reason="dbt is not installed")
@pytest.mark.parametrize("name", ["turbofan", "airflow"])
def test_a_cosmos_project_builds_and_tests_its_models(name, tmp_path):
    env = {"DBT": shutil.which("dbt"), "AIRFLOW__COSMOS__CACHE_DIR": str(tmp_path / "cache")}
    with running(name, tmp_path, COSMOS, NO_TELEMETRY | env) as engine:
        _, tasks = engine.run("shop")
    steps = ("orders_seed", "totals.run", "totals.test", "report_run")
    assert states(tasks) == dict.fromkeys(steps, "success")
    assert (tmp_path / "report.csv").read_text().split() == ["customer,total", "ada,7", "bob,5"]
