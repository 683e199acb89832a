import pytest
import sqlalchemy as sa

from tests.support.core import START
from turbofan.store import batch
from turbofan.store.tables.access import audit_log
from turbofan.store.tables.base import NUL_PICTURE
from turbofan.store.tables.cluster import lease, pools

AWKWARD = "'\"\\ %s %(x)s $1 ?1 \\u0000 \N{SNOWMAN}\n"


def pool(name, slots, **more):
    return {"name": name, "slots": slots, "include_deferred": False, **more}


def entry(event, details):
    return {"at": START, "event": event, "face": "cli", "details": details, "admins_only": True}


def stored(connection, table, *names):
    query = sa.select(*table.c[names]).order_by(*table.primary_key)
    return [tuple(row) for row in connection.execute(query)]


@pytest.fixture
def held(database):
    with database.write() as connection:
        connection.execute(pools.delete())
        held = batch.Batch(connection)
        held.start_holding()
        yield held, connection
        held.stop_holding()


def test_changes_to_one_row_are_merged_and_the_latest_wins(held):
    held, connection = held
    batch.upsert(connection, pools, [pool("a", 1), pool("b", 1, description="kept")])
    batch.update(connection, pools, [{"name": "a", "rate": "1/s"}, {"name": "absent", "slots": 9}])
    batch.upsert(connection, pools, [pool("a", 2), pool("b", 3)])
    assert stored(connection, pools, "name") == []
    held.write()
    rows = stored(connection, pools, "name", "slots", "rate", "description")
    assert rows == [("a", 2, "1/s", None), ("b", 3, None, "kept")]


def test_appended_rows_keep_their_order_and_values(held):
    held, connection = held
    values = [AWKWARD, {"b": 2**62, "a": [0.1, None, "\0"]}, "null", 0]
    batch.append(connection, audit_log, [entry(AWKWARD, value) for value in values])
    batch.append(connection, audit_log, [entry("a\0b", [])])
    held.write()
    nul = "\0" if connection.dialect.name == "sqlite" else NUL_PICTURE
    expected = [(START, AWKWARD, value, True) for value in values] + [(START, f"a{nul}b", [], True)]
    assert stored(connection, audit_log, "at", "event", "details", "admins_only") == expected


@pytest.mark.parametrize(
    ("sql", "is_written"),
    [("SELECT name FROM pools", True), ("DELETE FROM runs", True), ("SELECT id FROM runs", False)],
)
def test_rows_are_written_before_a_statement_that_could_see_them(held, sql, is_written):
    held, connection = held
    batch.upsert(connection, pools, [pool("a", 1)])
    held.write_for(sql)
    assert bool(stored(connection, pools, "name")) == is_written


def test_a_full_batch_does_not_wait_for_the_commit(held):
    _, connection = held
    batch.upsert(connection, pools, (pool(str(n), n) for n in range(batch.MOST_ROWS + 1)))
    assert len(stored(connection, pools, "name")) == batch.MOST_ROWS
    batch.append(connection, audit_log, [entry("large", "x" * batch.MOST_BYTES)])
    assert stored(connection, audit_log, "event") == [("large",)]


def test_the_last_update_counts_only_its_own_rows(held):
    held, connection = held
    batch.upsert(connection, pools, [pool("a", 1), pool("b", 1)])
    assert held.write_and_update(lease, {"term": 7, "revision": 1}, by="term") == 0
    assert held.write_and_update(lease, {"term": 0, "revision": 2}, by="term") == 1
    assert len(stored(connection, pools, "name")) == 2
    assert stored(connection, lease, "revision") == [(2,)]
