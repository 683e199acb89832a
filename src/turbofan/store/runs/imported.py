"""Storing the runs of another engine."""

from datetime import datetime

import msgspec
from sqlalchemy import Connection

from turbofan.core.spec import DEFAULT_POOL
from turbofan.core.states import FINISHED, TaskState
from turbofan.protocol.commands import PastRun
from turbofan.store.tables.runs import runs, task_instances


def import_run(
    connection: Connection, dag_id: str, run: PastRun, now: datetime, revision: int
) -> None:
    common = {"cause": "imported", "updated_at": now}
    row = {
        "dag_id": dag_id,
        "run_id": run.run_id,
        "run_type": run.run_type.value,
        "state": run.state,
        **msgspec.structs.asdict(run.slot),
        "start_date": run.start_date,
        "end_date": run.end_date,
        "clear_number": 0,
        "conf": run.conf,
        "revision": revision,
    }
    run_pk = connection.execute(runs.insert().returning(runs.c.id), row | common).scalar_one()
    blank = {
        **dict.fromkeys(("try_number", "max_tries", "slots_held", "reschedules"), 0),
        "operator": "",
        "pool": DEFAULT_POOL,
        "pool_slots": 1,
        "priority": 1,
        "queue": "default",
        "try_open": False,
        "run": run_pk,
    }
    instances = [
        {"task_id": task_id, "map_index": index, "state": _at_rest(state).value, **blank, **common}
        for task_id, index, state in run.tasks
    ]
    if instances:
        connection.execute(task_instances.insert(), instances)


def _at_rest(state: TaskState) -> TaskState:
    """What was under way in the other engine has no process, trigger or timer here."""
    return state if state in FINISHED else TaskState.NONE
