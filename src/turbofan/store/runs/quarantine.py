"""Failing a run directly in the store, when loading it would make the scheduler fail again."""

from datetime import datetime

from sqlalchemy import Connection

from turbofan.core.states import FINISHED, RUN_FINISHED, RunCause, RunState, TaskState
from turbofan.store.tables.runs import callbacks, deadlines, runs, task_instances


def fail_run(connection: Connection, run_pk: int, cause: str, now: datetime, revision: int) -> bool:
    """Leave nothing of a run that a scheduler would load. Returns whether there was anything."""
    of_run = task_instances.update().where(task_instances.c.run == run_pk)
    ended = {"cause": cause, "end_date": now, "updated_at": now}
    idle = {"attempt": None, "deferral": None, "due": None, "slots_held": 0, "try_open": False}
    idle["further_slots"] = None
    statements = (
        callbacks.delete().where(callbacks.c.run == run_pk),
        deadlines.delete().where(deadlines.c.run == run_pk, ~deadlines.c.missed),
        of_run.where(task_instances.c.state.not_in(FINISHED)).values(
            state=TaskState.FAILED.value, **ended, **idle
        ),
        of_run.where(task_instances.c.attempt.is_not(None)).values(**idle),
        runs.update()
        .where(runs.c.id == run_pk, runs.c.state.not_in(RUN_FINISHED))
        .values(
            state=RunState.FAILED.value,
            verdict=None,
            cause_code=RunCause.ABORTED.value,
            revision=revision,
            **ended,
        ),
    )
    return sum(connection.execute(statement).rowcount for statement in statements) > 0
