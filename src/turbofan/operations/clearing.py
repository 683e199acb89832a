"""Clearing and marking task instances. Each returns the instances that it touches.

With `dry_run`, nothing is changed, and the reply says what would be.
"""

from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.operations import selection as selecting
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.protocol.commands import ClearTasks, DryRun, MarkTasks, Selection, Touched


def clear(
    actor: Actor,
    selection: Selection,
    *,
    only_failed: bool = False,
    only_running: bool = False,
    refuse_if_running: bool = False,
    latest_version: bool | None = None,
    dry_run: DryRun = False,
) -> list[Touched]:
    """Without `latest_version`, the DAG or the settings decide."""
    if only_failed and only_running:
        raise Invalid("Clear only the failed tasks or only the running ones, not both.")
    if latest_version is None:
        latest_version = takes_latest_version(actor.backend, selection.dag_id)
    command = ClearTasks(
        selection,
        only_failed=only_failed,
        only_running=only_running,
        latest_version=latest_version,
        dry_run=dry_run,
    )
    if refuse_if_running and not dry_run:
        for task in actor.send(replace(command, dry_run=True)):
            if task.state is TaskState.RUNNING:
                raise Conflict(f"{task.ref} is running, and prevent_running_task is set.")
    return actor.send(command)


def takes_latest_version(backend: Backend, dag_id: str) -> bool:
    """Whether a cleared run moves to its bundle's newest commit, if the user does not say."""
    of_dag: bool | None = None
    with suppress(NotFound):  # A DAG that only imported history knows has no version.
        of_dag = backend.current(dag_id).spec.details.get("rerun_with_latest_version")
    if of_dag is not None:
        return of_dag
    return backend.config.flag("core", "rerun_with_latest_version", False)


def retry_failed_items(actor: Actor, stream: Ref, dry_run: DryRun = False) -> list[Touched]:
    """Run a stream's failed items, those that a crashed shard left, and then the tasks after it."""
    command = ClearTasks(
        selecting.of_ref(stream, downstream=True),
        retry_failed_items=True,
        latest_version=takes_latest_version(actor.backend, stream.dag_id),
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
