"""A store that an earlier release left in the middle of its work opens, and the work goes on."""

import json
from collections import defaultdict
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command

from tests.store.old.make import DAGS, KEY
from tests.support.waiting import wait_for
from turbofan.procs.identity import ProcessId
from turbofan.store import schema
from turbofan.store.queries.runs import RUNS

OLD_STORES = sorted(DAGS.parent.glob("*.jsonl"))


def restore(fixture: Path, url: str, dag_folder: Path):
    """Make the tables of the fixture's schema version, and put its rows in them."""
    text = fixture.read_text().replace("$DAGS", str(dag_folder))
    rows = defaultdict(list)
    for line in text.replace("$MACHINE", ProcessId.of().machine).splitlines():
        table, row = json.loads(line)
        rows[table].append(row)
    (version,) = rows.pop("schema_version")
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        command.upgrade(schema.alembic_config(connection), version["version_num"])
        tables = sa.MetaData()
        tables.reflect(connection)
        for table in tables.sorted_tables:
            if found := rows.pop(table.name, None):
                connection.execute(table.insert(), found)
                if engine.name == "postgresql" and table.autoincrement_column is not None:
                    counter = sa.func.pg_get_serial_sequence(table.name, "id")
                    connection.execute(sa.select(sa.func.setval(counter, sa.func.max(table.c.id))))
    assert not rows


@pytest.mark.parametrize("fixture", OLD_STORES, ids=lambda path: path.stem)
def test_an_old_store_opens_and_its_runs_go_on_where_they_were(product, store_settings, fixture):
    store_settings.home.create()
    url = store_settings.database_url or f"sqlite:///{store_settings.home.database_file}"
    restore(fixture, url.replace("postgresql:", "postgresql+psycopg:"), product.dags)
    product.env |= {"TURBOFAN_DATABASE_URL": url, "TURBOFAN_FERNET_KEY": KEY}
    product.write(DAGS.name, DAGS.read_text())
    (product.folder / "proceed").touch()
    api = product.serve().api
    api.patch("/api/v2/dags/daily", json={"is_paused": False}).raise_for_status()

    def ended(count, **filters):
        with product.database.read() as connection:
            runs = RUNS.where(state=["success", "failed"], **filters).fetch(connection)
        return len(runs) == count and [run.state for run in runs]

    assert wait_for(lambda: ended(1, run_id="old")) == ["success"]
    instances = "/api/v2/dags/midway/dagRuns/old/taskInstances"
    report = api.get(f"{instances}/report/xcomEntries/return_value").json()["value"]
    assert report == [[n**2 for n in range(10)], "resumed", "teal", "hunter2"]
    assert (product.folder / "squared").read_text().split() == ["6", "7", "8", "9"]
    tries = {i["task_id"]: i["try_number"] for i in api.get(instances).json()["task_instances"]}
    assert tries == {"numbers": 1, "square": 2, "wait": 1, "report": 1}

    assert wait_for(lambda: ended(2, backfill_id=2)) == ["success", "success"]
    assert ended(2, backfill_id=1) == ["failed", "failed"]
    backfills = api.get("/api/v2/backfills", params={"dag_id": "daily"}).json()["backfills"]
    assert [backfill["state"] for backfill in backfills] == ["cancelled", "completed"]
