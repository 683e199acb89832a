"""Fills a store with the history that `benchmarks.pages` browses."""

import json
from datetime import timedelta

from sqlalchemy import select

from turbofan import clock
from turbofan.store.tables.dags import dags
from turbofan.store.tables.runs import runs, task_instances

LOG_BYTES = 200_000_000
LAST = "past_0"
"""The id of each DAG's newest run."""


def add_history(database):
    """100,000 runs of five tasks, 25 of the 1,000-task graph and one of the 100,000-wide map."""
    with database.read() as connection:
        served = {row.dag_id: row for row in connection.execute(select(dags))}
    small = [row for dag_id, row in served.items() if dag_id.startswith("small")]
    for age in reversed(range(100)):
        _add_runs(database, small, age, [(f"step_{n}", -1) for n in range(5)])
    for age in reversed(range(25)):
        _add_runs(database, [served["graph"]], age, [(f"task_{n:03}", -1) for n in range(1000)])
    _add_runs(database, [served["wide"]], 0, [("item", index) for index in range(100_000)])


def add_log(home):
    file = home.log_file("graph", LAST, "task_000", -1, 1)
    file.parent.mkdir(parents=True)
    fields = {"timestamp": clock.now().isoformat(), "level": "info", "logger": "task"}
    block = "".join(
        json.dumps(fields | {"event": f"Loaded batch {n} of the orders table", "rows": n}) + "\n"
        for n in range(1000)
    )
    with file.open("w") as log:
        while log.tell() < LOG_BYTES:
            log.write(block)


def _add_runs(database, of_dags, age, instances):
    start = clock.now() - timedelta(hours=age + 1)
    times = {"queued_at": start, "start_date": start, "end_date": start + timedelta(seconds=40)}
    state = "failed" if age % 30 == 29 else "success"
    shared = times | {"state": state, "cause": "it ended", "updated_at": start}
    run = _zeroed(runs) | shared | {"run_id": f"past_{age}", "run_type": "manual", "conf": {}}
    run |= {"run_after": start, "logical_date": start}
    instance = _zeroed(task_instances) | shared | {"try_number": 1, "scheduled_at": start}
    instance |= {"operator": "@task", "pool": "default_pool", "pool_slots": 1, "queue": "default"}
    with database.write() as connection:
        ids = connection.scalars(
            runs.insert().returning(runs.c.id),
            [
                run | {"dag_id": dag.dag_id, "version_id": dag.version_id, "source": dag.source}
                for dag in of_dags
            ],
        ).all()
        connection.execute(
            task_instances.insert(),
            [
                instance | {"run": run_pk, "task_id": task_id, "map_index": map_index}
                for run_pk in ids
                for task_id, map_index in instances
            ],
        )


def _zeroed(table):
    return {column.name: 0 for column in table.c if not (column.nullable or column.primary_key)}
