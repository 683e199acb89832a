"""What a task's XComs tell the scheduler: a branch's choice, and the length of a map.

The SDK keeps a branch's choice in an XCom, which a custom backend may turn into a reference that
the scheduler cannot follow. So the choice is also sent by itself.

The SDK demands a list or a dict from any task that a map expands over, unless that task is mapped.
It overlooks that a task in a mapped group is mapped too, and so fails it for a plain result.
"""

import functools
from typing import Any

from turbofan.bridge.patches.hooks import after_import

CHOICE_KEY = "skipmixin_key"


def apply() -> None:
    after_import("airflow.sdk.execution_time.task_runner", _patch)


def _patch(runner: Any) -> None:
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
