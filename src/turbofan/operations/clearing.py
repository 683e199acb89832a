"""Clearing and marking task instances. Each returns the instances that it touches.

With `dry_run`, nothing is changed, and the reply says what would be.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from turbofan.core.reasons import Ref
from turbofan.errors import Invalid, NotFound
from turbofan.operations import selection as selecting
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.protocol.commands import ClearTasks, DryRun, MarkTasks, Selection, Touched
from turbofan.store.queries.instances import INSTANCES, of_instances
from turbofan.store.queries.taskdata import PROGRESS


def clear(
    actor: Actor,
    selection: Selection,
    *,
    only_failed: bool = False,
    only_running: bool = False,
    refuse_if_running: bool = False,
    latest_version: bool | None = None,
    previewed_new_tasks: frozenset[str] | None = None,
    dry_run: DryRun = False,
) -> list[Touched]:
    """`ClearTasks` explains the options."""
    if only_failed and only_running:
        raise Invalid("Clear only the failed tasks or only the running ones, not both.")
    command = ClearTasks(
        selection,
        only_failed=only_failed,
        only_running=only_running,
        latest_version=latest_version,
        refuse_if_running=refuse_if_running,
        previewed_new_tasks=previewed_new_tasks,
        dry_run=dry_run,
    )
    return actor.send(command)


def takes_latest_version(backend: Backend, dag_id: str) -> bool:
    """Whether a cleared run moves to its bundle's newest commit, if the user does not say."""
    default = backend.config.flag("core", "rerun_with_latest_version", False)
    with suppress(NotFound):  # A DAG that only imported history knows has no version.
        return backend.current(dag_id).spec.reruns_on_latest(default)
    return default


def new_tasks(preview: Iterable[Touched]) -> frozenset[str]:
    """For `previewed_new_tasks`."""
    return frozenset(each.ref.task_id for each in preview if each.is_new and each.ref.task_id)


def items_run_again(backend: Backend, preview: Iterable[Touched]) -> int:
    """How many finished items of streams a clear of these instances discards."""
    touched = list(preview)
    refs = {each.ref for each in touched}
    # In a preview of counts, one instance stands for those of its task that are in its state.
    crowds = {(replace(each.ref, map_index=-1), each.state) for each in touched if each.count > 1}
    reports = PROGRESS.where(
        dag_id={ref.dag_id for ref in refs}, run_id={ref.run_id for ref in refs}
    )
    with backend.read() as connection:
        finished = {each.ref: each.succeeded + each.skipped for each in reports.fetch(connection)}
        streams = of_instances(connection, INSTANCES, finished)
    return sum(
        finished[stream.ref]
        for stream in streams
        if stream.ref in refs or (replace(stream.ref, map_index=-1), stream.state) in crowds
    )


def retry_failed_items(
    actor: Actor,
    stream: Ref,
    dry_run: DryRun = False,
    previewed_new_tasks: frozenset[str] | None = None,
) -> list[Touched]:
    """Run a stream's failed items, those that a crashed shard left, and then the tasks after it."""
    command = ClearTasks(
        selecting.of_ref(stream, downstream=True),
        retry_failed_items=True,
        previewed_new_tasks=previewed_new_tasks,
        dry_run=dry_run,
    )
    return actor.send(command)


def mark(
    actor: Actor,
    selection: Selection,
    state: Literal["success", "failed", "skipped"],
    dry_run: DryRun = False,
) -> list[Touched]:
    return actor.send(MarkTasks(selection, state, dry_run))


def cancel(actor: Actor, selection: Selection, dry_run: DryRun = False) -> list[Touched]:
    """Fail the instances that have not ended."""
    return actor.send(MarkTasks(selection, "failed", dry_run, only_unfinished=True))
