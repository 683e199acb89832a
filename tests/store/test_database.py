import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from cryptography.fernet import Fernet

from tests.support.servers import PASSWORD, PgBouncer, Postgres
from tests.support.waiting import free_port
from turbofan.errors import Invalid, Unavailable
from turbofan.settings import Settings
from turbofan.store import postgres as backend
from turbofan.store.database import Database, upsert
from turbofan.store.tables.cluster import lease, pools


def open_store(tmp_path, url, **environ):
    environ |= {"TURBOFAN_HOME": str(tmp_path / "home"), "TURBOFAN_DATABASE_URL": url}
    return Database(Settings.load(environ))


def term(connection):
    return connection.scalar(sa.select(lease.c.term))


def add_to_term(database):
    with database.write() as connection:
        connection.execute(lease.update().values(term=term(connection) + 1))


def test_a_failed_transaction_leaves_nothing(database):
    with pytest.raises(KeyError), database.write() as connection:
        connection.execute(lease.update().values(term=7))
        raise KeyError
    with database.read() as connection:
        assert term(connection) == 0


def test_a_reader_sees_one_state_and_blocks_no_writer(database):
    with database.read() as connection:
        assert term(connection) == 0
        add_to_term(database)
        assert term(connection) == 0
    with database.read() as connection:
        assert term(connection) == 1


def test_writers_that_read_first_lose_no_update(database):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_to_term, [database] * 40))
    with database.read() as connection:
        assert term(connection) == 40


def test_a_savepoint_contains_a_failed_statement(database):
    with database.write() as connection:
        with pytest.raises(sa.exc.IntegrityError), connection.begin_nested():
            connection.execute(lease.insert().values(id=1, term=0, revision=0))
        connection.execute(lease.update().values(term=3))
    with database.read() as connection:
        assert term(connection) == 3


def test_text_with_a_nul_is_stored_and_found_again(database):
    row = {"name": "a\0b", "slots": 1, "include_deferred": False}
    with database.write() as connection:
        upsert(connection, pools, [row])
        upsert(connection, pools, [row | {"slots": 2}])
        connection.execute(lease.update().values(holder={"text": "a\0b"}))
    with database.read() as connection:
        assert connection.scalar(sa.select(pools.c.slots).where(pools.c.name == "a\0b")) == 2
        assert connection.scalar(sa.select(lease.c.holder)) == {"text": "a\0b"}


def test_a_server_with_another_key_or_none_is_told_so(database, tmp_path):
    key = (database.settings.home.path / "fernet.key").read_text()
    url = database.settings.database_url or f"sqlite:///{database.name}"
    elsewhere = tmp_path / "elsewhere"

    with pytest.raises(Invalid, match=r"no key here.*TURBOFAN_FERNET_KEY"):
        open_store(elsewhere, url).cipher  # noqa: B018
    assert not (elsewhere / "home" / "fernet.key").exists()
    with pytest.raises(Invalid, match="is not the store's key"):
        open_store(elsewhere, url, TURBOFAN_FERNET_KEY=Fernet.generate_key().decode()).cipher  # noqa: B018

    cipher = open_store(elsewhere, url, TURBOFAN_FERNET_KEY=f"{key}\r\n").cipher
    assert cipher.decrypt(database.cipher.encrypt("hidden")) == "hidden"
    assert cipher.derive("logins") == database.cipher.derive("logins") != cipher.derive("other")


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", " PostgreSQL"])
def test_the_usual_spellings_of_a_postgresql_url_work(postgres, tmp_path, scheme):
    url = postgres.new_database().replace("postgresql", scheme)
    add_to_term(open_store(tmp_path, url))


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "mysql://u:hunter2@127.0.0.1/db",
        "postgresql://u:x@hunter2@127.0.0.1/db",
        "sqlite://",
    ],
)
def test_a_url_that_cannot_work_is_refused_without_being_quoted(tmp_path, url):
    with pytest.raises(Invalid, match="must look like") as raised:
        open_store(tmp_path, url)
    assert "hunter2" not in str(raised.value)


def test_errors_name_the_database_but_not_the_password(postgres, tmp_path):
    closed_port = postgres.url().replace(str(postgres.port), str(free_port()))
    wrong_password = postgres.url().replace(PASSWORD, f"{PASSWORD}x")
    for url, cause in [(closed_port, "refused"), (wrong_password, "authentication failed")]:
        with pytest.raises(
            Unavailable, match=rf"postgresql://127.0.0.1:\d+/postgres.*{cause}"
        ) as e:
            open_store(tmp_path, url)
        assert PASSWORD not in str(e.value)


