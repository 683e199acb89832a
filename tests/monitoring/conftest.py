"""One server for these tests, which sends to a StatsD and an OTLP receiver on loopback."""

import shutil
from pathlib import Path

import pytest

from tests.support.product import PASSWORD, Product
from tests.support.receivers import OtlpReceiver, StatsdReceiver
from tests.support.rest import Rest
from tests.support.waiting import wait_for

PROJECT = Path(__file__).with_name("project")


@pytest.fixture(scope="package")
def statsd():
    with StatsdReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="package")
def otlp():
    with OtlpReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="package")
def watched(tmp_path_factory, statsd, otlp):
    with Product(tmp_path_factory.mktemp("watched")) as product:
        shutil.copy(PROJECT / "jobs.py", product.dags)
        product.env |= statsd.environ | otlp.environ
        product.env |= {
            "AIRFLOW__TRACES__OTEL_ON": "True",
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(PROJECT / "plugins"),
            "AIRFLOW__API__EXPOSE_CONFIG": "True",
            "AIRFLOW__SMTP__SMTP_PASSWORD": "letters-only",
            "TURBOFAN_METRICS_MAX_DAGS": "2",
        }
        yield product


@pytest.fixture(scope="package")
def server(watched):
    return watched.serve()


@pytest.fixture(scope="package")
def rest(server):
    """After one run of `good` and one of `bad`."""
    rest = Rest.log_in(server.url, "admin", PASSWORD)
    wait_for(lambda: "good" in rest.column("dags", "dag_id"), what="the DAG file to be parsed")
    good, bad = rest.trigger("good", "r"), rest.trigger("bad", "r")
    rest.wait(good)
    rest.wait(bad, "failed")
    return rest
