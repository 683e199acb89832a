"""What a task's XComs tell the scheduler: a branch's choice, and the length of a map.

The SDK keeps a branch's choice in an XCom, which a custom backend may turn into a reference that
the scheduler cannot follow. So the choice is also sent by itself.

The SDK demands a list or a dict from any task that a map expands over, unless that task is mapped.
It overlooks that a task in a mapped group is mapped too, and so fails it for a plain result.
The map then needs that task's results as a sequence, even when there is only one.
"""

import functools
from typing import Any

from turbofan.bridge.patches.hooks import after_import

CHOICE_KEY = "skipmixin_key"


def apply() -> None:
    after_import("airflow.sdk.execution_time.task_runner", _patch_pushes)
    after_import("airflow.sdk.definitions.xcom_arg", _patch_resolving)


def _patch_pushes(runner: Any) -> None:
    push, push_result = runner._xcom_push, runner._push_xcom_if_needed

    @functools.wraps(push)
    def push_and_report(ti: Any, key: str, value: Any, **options: Any) -> None:
        push(ti, key, value, **options)
        if key == CHOICE_KEY:
            runner.SUPERVISOR_COMMS.send({**value, "type": "RecordChoice"})

    @functools.wraps(push_result)
    def push_result_of_lane(result: Any, ti: Any, log: Any) -> None:
        ti.is_mapped = ti.is_mapped or ti.task.get_closest_mapped_task_group() is not None
        push_result(result, ti, log)

    runner._xcom_push = push_and_report
    runner._push_xcom_if_needed = push_result_of_lane


def _patch_resolving(module: Any) -> None:
    resolve = module.PlainXComArg.resolve

    @functools.wraps(resolve)
    def resolve_lanes(self: Any, context: Any) -> Any:
        ti = context["ti"]
        if _expands_over_lanes(ti, self.operator):
            return module.LazyXComSequence(xcom_arg=self, ti=ti)
        return resolve(self, context)

    module.PlainXComArg.resolve = resolve_lanes


def _expands_over_lanes(ti: Any, source: Any) -> bool:
    lanes = source.get_closest_mapped_task_group()
    if lanes is None:
        return False
    group = ti.task.get_closest_mapped_task_group()
    if group is lanes:
        return False
    own_id = ti.task_id if group is None else group.group_id
    return any(mapped.node_id == own_id for mapped in source.iter_mapped_dependants())
