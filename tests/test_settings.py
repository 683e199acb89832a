import pytest

from turbofan.settings import Settings


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://host/name", True),
        (" postgresql://host/name\n", True),
        ("Postgres+psycopg2://host/name", True),
        ("sqlite:////postgres.db", False),
        (" ", False),
    ],
)
def test_the_database_url_says_whether_the_store_is_postgres(url, expected):
    settings = Settings.load({"TURBOFAN_DATABASE_URL": url})
    assert settings.uses_postgres is expected
    assert settings.database_url == url.strip()
