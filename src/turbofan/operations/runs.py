"""Triggering, marking, annotating and deleting runs."""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from turbofan.core.reasons import Ref
from turbofan.operations import written_masks
from turbofan.operations.actor import Actor
from turbofan.protocol.commands import DeleteRuns, DryRun, MarkRun, SetNote, Touched, TriggerRun


def trigger(actor: Actor, run: TriggerRun) -> str:
    """Returns the run's id. An empty id or note counts as none."""
    written_masks.refuse_in_conf(actor, run.dag_id, run.conf)
    given = replace(run, run_id=run.run_id or None, note=run.note or None)
    return actor.send(replace(given, user=actor.name, triggered_by=actor.face))


def mark(
    actor: Actor, run: Ref, state: Literal["success", "failed", "queued"], dry_run: DryRun = False
) -> list[Touched]:
    return actor.send(MarkRun(run.dag_id, run.run_id, state, dry_run))


def cancel(actor: Actor, run: Ref, dry_run: DryRun = False) -> list[Touched]:
    """Stop a run's tasks and fail it. A run that has ended is a conflict."""
    return actor.send(MarkRun(run.dag_id, run.run_id, "failed", dry_run, only_unfinished=True))


def set_notes(actor: Actor, refs: Iterable[Ref], note: str | None) -> None:
    """Of runs or of task instances. An empty note removes the one that is there."""
    for ref in refs:
        actor.send(SetNote(ref, note or None))


def delete(actor: Actor, dag_id: str, run_ids: Iterable[str]) -> None:
    actor.send(DeleteRuns(dag_id, tuple(run_ids)))
