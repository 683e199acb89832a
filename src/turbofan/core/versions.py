"""What makes one version of a DAG differ from another."""

import hashlib

import msgspec
from msgspec.structs import replace

from turbofan.core.spec import DagSpec, ParamSpec, TaskSpec

_TASK_TEXTS = ("doc_md", "params", "task_display_name")


def digest(spec: DagSpec, code: str) -> str:
    """Dates, texts for people and the defaults of params do not count.

    They often hold the time, as in `days_ago(1)` or "generated at ...", and so move with no edit.
    The version that is served takes their newest values.
    """
    steady = replace(
        spec,
        schedule=replace(spec.schedule, start_date=None, end_date=None),
        tasks=tuple(map(_steady, spec.tasks)),
        groups=tuple(replace(group, tooltip="") for group in spec.groups),
        params={name: ParamSpec(param.schema) for name, param in spec.params.items()},
        display_name=None,
        description=None,
        doc_md=None,
    )
    return hashlib.sha256(msgspec.msgpack.encode((steady, code))).hexdigest()


def _steady(task: TaskSpec) -> TaskSpec:
    details = {name: value for name, value in task.details.items() if name not in _TASK_TEXTS}
    return replace(task, start_date=None, end_date=None, details=details)
