"""Notes on runs and task instances, and deleting runs."""

from functools import partial

from turbofan.core.states import RunState
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.protocol.commands import (
    DeleteRuns,
    SetNote,
)
from turbofan.scheduler.admin.old_logs import discard_logs
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.runs.loading import find_run
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.store.runs import state_writes

MAX_NOTE = 1000


@handles(SetNote)
def set_note(tx: Transaction, command: SetNote) -> None:
    ref, note = command.ref, command.note
    if note and len(note) > MAX_NOTE:
        raise Invalid(f"The note has {len(note):,} characters, and the limit is {MAX_NOTE:,}.")
    run_pk = find_run(tx, ref.dag_id, ref.run_id).id
    if ref.task_id is None:
        state_writes.update_run(tx.connection, run_pk, note=note, updated_at=tx.now)
    elif not state_writes.update_instance(
        tx.connection, (run_pk, ref.task_id, ref.map_index), note=note, updated_at=tx.now
    ):
        raise NotFound(f"Run '{ref.run_id}' has no task instance {ref}.")
    state_writes.mark_changed(tx.connection, [run_pk], tx.revision)


@handles(DeleteRuns)
def delete_runs(
    tx: Transaction, command: DeleteRuns, *, callbacks: Callbacks, past_runs: PastRuns
) -> None:
    dag_id, world = command.dag_id, tx.engine.world
    run_pks = {find_run(tx, dag_id, run_id).id for run_id in command.run_ids}
    live = [world.runs[pk] for pk in run_pks if pk in world.runs]
    for run in live:
        if run.state is RunState.RUNNING or run.live_attempts:
            raise Conflict(f"Run '{run.run_id}' is running. Cancel it, or wait for it to end.")
    for run in live:
        tx.engine.delete_run(run)
    callbacks.forget_runs(tx, run_pks)
    state_writes.delete_runs(tx.connection, run_pks)
    past_runs.note_change_of_runs(dag_id)
    folders = [tx.settings.home.run_logs(dag_id, run_id) for run_id in command.run_ids]
    tx.after_commit.append(partial(discard_logs, folders))
