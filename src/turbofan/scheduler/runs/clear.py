"""Clearing, marking and deleting runs and task instances."""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from turbofan.core import edits
from turbofan.core.model import UNMAPPED, Instance, Run
from turbofan.core.states import FINISHED, RUN_FINISHED, RunState, TaskState
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.protocol.commands import (
    ClearTasks,
    DeleteRuns,
    DryRun,
    MarkRun,
    MarkTasks,
    Selection,
    SetNote,
    Touched,
)
from turbofan.scheduler.admin.old_logs import discard_logs
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.runs.loading import RunLoader, find_run
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk.registry import Caller
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.runs import state_writes
from turbofan.store.tasks import streams

MAX_NOTE = 1000


@handles(ClearTasks)
def clear_tasks(
    tx: Transaction, command: ClearTasks, *, loader: RunLoader, roster: Roster
) -> list[Touched]:
    selection = command.selection
    named = {task_id for task_id, _ in selection.tasks or ()}
    subjects = _Subjects(tx, loader, command.dry_run)
    chosen = subjects.select(selection)
    if command.retry_failed_items:
        _require_streams(selection, chosen)
        for run in list(chosen):
            del chosen[run]
            chosen |= subjects.select(_with_items_to_retry(tx, selection, run))
    for run, instances in chosen.items():
        if command.only_failed:
            instances = [i for i in instances if edits.is_undone(i)]
        elif command.only_running:
            instances = [i for i in instances if i.state is TaskState.RUNNING]
        chosen[run] = edits.clearable(instances)
    touched = subjects.touched(*chosen.values())
    _require_executors(roster, chosen)
    if not command.dry_run:
        for run, instances in chosen.items():
            resuming = [
                instance
                for instance in instances
                if command.only_failed or (command.retry_failed_items and instance.task_id in named)
            ]
            clear(tx, roster, run, instances, keeping=resuming, latest=command.latest_version)
    return touched


@handles(MarkTasks)
def mark_tasks(
    tx: Transaction, command: MarkTasks, *, loader: RunLoader, roster: Roster
) -> list[Touched]:
    state, subjects = TaskState(command.state), _Subjects(tx, loader, command.dry_run)

    def changes(instance: Instance) -> bool:
        if command.only_unfinished:
            return instance.state not in FINISHED
        return instance.halted or instance.state not in (state, TaskState.REMOVED)

    chosen = {
        run: [i for i in instances if changes(i)]
        for run, instances in subjects.select(command.selection).items()
    }
    touched = subjects.touched(*chosen.values())
    _require_executors(roster, chosen)
    if not command.dry_run:
        for run, instances in chosen.items():
            if instances:
                tx.engine.mark(run, instances, state, f"marked as {state}")
                _hand_to_server_if_orphaned(tx, roster, run)
    return touched


@handles(MarkRun)
def mark_run(
    tx: Transaction, command: MarkRun, *, loader: RunLoader, roster: Roster
) -> list[Touched]:
    subjects = _Subjects(tx, loader, command.dry_run)
    run, state = subjects.run(command.dag_id, command.run_id), RunState(command.state)
    if command.only_unfinished and run.state in RUN_FINISHED:
        raise Conflict(f"Run '{run.run_id}' has already ended in the state {run.state}.")
    touched = [] if state is RunState.QUEUED else subjects.touched(edits.marking(run, state))
    if state is RunState.QUEUED:
        _require_executor(roster, run)
    if not command.dry_run:
        tx.engine.mark_run(run, state, f"marked as {state}")
        _hand_to_server_if_orphaned(tx, roster, run)
    return touched


def reset_run(
    tx: Transaction,
    dag_id: str,
    run_id: str,
    parent: Caller,
    *,
    loader: RunLoader,
    roster: Roster,
    versions: Versions,
) -> None:
    """`TriggerDagRunOperator(reset_dag_run=True)`."""
    run = loader.load(tx, dag_id, run_id)
    worker = roster.workers.get(parent.run.owner or "")
    if worker and dag_id in worker.own_dags and run.state in RUN_FINISHED:
        tx.engine.hand_over(run, *versions.find(tx, dag_id, worker.id))
    _require_executor(roster, run)
    clear(tx, roster, run, edits.clearable(run.instances()))


