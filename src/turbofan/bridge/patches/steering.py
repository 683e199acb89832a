"""What a task's XComs tell the scheduler: a branch's choice, and the length of a map.

The SDK keeps a branch's choice in an XCom, which a custom backend may turn into a reference that
the scheduler cannot follow. So the choice is also sent by itself.

The SDK demands a list or a dict from any task that a map expands over, unless that task is mapped.
It overlooks that a task in a mapped group is mapped too, and so fails it for a plain result.
The map then needs that task's results as a sequence, even when there is only one.

An edit during a run can give a task an input that the run's graph lacks. The SDK would pass `None`
or an empty sequence for it, so the scheduler is asked whether such a result is a real one.
"""

import functools
from typing import Any

from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.bridge.patches.runner import supervision_of

CHOICE_KEY = "skipmixin_key"


def reporting_choice(push: Any) -> Any:
    @functools.wraps(push)
    def push_and_report(ti: Any, key: str, value: Any, **options: Any) -> None:
        push(ti, key, value, **options)
        if key == CHOICE_KEY:
            comms: Any = task_runner.SUPERVISOR_COMMS
            comms.send({**value, "type": "RecordChoice"})

    return push_and_report


def counting_groups_as_maps(push_result: Any) -> Any:
    @functools.wraps(push_result)
    def push(result: Any, ti: Any, log: Any) -> None:
        ti.is_mapped = ti.is_mapped or ti.task.get_closest_mapped_task_group() is not None
        push_result(result, ti, log)

    return push


def resolving_group_results(resolve: Any) -> Any:
    @functools.wraps(resolve)
    def resolve_to_sequence(self: Any, context: Any) -> Any:
        ti = context["ti"]
        if _expands_over_group(ti, self.operator):
            result: Any = LazyXComSequence(xcom_arg=self, ti=ti)
        else:
            result = resolve(self, context)
        if result is None or isinstance(result, LazyXComSequence):
            _require_input(ti, self.operator)
        return result

    return resolve_to_sequence


def _require_input(ti: Any, source: Any) -> None:
    is_step = source.task_group is None  # of a pipeline, so no run's graph has it
    if supervision_of(ti) and source.dag_id == ti.dag_id and not is_step:
        comms: Any = task_runner.SUPERVISOR_COMMS
        comms.send({"type": "RequireInput", "task_id": source.task_id})


def _expands_over_group(ti: Any, source: Any) -> bool:
    source_group = source.get_closest_mapped_task_group()
    if source_group is None:
        return False
    group = ti.task.get_closest_mapped_task_group()
    if group is source_group:
        return False
    own_id = ti.task_id if group is None else group.group_id
    return any(mapped.node_id == own_id for mapped in source.iter_mapped_dependants())
