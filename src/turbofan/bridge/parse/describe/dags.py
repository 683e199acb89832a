"""A loaded file's DAGs as specs."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from airflow.sdk import DAG, TaskGroup
from airflow.sdk.configuration import conf
from airflow.sdk.definitions.taskgroup import MappedTaskGroup

from turbofan.bridge.parse.describe import assets, deadlines, late_failures, listeners, refusals
from turbofan.bridge.parse.describe.loading import LoadedFile
from turbofan.bridge.parse.describe.problems import Refused, explain
from turbofan.bridge.parse.describe.schedules import describe_schedule
from turbofan.bridge.parse.describe.tasks import describe_tasks, sends_email
from turbofan.bridge.parse.describe.values import holds_secret, plain, seconds, shown_schema
from turbofan.bridge.patches.airflow2 import dialect, schedules, sla
from turbofan.bridge.sdk import is_arg_set, redact
from turbofan.core.spec import (
    DagLink,
    DagSource,
    DagSpec,
    EdgeLabel,
    GroupSpec,
    ParamSpec,
    ScheduleSpec,
)
from turbofan.protocol.dags import ParsedFile

MAX_REFUSALS = 10
"""For one DAG, where one line of `default_args` may offend in a thousand tasks."""

# `default_args` reach every operator, so any other key may hold a credential.
SHOWN_DEFAULT_ARGS = (
    "depends_on_past",
    "email_on_failure",
    "email_on_retry",
    "execution_timeout",
    "max_active_runs",
    "owner",
    "pool",
    "pool_slots",
    "priority_weight",
    "queue",
    "retries",
    "retry_delay",
    "trigger_rule",
)

# By name, since importing these classes would slow down every parse.
_LINKING: dict[str, tuple[Literal["trigger", "sensor"], str]] = {
    "TriggerDagRunOperator": ("trigger", "trigger_dag_id"),
    "ExternalTaskSensor": ("sensor", "external_dag_id"),
}
_JOIN = re.compile(r"\.(up|down)stream_join_id$")
"""Airflow names a group's end of an edge with this suffix."""

_decode = msgspec.msgpack.Decoder(DagSpec).decode


def describe(loaded: LoadedFile, source: DagSource) -> ParsedFile:
    """A DAG that cannot run gives problems in place of its spec, and harms no other."""
    specs: list[DagSpec] = []
    problems = list(loaded.problems)
    for dag in loaded.dags.values():
        errors: list[Exception] = []
        try:
            errors += list(refusals.of_dag(dag, source.bundle_version is not None))[:MAX_REFUSALS]
            if not errors:
                specs.append(_checked(_describe_dag(dag, loaded.root)))
        except Exception as error:
            errors.append(error)
        problems += [explain(error, dag.fileloc, dag) for error in errors]
    return ParsedFile(source, tuple(specs), tuple(problems), loaded.code)


def _describe_dag(dag: DAG, root: Path) -> DagSpec:
    schedule = describe_schedule(dag)
    starts_paused = dag.is_paused_upon_creation
    if starts_paused is None:
        starts_paused = conf.getboolean("core", "dags_are_paused_at_creation")
    run_types: Any = dag.allowed_run_types
    owners = {owner.strip() for task in dag.tasks for owner in str(task.owner or "").split(",")}
    return DagSpec(
        dag_id=dag.dag_id,
        tasks=tuple(describe_tasks(dag)),
        groups=tuple(_groups(dag.task_group)),
        schedule=schedule,
        params={str(name): _param(dag.params.get_param(name)) for name in dag.params},
        max_active_runs=dag.max_active_runs,
        max_active_tasks=dag.max_active_tasks,
        max_consecutive_failed_runs=dag.max_consecutive_failed_dag_runs,
        run_timeout_s=seconds(dag.dagrun_timeout) or None,
        fail_fast=dag.fail_fast,
        is_paused_upon_creation=bool(starts_paused),
        allowed_run_types=None if run_types is None else tuple(plain(run_types)),
        hooked_states=tuple(_hooked_states(dag)),
        alarms=tuple(sla.alarms(dag)),
        deadlines=tuple(deadlines.describe(dag)),
        watchers=assets.watchers(dag),
        dialect=dialect.of(dag) or 3,
        needs_dialect=dialect.of(dag) is None and schedules.depends_on_dialect(dag),
        warnings=(*late_failures.find(dag, root), *deadlines.warnings(dag)),
        edge_labels=tuple(_edge_labels(dag)),
        links=tuple(DagLink(*link) for link in sorted(set(_links(dag)))),
        display_name=None if dag.dag_display_name == dag.dag_id else dag.dag_display_name,
        description=dag.description and str(redact(dag.description)),
        doc_md=dag.doc_md and str(redact(inspect.cleandoc(dag.doc_md))),
        tags=tuple(plain(dag.tags)),
        owners=tuple(sorted(owners - {""})),
        details=_details(dag, schedule, root),
    )


