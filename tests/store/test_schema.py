import multiprocessing
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.script import ScriptDirectory

from turbofan.errors import Conflict
from turbofan.store import schema
from turbofan.store.database import Database
from turbofan.store.tables import metadata
from turbofan.store.tables.cluster import pools
from turbofan.store.tables.identity import schema_version
from turbofan.store.tables.runs import task_instances


def describe(connection):
    inspector = sa.inspect(connection)
    tables = {
        name: {
            "columns": {c["name"]: repr(c) for c in inspector.get_columns(name)},
            "key": inspector.get_pk_constraint(name),
            "references": sorted(map(repr, inspector.get_foreign_keys(name))),
            "unique": sorted(map(repr, inspector.get_unique_constraints(name))),
        }
        for name in inspector.get_table_names()
        if name != schema_version.name
    }
    for table in tables.values():
        table["columns"] = {n: c.partition(" object at")[0] for n, c in table["columns"].items()}
    queries = {
        "sqlite": "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL "
        "UNION SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'",
        "postgresql": "SELECT indexdef FROM pg_indexes "
        "WHERE schemaname = 'public' AND tablename != 'schema_version'",
    }
    return tables, sorted(connection.scalars(sa.text(queries[connection.dialect.name])))


def test_the_migrations_give_the_schema_of_a_fresh_store(database):
    with database.write() as connection:
        fresh = describe(connection)
        metadata.drop_all(connection)
        config = schema.alembic_config(connection)
        command.upgrade(config, "head")
        assert describe(connection) == fresh, "Run: python -m turbofan.store.migrations MESSAGE"
    assert ScriptDirectory.from_config(config).get_current_head() == schema.VERSION


def test_an_older_store_is_migrated_when_opened_and_keeps_its_rows(database, tmp_path, monkeypatch):
    migrations = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    (migrations / "versions" / "v9000.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', {schema.VERSION!r}\n"
        "def upgrade(): op.execute('ALTER TABLE pools ADD COLUMN colour TEXT')\n"
    )
    monkeypatch.setattr(schema, "MIGRATIONS", migrations)
    monkeypatch.setattr(schema, "VERSION", "9000")
    with Database(database.settings).read() as connection:
        rows = connection.execute(sa.text("SELECT name, colour FROM pools")).all()
        assert rows == [("default_pool", None)]
        assert connection.scalar(schema_version.select()) == "9000"


def test_a_newer_store_is_refused_untouched(database):
    with database.write() as connection:
        connection.execute(schema_version.update().values(version_num="9000"))
        connection.execute(sa.text("DROP TABLE key_proof"))
        before = describe(connection)
    with pytest.raises(Conflict, match=r"newer Turbofan \(schema 9000"):
        Database(database.settings)
    with database.read() as connection:
        assert describe(connection) == before
        assert connection.scalar(schema_version.select()) == "9000"


def test_the_database_of_another_program_is_refused_untouched(database):
    with database.write() as connection:
        metadata.drop_all(connection)
        connection.execute(sa.text("CREATE TABLE dag_run (id INTEGER)"))
    with pytest.raises(Conflict, match=r"not a Turbofan store.*dag_run"):
        Database(database.settings)
    with database.read() as connection:
        assert sa.inspect(connection).get_table_names() == ["dag_run"]


def _open_with(settings, barrier):
    barrier.wait(60)
    Database(settings).cipher.encrypt("works")


def test_processes_that_open_a_new_store_at_once_all_succeed(store_settings):
    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(6)
    processes = [fork.Process(target=_open_with, args=(store_settings, barrier)) for _ in range(6)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * 6
    with Database(store_settings).read() as connection:
        assert connection.scalars(sa.select(pools.c.name)).all() == ["default_pool"]


def test_opening_a_current_store_does_not_load_alembic(database):
    script = """
import sys
from turbofan.settings import Settings
from turbofan.store.database import Database
Database(Settings.load())
print("alembic" in sys.modules)
"""
    assert subprocess.check_output(
        [sys.executable, "-c", script], env=database.settings.environ
    ) == (b"False\n")


def test_the_first_release_s_cancelled_tasks_become_halted(database):
    causes = ["marked as failed", "fail_fast: 'a' failed", "the run timed out", "marked as skipped"]
    with database.write() as connection:
        metadata.drop_all(connection)
        config = schema.alembic_config(connection)
        command.upgrade(config, "0001")
        old = sa.MetaData()
        old.reflect(connection)

        def insert(name, **values):
            table, blanks = old.tables[name], {str: "", int: 1, bool: False}
            needed = (c for c in table.c if not c.nullable)
            row = {c.name: blanks.get(c.type.python_type, datetime.now(UTC)) for c in needed}
            connection.execute(table.insert().values(row | values))

        insert("runs", conf="{}")
        for index, cause in enumerate(causes):
            insert("task_instances", map_index=index, state="skipped", cause=cause)
        command.upgrade(config, "head")
        halted = sa.select(task_instances.c.halted).order_by(task_instances.c.map_index)
        assert connection.scalars(halted).all() == [True, True, True, False]
