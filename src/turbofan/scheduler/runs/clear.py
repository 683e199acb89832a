"""Clearing task instances, so that they run again.

A clear is worked out in full before anything changes, and the same code gives its preview. So the
preview lists all that will run: the chosen instances, those that their markers lead to in other
DAGs, and the tasks that a run gains by going on or by moving to a newer version.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from turbofan.core import edits, runs
from turbofan.core.graph import relatives
from turbofan.core.model import Instance, Run, Version
from turbofan.core.reasons import Ref
from turbofan.core.states import FINISHED, RUN_FINISHED, RunState, TaskState
from turbofan.errors import Conflict, Invalid
from turbofan.protocol.commands import (
    ClearTasks,
    Selection,
    Touched,
)
from turbofan.protocol.testing import AdoptRun
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import external_tasks
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.runs.subjects import (
    Subjects,
    hand_to_server_if_orphaned,
    is_orphaned,
    require_executor,
)
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk.registry import Caller
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.tasks import streams


@handles(ClearTasks)
def clear_tasks(
    tx: Transaction, command: ClearTasks, *, loader: RunLoader, roster: Roster
) -> list[Touched]:
    selection, subjects = command.selection, Subjects(tx, loader, command.dry_run)
    chosen = subjects.select(selection)
    retried: set[Instance] = set()
    if command.retry_failed_items:
        _require_streams(selection, chosen)
        for run in list(chosen):
            del chosen[run]
            chosen |= subjects.select(_with_items_to_retry(tx, selection, run))
        named = {task_id for task_id, _ in selection.tasks or ()}
        for run, instances in chosen.items():
            resuming = _fed_by(run, named)
            retried.update(instance for instance in instances if instance.task_id in resuming)
    narrow = partial(_narrowed, command)
    chosen = {run: narrow(instances) for run, instances in chosen.items()}
    chosen = external_tasks.follow(tx, subjects, chosen, narrow)

    touched, versions = [], {}
    for run, instances in chosen.items():
        if instances:
            require_executor(roster, run)
            versions[run] = _next_version(tx, roster, run, instances, command.latest_version)
            touched += subjects.touched(instances)
            touched += subjects.touched(_never_run(run, instances), is_side_effect=True)
            touched += _new_instances(run, versions[run])
    if not command.dry_run:
        _check_expectations(command, touched)
        for run, version in versions.items():
            instances = chosen[run]
            _apply(
                tx, roster, run, instances, version, instances if command.only_failed else retried
            )
    return touched


@handles(AdoptRun)
def adopt_run(tx: Transaction, command: AdoptRun, *, loader: RunLoader, versions: Versions) -> None:
    run = loader.load(tx, command.dag_id, command.run_id)
    if run.state not in RUN_FINISHED:
        raise Conflict(f"Run '{run.run_id}' of DAG '{run.dag_id}' has not ended.")
    tx.engine.hand_over(run, *versions.find(tx, run.dag_id, tx.actor))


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
    require_executor(roster, run)
    clear(tx, roster, run, edits.clearable(run.instances()))


def clear(
    tx: Transaction,
    roster: Roster,
    run: Run,
    instances: Sequence[Instance],
    *,
    latest: bool = False,
) -> None:
    """For a backfill or an operator, which have no preview and follow no marker."""
    if instances:
        _apply(tx, roster, run, instances, _usual_version(roster, run, latest), ())


def after_mark(
    tx: Transaction,
    roster: Roster,
    subjects: Subjects,
    run: Run,
    marked: list[Instance],
    state: TaskState,
) -> tuple[Version, list[Touched]]:
    """The version that a run has after a mark, and all that the mark lets run.

    Nobody asked for a newer version, so the run moves only if it cannot go on without.
    """
    going_on = edits.blocked_by(run, marked, state) + _never_run(run, marked)
    if not going_on:
        return run.version, []
    version = _next_version(tx, roster, run, going_on, None)
    if not is_orphaned(roster, run) and not _changed_task(going_on, version):
        version = run.version
    return version, subjects.touched(going_on, is_side_effect=True) + _new_instances(run, version)


def _apply(
    tx: Transaction,
    roster: Roster,
    run: Run,
    instances: Sequence[Instance],
    version: Version,
    resuming: Iterable[Instance],
) -> None:
    """The streams among the instances start over, but for those in `resuming`."""
    kept = set(resuming)
    if starting_over := [i.key for i in instances if i.spec.stream and i not in kept]:
        streams.start_over(tx.connection, starting_over)
    tx.engine.clear(run, instances, "cleared")
    hand_to_server_if_orphaned(tx, roster, run)
    tx.engine.rebind(run, version)


def _narrowed(command: ClearTasks, instances: list[Instance]) -> list[Instance]:
    if command.only_failed:
        instances = [i for i in instances if edits.is_undone(i)]
    elif command.only_running:
        instances = [i for i in instances if i.state is TaskState.RUNNING]
    return edits.clearable(instances)


def _never_run(run: Run, cleared: list[Instance]) -> list[Instance]:
    """An imported or deadlocked run has ended with instances that start once it goes on."""
    if run.state not in RUN_FINISHED:
        return []
    listed = set(cleared)
    return [i for i in run.instances() if i.state not in FINISHED and i not in listed]


def _new_instances(run: Run, version: Version) -> list[Touched]:
    new = partial(Touched, state=TaskState.NONE, new_in=version.id, is_side_effect=True)
    return [
        new(Ref(run.dag_id, run.run_id, task.task_id, index))
        for task in runs.missing_tasks(run, version)
        for index in runs.first_indexes(task)
    ]


def _check_expectations(command: ClearTasks, touched: list[Touched]) -> None:
    listed = command.previewed_new_tasks
    for each in touched:
        if command.refuse_if_running and each.state is TaskState.RUNNING:
            raise Conflict(f"{each.ref} is running, and prevent_running_task is set.")
        if each.is_new and listed is not None and each.ref.task_id not in listed:
            raise Conflict(
                f"This would also run the new task '{each.ref.task_id}' of DAG "
                f"'{each.ref.dag_id}', which the preview did not list. Nothing was cleared. "
                "Check the new preview, and clear again."
            )


def _usual_version(roster: Roster, run: Run, latest: bool) -> Version:
    """Only a commit holds a run back. A plain folder has nothing but the newest code."""
    is_held = run.owner or (run.version.source.bundle_version and not latest)
    if run.dag.latest and (is_orphaned(roster, run) or not is_held):
        return run.dag.latest
    return run.version


def _next_version(
    tx: Transaction, roster: Roster, run: Run, cleared: list[Instance], latest: bool | None
) -> Version:
    """The version that the run will have. What the user asked for is honoured or refused."""
    newest = run.dag.latest
    if newest is None or newest == run.version:
        return run.version
    name = f"Run '{run.run_id}' of DAG '{run.dag_id}'"
    is_pinned = bool(run.version.source.bundle_version)
    if latest is False:
        if is_orphaned(roster, run) and newest.id != run.version.id:
            raise Conflict(
                f"{name} was executed by `turbofan run`, and the server has only the latest "
                "version. Clear it with run_on_latest_version."
            )
        if not is_orphaned(roster, run):
            if not (is_pinned or run.owner) and (task_id := _changed_task(cleared, newest)):
                raise Conflict(
                    f"{name} cannot stay on its version. Task '{task_id}' has since been removed "
                    "or given other inputs, and its folder keeps no old code. Clear it with "
                    "run_on_latest_version."
                )
            return run.version
    # A preview's copy of a run does not know of its processes.
    if run.state is RunState.RUNNING or tx.engine.world.runs.get(run.id, run).live_attempts:
        is_other_commit = newest.source.bundle_version != run.version.source.bundle_version
        if latest and (is_other_commit or newest.graph.tasks.keys() != run.nodes.keys()):
            raise Conflict(
                f"{name} is running, so it cannot move to the latest version. Cancel it or let it "
                "end, or clear it without run_on_latest_version."
            )
        return run.version
    default = tx.settings.airflow.flag("core", "rerun_with_latest_version", False)
    return _usual_version(roster, run, latest or newest.graph.spec.reruns_on_latest(default))


def _changed_task(cleared: list[Instance], newest: Version) -> str | None:
    """A folder's newest code can run in an older graph only where the two agree."""
    for task in {instance.task_id: instance.spec for instance in cleared}.values():
        vertex = newest.graph.tasks.get(task.task_id)
        if not vertex or (vertex.spec.upstream, vertex.spec.length) != (task.upstream, task.length):
            return task.task_id
    return None


