import os

import pytest

from tests.support.product import Product
from tests.support.stores import database, postgres, store_settings  # noqa: F401

# These tests are not a team's tests of its DAGs. Those that import Airflow patch it themselves.
os.environ["TURBOFAN_TESTING"] = "off"


@pytest.fixture
def product(tmp_path):
    """The installed command, with a home and a DAG folder of its own."""
    with Product(tmp_path) as product:
        yield product


@pytest.fixture(scope="module")
def shared_product(tmp_path_factory):
    """The same for a whole module, which spares each test the start of a server."""
    with Product(tmp_path_factory.mktemp("shared")) as product:
        yield product
