"""One real server for these tests. Each test keeps to runs and names of its own."""

import shutil
from pathlib import Path

import pytest

from tests.support.product import PASSWORD, Product
from tests.support.rest import Rest
from tests.support.waiting import wait_for


@pytest.fixture(
    scope="session", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
)
def rest_product(request, tmp_path_factory):
    url = "" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with Product(tmp_path_factory.mktemp("api")) as product:
        product.env["TURBOFAN_DATABASE_URL"] = url
        shutil.copytree(Path(__file__).with_name("dags"), product.dags, dirs_exist_ok=True)
        product.write("broken.py", "from airflow.sdk import DAG\n\nraise KeyError('no setting')\n")
        yield product


@pytest.fixture(scope="session")
def rest_server(rest_product):
    return rest_product.serve()


@pytest.fixture(scope="session")
def rest(rest_server):
    """Logged in as the admin, once every DAG file is served."""
    rest = Rest.log_in(rest_server.url, "admin", PASSWORD)
    wait_for(
        lambda: (
            {"etl", "quick", "talker"} <= set(rest.column("dags", "dag_id"))
            and rest.get("importErrors", filename="broken.py")["total_entries"]
        ),
        what="the DAG files to be parsed",
    )
    return rest


@pytest.fixture(scope="session")
def etl_run(rest):
    """The path of a finished run that no test changes."""
    return rest.wait(rest.trigger("etl", "reference", logical_date="2024-05-01T00:00:00Z"))