def _require_streams(selection: Selection, runs: Iterable[Run]) -> None:
    for task_id, _ in selection.tasks or ():
        for run in runs:
            if task_id in run.nodes and not run.nodes[task_id].vertex.spec.stream:
                raise Invalid(f"Task '{task_id}' is not a stream, so it has no items to retry.")


def _fed_by(run: Run, named: set[str]) -> set[str]:
    """These streams, and those whose items come from them, directly or through other tasks.

    A stream that only comes after them may read what they write, so it must run all its items. So
    must one that also waits for another task that runs again, which may empty its target.
    """
    tasks = run.version.graph.tasks
    after = relatives((tasks[name] for name in named if name in tasks), upstream=False)
    changed = named | {vertex.spec.task_id for vertex in after}
    fed = {
        task.task_id
        for task in (vertex.spec for vertex in after)
        if task.stream and changed & {*task.stream.inputs}
        if changed & {*task.upstream} <= {*task.stream.inputs} | named
    }
    return named | fed


def _with_items_to_retry(tx: Transaction, selection: Selection, run: Run) -> Selection:
    """A shard or a group's index that has finished all its items would have to start over."""
    tasks = tuple(
        (task_id, index)
        for task_id, wanted in selection.tasks or ()
        for index in streams.unfinished_indexes(tx.connection, run.id, task_id)
        if wanted in (None, index)
    )
    return replace(selection, run_ids=(run.run_id,), tasks=tasks)
