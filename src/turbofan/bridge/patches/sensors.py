"""`ExternalTaskSensor(check_existence=True)` fails at once for what does not exist.

Airflow 3 accepts the argument and waits until the sensor's timeout.
"""

import functools
from typing import Any

from airflow.sdk.execution_time import task_runner

_CHECKED = "turbofan_checked_existence"
_ERRORS = {
    "DAG": "ExternalDagNotFoundError",
    "task": "ExternalTaskNotFoundError",
    "task group": "ExternalTaskGroupNotFoundError",
}


def checking_before_poke(poke: Any) -> Any:
    @functools.wraps(poke)
    def check_and_poke(self: Any, context: Any) -> Any:
        _check(self)
        return poke(self, context)

    return check_and_poke


def checking_before_deferral(execute: Any) -> Any:
    @functools.wraps(execute)
    def check_and_execute(self: Any, context: Any, **options: Any) -> Any:
        if self.deferrable:
            _check(self)
        return execute(self, context, **options)

    return check_and_execute


def _check(sensor: Any) -> None:
    if not sensor.check_existence or _CHECKED in vars(sensor):
        return
    from airflow.providers.standard import exceptions

    comms: Any = task_runner.SUPERVISOR_COMMS
    reply = comms.send(
        {
            "type": "GetMissingPart",
            "dag_id": sensor.external_dag_id,
            "task_ids": list(sensor.external_task_ids or ()),
            "task_group_id": sensor.external_task_group_id,
        }
    )
    if kind := reply["kind"]:
        place = "" if kind == "DAG" else f" in DAG {sensor.external_dag_id!r}"
        error = getattr(exceptions, _ERRORS[kind])
        raise error(f"The external {kind} {reply['name']!r}{place} does not exist.")
    vars(sensor)[_CHECKED] = True