def test_a_statement_that_is_too_large_is_bad_input_and_no_outage(database):
    mark = "?" if database.engine.name == "sqlite" else "%s"
    values = (1,) * 66_000
    with pytest.raises(Invalid, match="cannot take this"), database.read() as connection:
        connection.exec_driver_sql(f"SELECT {', '.join([mark] * len(values))}", values)


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path):
    file = tmp_path / "notes.db"
    file.write_text("my notes\n" * 200)
    with pytest.raises(Unavailable, match=r"notes\.db cannot be used: file is not a database"):
        open_store(tmp_path, f"sqlite:///{file}")
    assert file.read_text() == "my notes\n" * 200


def test_a_missing_driver_names_the_extra(tmp_path):
    script = f"""
import sys
sys.modules["psycopg"] = None
from turbofan.settings import Settings
from turbofan.store.database import Database
Database(Settings.load({{
    "TURBOFAN_HOME": {str(tmp_path)!r},
    "TURBOFAN_DATABASE_URL": "postgresql://127.0.0.1:{free_port()}/db",
}}))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'turbofan[postgres]'" in result.stderr


def test_a_restart_of_postgresql_is_survived(tmp_path):
    with Postgres() as server:
        database = open_store(tmp_path, server.new_database())
        add_to_term(database)
        server.restart()
        add_to_term(database)

        with pytest.raises(Unavailable), database.write() as connection:
            connection.execute(lease.update().values(term=100))
            server.stop()
        with pytest.raises(Unavailable):
            add_to_term(database)
        server.start()
        add_to_term(database)
        server.stop()
        # The pool's connection is found dead, and so is the one that is made in its place.
        with pytest.raises(Unavailable):
            add_to_term(database)
        server.start()
        with database.read() as connection:
            assert term(connection) == 3


def test_a_postgresql_that_has_turned_read_only_is_an_outage(postgres, tmp_path):
    database = open_store(tmp_path, postgres.new_database())
    with pytest.raises(Unavailable, match="read-only"), database.write() as connection:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        connection.execute(lease.update().values(term=100))
    database.close()


@pytest.mark.parametrize("inside_a_batch", [False, True])
def test_a_frozen_writer_loses_its_lock_and_its_writes(postgres, tmp_path, inside_a_batch):
    frozen = open_store(tmp_path, postgres.new_database())
    other = Database(frozen.settings)
    has_frozen, may_wake = threading.Event(), threading.Event()

    def freeze():
        has_frozen.set()
        may_wake.wait(backend.SILENT_WRITER_S * 10)

    def write_slowly():
        with frozen.write() as connection:
            driver = connection.connection.driver_connection
            if inside_a_batch:
                # As in `executemany`. The server does not count this as an idle transaction.
                with driver.pipeline():
                    driver.execute("UPDATE lease SET term = 100 RETURNING term").fetchall()
                    freeze()
                    connection.execute(lease.update().values(revision=1))
            else:
                connection.execute(lease.update().values(term=100))
                freeze()

    with ThreadPoolExecutor() as threads:
        writer = threads.submit(write_slowly)
        assert has_frozen.wait(60)
        try:
            add_to_term(other)
        finally:
            may_wake.set()
        assert writer.exception() is not None
    with frozen.read() as connection:
        assert term(connection) == 1


def test_transactions_may_each_get_another_connection_from_a_pooler(postgres, tmp_path):
    with PgBouncer(postgres) as pooler:
        url = pooler.new_database()
        databases = [open_store(tmp_path, url) for _ in range(2)]
        for database in databases * 20:
            add_to_term(database)
        with database.read() as connection:
            assert term(connection) == 40


def test_of_several_hosts_the_one_that_answers_is_used(postgres, tmp_path):
    url = postgres.new_database().replace("@", f"@127.0.0.1:{free_port()},")
    database = open_store(tmp_path, f"{url}?sslmode=disable")
    add_to_term(database)
    assert database.name.startswith("postgresql://127.0.0.1,127.0.0.1/store")
    assert database.engine.url.query["target_session_attrs"] == "read-write"


def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(Invalid, match=r"needs 3\.35 or newer"):
        open_store(tmp_path, "")


def test_nobody_writes_to_sqlite_until_a_commit_and_its_checkpoint_have_returned(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("turbofan.store.database.BUSY_TIMEOUT_S", 0.05)
    first, second = open_store(tmp_path, ""), open_store(tmp_path, "")
    with first.write() as connection:
        # SQLite's own lock is now free, as it is during a checkpoint.
        connection.connection.driver_connection.commit()
        with pytest.raises(Unavailable, match=r"has held .*turbofan\.db-lock"):
            add_to_term(second)
    add_to_term(second)
