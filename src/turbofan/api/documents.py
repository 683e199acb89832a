"""The records that several routes reply with, in the form that Airflow gives them."""

from collections.abc import Sequence
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from msgspec.structs import asdict

from turbofan.api.routing import Document
from turbofan.core.reasons import Ref
from turbofan.core.spec import ParamSpec, TaskSpec
from turbofan.core.states import TaskState
from turbofan.logs import LogLine
from turbofan.masking.finding import is_secret
from turbofan.masking.names import MASK
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend, Definition
from turbofan.operations.masking import Visible, masker_of
from turbofan.protocol.commands import Touched
from turbofan.store.queries.instances import (
    INSTANCES,
    InstanceRecord,
    OfInstance,
    Try,
    of_instances,
)
from turbofan.store.queries.runs import RunRecord, get_run
from turbofan.store.queries.taskdata import RENDERED


def version_document(api: Backend, version_id: int) -> Document:
    definition = api.definition(version_id)
    version = definition.version
    return {
        "id": _uuid(version.dag_id, version.id, version.digest),
        "version_number": version.number,
        "dag_id": version.dag_id,
        "bundle_name": version.source.bundle_name,
        "bundle_version": version.source.bundle_version,
        "created_at": version.created_at,
        "dag_display_name": definition.display_name,
        "bundle_url": None,
    }


def params_document(api: Backend, params: dict[str, ParamSpec]) -> Document:
    masker = masker_of(api)
    return {
        name: {
            "value": MASK if is_secret(param) else masker.value(param.default, name),
            "schema": param.schema,
            "description": param.description,
            "source": "dag",
        }
        for name, param in params.items()
    }


def line_document(line: LogLine) -> Document:
    timestamp = {"timestamp": line.timestamp} if line.timestamp else {}
    return {**timestamp, "level": line.level, "event": line.event, **line.fields}


def run_documents(actor: Actor, runs: Sequence[RunRecord]) -> list[Document]:
    visible = Visible(actor, (run.id for run in runs))
    return [_run_document(actor.backend, run, visible.conf_of(run)) for run in runs]


def _run_document(api: Backend, run: RunRecord, conf: Document) -> Document:
    return {
        "dag_run_id": run.run_id,
        "dag_id": run.dag_id,
        "logical_date": run.logical_date,
        "queued_at": run.queued_at,
        "start_date": run.start_date,
        "end_date": run.end_date,
        "duration": run.duration,
        "data_interval_start": run.data_interval_start,
        "data_interval_end": run.data_interval_end,
        "run_after": run.run_after,
        "last_scheduling_decision": None,
        "run_type": run.run_type,
        "state": run.state,
        "triggered_by": run.triggered_by,
        "triggering_user_name": run.triggering_user,
        "conf": conf,
        "note": run.note,
        "dag_versions": [] if run.version_id is None else [version_document(api, run.version_id)],
        "bundle_version": run.source and run.source.bundle_version,
        "dag_display_name": _dag_display_name(api, run),
        "partition_key": None,
        "partition_date": None,
    }


def display_name(task: TaskSpec) -> str:
    return str(task.details.get("task_display_name") or task.task_id)


def class_name(task: TaskSpec) -> str:
    """Airflow's `operator`. Ours is its `operator_name`, such as "@task"."""
    return str(task.details.get("class_ref", {}).get("class_name", task.operator))


def display_names(api: Backend, record: OfInstance) -> Document:
    task = _task_of(api, record)
    return {
        "dag_display_name": _dag_display_name(api, record),
        "task_display_name": display_name(task) if task else record.task_id,
    }


def state_of(record: Try) -> TaskState | None:
    return None if record.state is TaskState.NONE else record.state


def try_document(api: Backend, record: Try) -> Document:
    task = _task_of(api, record)
    return display_names(api, record) | {
        "task_id": record.task_id,
        "dag_id": record.dag_id,
        "dag_run_id": record.run_id,
        "map_index": record.map_index,
        "start_date": record.start_date,
        "end_date": record.end_date,
        "duration": record.duration,
        "state": state_of(record),
        "try_number": record.try_number,
        "max_tries": record.max_tries,
        "hostname": record.process and record.process.hostname,
        "unixname": None,
        "pool": record.pool,
        "pool_slots": record.pool_slots,
        "queue": record.queue,
        "priority_weight": record.priority,
        "operator": class_name(task) if task else record.operator,
        "operator_name": record.operator,
        "queued_when": record.queued_at,
        "scheduled_when": record.scheduled_at,
        "pid": record.process and record.process.pid,
        "executor": None,
        "executor_config": "{}",
        "dag_version": record.version_id and version_document(api, record.version_id),
    }


def instance_documents(api: Backend, instances: Sequence[InstanceRecord]) -> list[Document]:
    with api.read() as connection:
        rendered = of_instances(connection, RENDERED, [instance.ref for instance in instances])
    masker = masker_of(api, (record.run for record in rendered))
    fields = {record.ref: masker.value(record.fields) for record in rendered}
    return [
        try_document(api, instance)
        | {
            "id": _uuid(instance.run, instance.ref, instance.try_number),
            "logical_date": instance.logical_date,
            "run_after": instance.run_after,
            "note": instance.note,
            "rendered_map_index": instance.rendered_map_index
            or (str(instance.map_index) if instance.map_index >= 0 else None),
            "rendered_fields": fields.get(instance.ref, {}),
            "trigger": None,
            "triggerer_job": None,
        }
        for instance in instances
    ]


def instances_reply(api: Backend, refs: Sequence[Ref]) -> Document:
    with api.read() as connection:
        instances = of_instances(connection, INSTANCES, refs)
    return {"task_instances": instance_documents(api, instances), "total_entries": len(instances)}


def cleared_reply(api: Backend, touched: Sequence[Touched], dry_run: bool) -> Document:
    """A dry run also lists the instances that the clear would add, which the store lacks."""
    if not dry_run:
        return instances_reply(api, [each.ref for each in touched])
    with api.read() as connection:
        instances = of_instances(connection, INSTANCES, [t.ref for t in touched if not t.is_new])
        for each in touched:
            if each.new_in is not None:
                run = get_run(connection, each.ref.dag_id, each.ref.run_id)
                instances.append(_planned(api.definition(each.new_in), run, each.ref))
    return {"task_instances": instance_documents(api, instances), "total_entries": len(instances)}


def _planned(definition: Definition, run: RunRecord, ref: Ref) -> InstanceRecord:
    task = definition.task(ref.task_id or "")
    of_run = ("logical_date", "run_after", "data_interval_start", "data_interval_end")
    fields: dict[str, Any] = {
        **dict.fromkeys(InstanceRecord.__struct_fields__),
        **asdict(ref),
        **{name: getattr(run, name) for name in of_run},
        **{
            name: getattr(task, name)
            for name in ("operator", "pool", "pool_slots", "priority", "queue")
        },
        "run": run.id,
        "version_id": definition.version.id,
        "state": TaskState.NONE,
        "try_number": 0,
        "max_tries": task.retries,
    }
    return InstanceRecord(**fields)


def _dag_display_name(api: Backend, record: RunRecord | OfInstance) -> str:
    if record.version_id is None:
        return record.dag_id
    return api.definition(record.version_id).display_name


def _task_of(api: Backend, record: OfInstance) -> TaskSpec | None:
    if record.version_id is None:
        return None
    return api.definition(record.version_id).tasks.get(record.task_id)


def _uuid(*parts: object) -> UUID:
    return uuid5(NAMESPACE_URL, "/".join(map(str, parts)))
