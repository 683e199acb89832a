"""Fixtures that run a test once on SQLite and once on PostgreSQL."""

import pytest

from tests.support.servers import Postgres
from turbofan.settings import Settings
from turbofan.store.database import Database


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_settings(request, tmp_path):
    """The settings of a store that does not exist yet."""
    is_sqlite = request.param == "sqlite"
    return Settings.load(
        {
            "TURBOFAN_HOME": str(tmp_path / "home"),
            "AIRFLOW_HOME": str(tmp_path / "airflow"),
            "TURBOFAN_DATABASE_URL": (
                "" if is_sqlite else request.getfixturevalue("postgres").new_database()
            ),
        }
    )


@pytest.fixture
def database(store_settings):
    database = Database(store_settings)
    yield database
    database.close()
