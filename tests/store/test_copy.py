import secrets
from dataclasses import replace

import pytest
import sqlalchemy as sa

from tests.support.commands import Commands
from turbofan import clock
from turbofan.errors import Conflict
from turbofan.procs.identity import ProcessId
from turbofan.store.cluster import lease
from turbofan.store.copy import copy_store
from turbofan.store.database import Database
from turbofan.store.tables import cluster, metadata
from turbofan.store.tables.runs import runs
from turbofan.store.tasks import logs

DAG = """
    from airflow.sdk import DAG, Asset, Variable, task

    with DAG("moved"):
        @task(outlets=[Asset("table")])
        def greet(name):
            print("a line to keep")
            return {"text": f"{Variable.get('greeting')} {name}", "odd": ["\\0", 1.0]}

        greet.expand(name=["a", "b"])
"""


def contents(database):
    with database.read() as connection:
        return {
            table.name: sorted(map(repr, connection.execute(table.select())))
            for table in metadata.sorted_tables
            if table.name != "log_chunks"
        }


def test_a_home_moves_into_postgresql_whole_and_goes_on_there(product, postgres):
    cli = Commands(product)
    cli("variables", "set", "greeting", "hello")
    cli("users", "add", "ada", "--role", "viewer", "--password-stdin", input="a long password")
    first = product.run(DAG)
    with product.database.write() as connection:
        row = connection.execute(runs.select()).one()._asdict()
        connection.execute(runs.insert().values(row | {"id": 41, "run_id": "deleted"}))
        connection.execute(runs.delete().where(runs.c.id == 41))

    url = postgres.new_database()
    assert "Copied" in cli("db", "copy", url)
    copy = Database(replace(product.database.settings, database_url=url))
    assert contents(copy) == contents(product.database)
    original = product.home.joinpath(first.task("greet", 1)["log_file"])
    stored = logs.log_file(copy, "moved", first.document["run_id"], "greet", 1, 1)
    assert stored != original and stored.read_bytes() == original.read_bytes()

    second = product.run(product.dags / "dag.py", env={"TURBOFAN_DATABASE_URL": url})
    assert second.value("greet", 1) == first.value("greet", 1)
    with copy.read() as connection:
        assert connection.scalars(sa.select(runs.c.id).order_by("id")).all() == [1, 42]
    assert "is in use" in cli.refusal("db", "copy", url)

    back = f"sqlite:///{product.folder}/back.db"
    copy_store(copy, back)
    assert contents(Database(replace(copy.settings, database_url=back))) == contents(copy)


def test_a_store_that_is_being_scheduled_is_not_copied(database, tmp_path):
    with database.write() as connection:
        holder = lease.Holder(ProcessId.of(), True, "127.0.0.1", 0, "token")
        lease.take(connection, lease.read(connection), holder, clock.now())
    with pytest.raises(Conflict, match="Stop it first"):
        copy_store(database, f"sqlite:///{tmp_path}/copy.db")


def test_a_copy_that_fails_leaves_the_target_empty(product, postgres):
    too_long_for_an_index = secrets.token_hex(5000)
    with product.database.write() as connection:
        row = {"name": too_long_for_an_index, "slots": 1, "include_deferred": False}
        connection.execute(cluster.pools.insert().values(row))
    cli, url = Commands(product), postgres.new_database()
    cli("variables", "set", "kept", "yes")
    assert "cannot take this" in cli.refusal("db", "copy", url)

    with product.database.write() as connection:
        connection.execute(cluster.pools.delete().where(cluster.pools.c.slots == 1))
    cli("db", "copy", url)
