"""Setting the state and the note of task instances."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from turbofan.api.bodies import ANY, Body, Integer, Note, UpdateMask
from turbofan.api.bulk import Bulk, BulkBody
from turbofan.api.context import Asker
from turbofan.api.documents import cleared_reply, instances_reply
from turbofan.api.routing import RUN, TASK, V2, Document, Router
from turbofan.core.reasons import Ref
from turbofan.errors import Invalid, NotFound
from turbofan.operations import clearing
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.operations.runs import set_notes
from turbofan.operations.selection import runs_around
from turbofan.protocol.commands import Selection
from turbofan.store.queries.instances import INSTANCES

router = Router(V2)

GROUP = RUN + "/taskGroupInstances/{group_id}"

_NewState = Annotated[
    Literal["success", "failed", "skipped"],
    BeforeValidator(lambda state: state.lower() if isinstance(state, str) else state),
]


class InstancePatch(Body):
    new_state: _NewState | None = None
    note: Note | None = None
    include_upstream: bool = False
    include_downstream: bool = False
    include_future: bool = False
    include_past: bool = False


class NamedInstancePatch(InstancePatch):
    task_id: str
    map_index: Integer | None = None
    dag_id: str | None = None
    dag_run_id: str | None = None


@router.patch(TASK)
@router.patch(TASK + "/{map_index:index}")
def patch_instance(
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    body: InstancePatch,
    map_index: Integer | None = None,
    update_mask: UpdateMask = None,
) -> Document:
    return _patch(actor, dag_id, run_id, [task_id], map_index, body, update_mask, dry_run=False)


@router.patch(TASK + "/dry_run")
@router.patch(TASK + "/{map_index:index}/dry_run")
def preview_instance_patch(
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    body: InstancePatch,
    map_index: Integer | None = None,
    update_mask: UpdateMask = None,
) -> Document:
    return _patch(actor, dag_id, run_id, [task_id], map_index, body, update_mask, dry_run=True)


@router.patch(GROUP)
def patch_group(
    actor: Asker,
    dag_id: str,
    run_id: str,
    group_id: str,
    body: InstancePatch,
    update_mask: UpdateMask = None,
) -> Document:
    task_ids = actor.backend.of_run(dag_id, run_id).tasks_of_group(group_id)
    return _patch(actor, dag_id, run_id, task_ids, None, body, update_mask, dry_run=False)


@router.patch(GROUP + "/dry_run")
def preview_group_patch(
    actor: Asker, dag_id: str, run_id: str, group_id: str, body: InstancePatch
) -> Document:
    task_ids = actor.backend.of_run(dag_id, run_id).tasks_of_group(group_id)
    return _patch(actor, dag_id, run_id, task_ids, None, body, None, dry_run=True)


@router.patch(RUN + "/taskInstances")
def bulk_instances(
    actor: Asker, dag_id: str, run_id: str, body: BulkBody[NamedInstancePatch]
) -> Document:
    return _Instances(actor, dag_id, run_id).apply(body)


def _named(
    api: Backend, dag_id: str, run_id: str, task_ids: Sequence[str], map_index: int | None
) -> list[Ref]:
    named = INSTANCES.where(dag_id=dag_id, run_id=run_id, task_id=task_ids, map_index=map_index)
    with api.read() as connection:
        return [instance.ref for instance in named.fetch(connection)]


def _patch(
    actor: Actor,
    dag_id: str,
    run_id: str,
    task_ids: Sequence[str],
    map_index: int | None,
    body: InstancePatch,
    update_mask: list[str] | None,
    dry_run: bool,
) -> Document:
    """Replies with the named instances or, for a dry run, with those whose state would change."""
    api, changes = actor.backend, body.changes(update_mask)
    refs = _named(api, dag_id, run_id, task_ids, map_index)
    if not refs:
        index = "" if map_index is None else f" with map index {map_index}"
        raise NotFound(
            f"Run {run_id!r} of DAG {dag_id!r} has no instance of {', '.join(task_ids)}{index}."
        )
    if changes.get("new_state"):
        selection = Selection(
            dag_id,
            runs_around(api, dag_id, run_id, body.include_past, body.include_future),
            tuple((task_id, map_index) for task_id in task_ids),
            body.include_upstream,
            body.include_downstream,
        )
        touched = clearing.mark(actor, selection, changes["new_state"], dry_run)
        if dry_run:
            return cleared_reply(api, touched, dry_run)
    if "note" in changes and not dry_run:
        set_notes(actor, refs, body.note)
    return instances_reply(api, refs)


class _Instances(Bulk[NamedInstancePatch]):
    noun = "task instance"

    def __init__(self, actor: Actor, dag_id: str, run_id: str) -> None:
        super().__init__(actor)
        self._dag_id = dag_id
        self._run_id = run_id

    def name(self, entity: NamedInstancePatch | str) -> str:
        dag_id, run_id, (task_id,), map_index = self._target(entity)
        return f"{dag_id}.{run_id}.{task_id}" + ("" if map_index is None else f"[{map_index}]")

    def exists(self, entity: NamedInstancePatch | str) -> bool:
        return bool(_named(self.api, *self._target(entity)))

    def update(self, entity: NamedInstancePatch, mask: list[str] | None) -> object:
        return _patch(self.actor, *self._target(entity), entity, mask, dry_run=False)

    def _target(self, entity: NamedInstancePatch | str) -> tuple[str, str, list[str], int | None]:
        if isinstance(entity, str):
            entity = NamedInstancePatch.model_construct(task_id=entity)
        dag_id, run_id = entity.dag_id or self._dag_id, entity.dag_run_id or self._run_id
        if ANY in (dag_id, run_id):
            raise Invalid(
                f"With {ANY!r} in the path, task {entity.task_id!r} needs a dag_id and dag_run_id."
            )
        return dag_id, run_id, [entity.task_id], entity.map_index
