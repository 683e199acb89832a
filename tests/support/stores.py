"""Fixtures that run a test on SQLite, on PostgreSQL and, among the slow ones, through PgBouncer."""

import pytest

from tests.support.servers import PgBouncer, Postgres
from turbofan.settings import Settings
from turbofan.store.database import Database


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(
    params=["sqlite", "postgresql", pytest.param("pgbouncer", marks=pytest.mark.slow)],
)
def store_settings(request, tmp_path):
    """The settings of a store that does not exist yet."""
    url = ""
    if request.param != "sqlite":
        server = postgres = request.getfixturevalue("postgres")
        if request.param == "pgbouncer":
            server = PgBouncer(server).__enter__()
            request.addfinalizer(server.__exit__)
        url = server.new_database()
        request.addfinalizer(lambda: postgres.drop_database(url))
    return Settings.load(
        {
            "TURBOFAN_HOME": str(tmp_path / "home"),
            "AIRFLOW_HOME": str(tmp_path / "airflow"),
            "TURBOFAN_DATABASE_URL": url,
        }
    )


@pytest.fixture
def database(store_settings):
    database = Database(store_settings)
    yield database
    database.close()