def clear(
    tx: Transaction,
    roster: Roster,
    run: Run,
    instances: Sequence[Instance],
    *,
    keeping: Iterable[Instance] = (),
    latest: bool = False,
) -> None:
    """Clear some instances. The streams among them start over, but for those in `keeping`."""
    if not instances:
        return
    kept = set(keeping)
    if starting_over := [i.key for i in instances if i.spec.stream and i not in kept]:
        streams.start_over(tx.connection, starting_over)
    tx.engine.clear(run, instances, "cleared")
    _hand_to_server_if_orphaned(tx, roster, run)
    # Only a commit pins a run. A plain folder holds nothing but the newest code.
    if run.dag.latest and not run.owner and (latest or not run.version.source.bundle_version):
        tx.engine.rebind(run, run.dag.latest)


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
    past_runs.changed.add(dag_id)
    folders = [tx.settings.home.run_logs(dag_id, run_id) for run_id in command.run_ids]
    tx.after_commit.append(partial(discard_logs, folders))


class _Subjects:
    """Finds the runs and instances of a command, and reports those that it touches."""

    def __init__(self, tx: Transaction, loader: RunLoader, dry_run: DryRun) -> None:
        self._loader = loader
        self._tx = tx
        self._is_sampled = dry_run == "counts"
        self._counts: dict[Instance, int] = {}

    def run(self, dag_id: str, run_id: str, indexes: Iterable[int] = ()) -> Run:
        if not self._is_sampled:
            return self._loader.load(self._tx, dag_id, run_id)
        run, counts = self._loader.sample(self._tx, dag_id, run_id, {UNMAPPED, *indexes})
        self._counts |= counts
        return run

    def select(self, selection: Selection) -> dict[Run, list[Instance]]:
        indexes = [index for _, index in selection.tasks or () if index is not None]
        runs = [self.run(selection.dag_id, run_id, indexes) for run_id in selection.run_ids]
        for task_id, _ in selection.tasks or ():
            if runs and not any(task_id in run.nodes for run in runs):
                raise NotFound(f"DAG '{selection.dag_id}' has no task '{task_id}' in these runs.")
        return {
            run: edits.select(
                run, selection.tasks, upstream=selection.upstream, downstream=selection.downstream
            )
            for run in runs
        }

    def touched(self, *groups: Iterable[Instance]) -> list[Touched]:
        return [Touched(i.ref, i.state, self._counts.get(i, 1)) for group in groups for i in group]


def _require_streams(selection: Selection, runs: Iterable[Run]) -> None:
    for task_id, _ in selection.tasks or ():
        for run in runs:
            if task_id in run.nodes and not run.nodes[task_id].vertex.spec.stream:
                raise Invalid(f"Task '{task_id}' is not a stream, so it has no items to retry.")


def _with_items_to_retry(tx: Transaction, selection: Selection, run: Run) -> Selection:
    """A shard or a group's index that has finished all its items would have to start over."""
    tasks = tuple(
        (task_id, index)
        for task_id, wanted in selection.tasks or ()
        for index in streams.unfinished_indexes(tx.connection, run.id, task_id)
        if wanted in (None, index)
    )
    return replace(selection, run_ids=(run.run_id,), tasks=tasks)


def _is_orphaned(roster: Roster, run: Run) -> bool:
    return run.owner is not None and run.owner not in roster.workers


def _require_executors(roster: Roster, chosen: dict[Run, list[Instance]]) -> None:
    for run, instances in chosen.items():
        if instances:
            _require_executor(roster, run)


def _require_executor(roster: Roster, run: Run) -> None:
    if _is_orphaned(roster, run) and run.dag.latest is None:
        raise Conflict(
            f"Run '{run.run_id}' was executed by `turbofan run`, and no served file has DAG "
            f"'{run.dag_id}', so nothing could go on with it. Serve the file, or run it again."
        )


def _hand_to_server_if_orphaned(tx: Transaction, roster: Roster, run: Run) -> None:
    if run.state is RunState.QUEUED and _is_orphaned(roster, run) and run.dag.latest:
        tx.engine.hand_over(run, run.dag.latest, None)
        state_writes.update_run(tx.connection, run.id, only_task=None)
