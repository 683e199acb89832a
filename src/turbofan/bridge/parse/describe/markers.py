"""The task in another DAG that an `ExternalTaskMarker` names."""

import re
from typing import Any

from turbofan.core.spec import ExternalTask

_MARKER = ("airflow.providers.standard.sensors.external_task", "ExternalTaskMarker")
_OWN_DATE = re.compile(r"{{\s*(ts|(logical|execution)_date(\.isoformat\(\))?)\s*}}")


def target(task: Any) -> ExternalTask | None:
    # By name, since importing the sensors would slow down every parse.
    if not any((kind.__module__, kind.__name__) == _MARKER for kind in task.operator_class.__mro__):
        return None
    if task.is_mapped:
        depth = task.partial_kwargs.get("recursion_depth", ExternalTask().recursion_depth)
        return ExternalTask(recursion_depth=depth, is_rendered=True)
    date = task.logical_date
    if isinstance(date, str) and _OWN_DATE.fullmatch(date):
        date = None
    if not all(map(_is_plain, (task.external_dag_id, task.external_task_id, date or ""))):
        return ExternalTask(recursion_depth=task.recursion_depth, is_rendered=True)
    return ExternalTask(task.external_dag_id, task.external_task_id, date, task.recursion_depth)


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) and "{" not in value
