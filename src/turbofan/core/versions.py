"""What makes one version of a DAG differ from another."""

import hashlib

import msgspec
from msgspec.structs import replace

from turbofan.core.spec import DagSpec


def digest(spec: DagSpec, code: str) -> str:
    """Start and end dates do not count: `days_ago(1)` and `now()` move with no edit."""
    undated = replace(
        spec,
        schedule=replace(spec.schedule, start_date=None, end_date=None),
        tasks=tuple(replace(task, start_date=None, end_date=None) for task in spec.tasks),
    )
    return hashlib.sha256(msgspec.msgpack.encode((undated, code))).hexdigest()