def _checked(spec: DagSpec) -> DagSpec:
    """Airflow leaves some arguments unchecked, those of mapped tasks above all."""
    try:
        return _decode(msgspec.msgpack.encode(spec))
    except msgspec.ValidationError as error:
        fault, _, path = str(error).partition(" - at `$.")
        in_task = re.match(r"tasks\[(\d+)\]\.", path)
        task_id = spec.tasks[int(in_task[1])].task_id if in_task else None
        owner = f"Task {task_id!r}" if in_task else f"DAG {spec.dag_id!r}"
        argument = path[in_task.end() if in_task else 0 :].rstrip("`")
        raise Refused(f"{owner} has a bad value for {argument}. {fault}.", task_id) from None


def _groups(parent: TaskGroup) -> Iterator[GroupSpec]:
    for _, group in sorted(parent.children.items()):
        if isinstance(group, TaskGroup):
            yield GroupSpec(
                group_id=str(group.group_id),
                label=str(group.label),
                parent=parent.group_id,
                tooltip=inspect.cleandoc(group.tooltip),
                is_mapped=isinstance(group, MappedTaskGroup),
            )
            yield from _groups(group)


def _edge_labels(dag: DAG) -> Iterator[EdgeLabel]:
    for source, targets in sorted(dag.edge_info.items()):
        for target, info in sorted(targets.items()):
            if text := info.get("label"):
                yield EdgeLabel(
                    _JOIN.sub("", source), _JOIN.sub("", target), str(redact(str(text)))
                )


def _links(dag: DAG) -> Iterator[tuple[Literal["trigger", "sensor"], str]]:
    """A DAG id that is a template, or that a task is mapped over, is not known yet."""
    task: Any
    for task in dag.tasks:
        for name in _LINKING.keys() & {kind.__name__ for kind in task.operator_class.__mro__}:
            kind, argument = _LINKING[name]
            other = (task.partial_kwargs if task.is_mapped else vars(task)).get(argument)
            if isinstance(other, str) and re.fullmatch(r"[\w.-]{1,250}", other):
                yield kind, str(other)


def _param(param: Any) -> ParamSpec:
    has_default = is_arg_set(param.value)
    default = plain(param.value) if has_default else None
    description = param.description and str(redact(param.description))
    schema = shown_schema(param.schema)
    return ParamSpec(schema, description, has_default, default, holds_secret(default))


def _hooked_states(dag: DAG) -> Iterator[Literal["running", "success", "failed"]]:
    if listeners.wanted("on_dag_run_running"):
        yield "running"
    if dag.on_success_callback or listeners.wanted("on_dag_run_success"):
        yield "success"
    if dag.on_failure_callback or listeners.wanted("on_dag_run_failed"):
        yield "failed"


def _has_ignored_sla(dag: DAG) -> bool:
    tasks: list[Any] = dag.tasks
    has_sla = dag.sla_miss_callback or any(task.sla is not None for task in tasks)
    return bool(has_sla) and dialect.of(dag) != 2


def _ignored_executor_config(dag: DAG) -> list[str]:
    keys = {str(key) for task in dag.tasks for key in task.executor_config or ()}
    return sorted(keys - {"turbofan"})


def _details(dag: DAG, schedule: ScheduleSpec, root: Path) -> dict[str, Any]:
    # A bundle's folder changes with every commit, which must not make a new version.
    folders = [Path(folder) for folder in dag.template_searchpath or ()]
    details = {
        "asset_expression": schedule.assets and assets.expression(schedule.assets),
        "default_args": {
            k: dag.default_args[k] for k in SHOWN_DEFAULT_ARGS if k in dag.default_args
        },
        "sends_email": any(map(sends_email, dag.tasks)),
        "has_sla": _has_ignored_sla(dag),
        "ignored_executor_config": _ignored_executor_config(dag),
        "owner_links": dag.owner_links,
        "render_template_as_native_obj": dag.render_template_as_native_obj,
        "template_search_path": [
            str(folder.relative_to(root) if folder.is_relative_to(root) else folder)
            for folder in folders
        ],
    }
    shown = {name: plain(value) for name, value in details.items() if value}
    if dag.rerun_with_latest_version is not None:
        shown["rerun_with_latest_version"] = dag.rerun_with_latest_version
    return shown
