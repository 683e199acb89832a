"""Airflow 2's `sla`: the alarms that a DAG needs for it, and the callback and e-mail of a miss."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from turbofan import clock
from turbofan.bridge.patches.airflow2 import dialect
from turbofan.core.spec import AlarmSpec

PREFIX = "sla:"
"""An alarm's name is this and the SLA's seconds."""


@dataclass(frozen=True)
class SlaMiss:
    dag_id: str
    task_id: str
    execution_date: datetime
    timestamp: datetime
    description: str | None = None
    email_sent: bool = False
    notification_sent: bool = False


def alarms(dag: Any) -> Iterator[AlarmSpec]:
    if dialect.of(dag) == 2 and dialect.CONFIG.flag("core", "check_slas", True):
        for name, tasks in _by_alarm(dag).items():
            yield AlarmSpec(
                name,
                start="data_interval_end",
                delay_s=tasks[0].sla.total_seconds(),
                task_ids=tuple(sorted(task.task_id for task in tasks)),
                run_types=("scheduled",),
            )


def miss(dag: Any, run: Any, cause: str) -> tuple[Any, str, str, list[Any], list[Any]]:
    """The arguments of `sla_miss_callback`. The cause ends with the ids of the late tasks."""
    date, now = run.logical_date, clock.now()
    misses = [
        SlaMiss(dag.dag_id, task_id, date, now) for task_id in cause.split(": ")[1].split(", ")
    ]
    blocking = [each for each in run.get_task_instances() if each.state != "success"]

    def listed(entries: list[Any]) -> str:
        return "\n".join(f"{each.task_id} on {date.isoformat()}" for each in entries)

    return dag, listed(misses), listed(blocking), misses, blocking


def send_email(dag: Any, late: str, blocking: str, misses: list[SlaMiss], _: Any) -> None:
    from airflow.utils import email

    given = (dag.task_dict[each.task_id].email for each in misses if each.task_id in dag.task_dict)
    if addresses := sorted(
        {to for each in given if each for to in email.get_email_address_list(each)}
    ):
        body = (
            f"<p>These tasks missed their SLA:</p><pre>{html.escape(late)}</pre>"
            f"<p>These have not succeeded:</p><pre>{html.escape(blocking)}</pre>"
        )
        email.send_email(addresses, f"[airflow] SLA miss on DAG={dag.dag_id}", body)


def _by_alarm(dag: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for task in dag.tasks:
        if isinstance(task.sla, timedelta):
            found.setdefault(f"{PREFIX}{task.sla.total_seconds()}", []).append(task)
    return found
