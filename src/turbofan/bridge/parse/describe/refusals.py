"""Features that would change a DAG's behaviour and that Turbofan lacks. None passes in silence."""

import os
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from airflow.sdk import DAG

from turbofan.bridge.parse.describe import database_use, deadlines, known, remedies
from turbofan.bridge.parse.describe.problems import Refused


def of_dag(dag: DAG, is_versioned: bool) -> Iterator[Refused]:
    name = f"DAG {dag.dag_id!r}"
    yield from known.refusals(dag)
    for alert in deadlines.alerts_of(dag):
        executor = getattr(alert.callback, "executor", None)
        if executor and executor.rpartition(".")[2] != _executor():
            yield Refused(
                f"{name} has a deadline whose callback asks for the executor {executor!r}, but "
                "callbacks run on the server. Remove executor=."
            )
    if dag.access_control:
        yield Refused(
            f"{name} has access_control, which is not supported: a user's role covers all DAGs. "
            "Remove it if that is acceptable."
        )
    if is_versioned and dag.disable_bundle_versioning:
        yield Refused(
            f"{name} has disable_bundle_versioning, which is not supported: a run keeps the "
            "commit that it started on. Remove it from the DAG or from [dag_processor]."
        )
    for option in ("max_active_runs", "max_active_tasks", "max_consecutive_failed_dag_runs"):
        if getattr(dag, option) < 0:
            yield Refused(f"{name} has {option}={getattr(dag, option)}. Give 0 or more.")
    uses: dict[Any, str | None] = {}
    for task in dag.tasks:
        for each in (task, *getattr(task, "stream_steps", {}).values()):
            for reason in _of_task(each, uses):
                yield Refused(f"Task {each.task_id!r} {reason}", task.task_id)


def _of_task(task: Any, uses: dict[Any, str | None]) -> Iterator[str]:
    executor = _executor()
    if task.executor and task.executor.rpartition(".")[2] != executor:
        yield (
            f"asks for the executor {task.executor!r}, but all tasks run on {executor}. "
            "Remove executor=; with Celery, queue= chooses the workers."
        )
    options = (task.executor_config or {}).get("turbofan", {})
    if not _are_valid(options):
        yield (
            f"has executor_config['turbofan'] = {options!r}. The options are 'reuse_process', "
            "True or False, and 'pools', further pools with their slots, like {'api': 2}."
        )
    if task.wait_for_past_depends_before_skipping and task.depends_on_past:
        yield "sets wait_for_past_depends_before_skipping, which is not supported. Remove it."
    if len(list(task.iter_mapped_task_groups())) + task.is_mapped > 1:
        yield (
            "is mapped twice over, and nested mapped groups are not supported. "
            "Map once over the combinations, or use .stream() for the inner level."
        )
    for function in _functions(task):
        if function not in uses:
            uses[function] = database_use.find(function)
        if use := uses[function]:
            yield f"uses {use} in {function.__name__}(). {remedies.DATABASE}"


def _are_valid(options: Any) -> bool:
    if not isinstance(options, dict) or options.keys() - {"reuse_process", "pools"}:
        return False
    pools = options.get("pools", {})
    return (
        options.get("reuse_process", False) in (True, False)
        and isinstance(pools, dict)
        and all(isinstance(name, str) and name.strip() for name in pools)
        and all(type(slots) is int and slots > 0 for slots in pools.values())
    )


def _executor() -> str:
    return f"{(os.environ.get('TURBOFAN_EXECUTOR') or 'local').capitalize()}Executor"


def _functions(task: Any) -> Iterator[FunctionType]:
    partial = getattr(task, "partial_kwargs", {})
    for candidate in (
        getattr(task, "python_callable", None) or partial.get("python_callable"),
        task.operator_class.execute,
        getattr(task.operator_class, "poke", None),
    ):
        if isinstance(candidate, FunctionType):
            yield candidate
