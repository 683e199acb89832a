"""Importing this registers every handler."""

from turbofan.scheduler.admin import catalog, logs, pools, queries, task_data
from turbofan.scheduler.runs import assets, backfills, clear, create, timetables
from turbofan.scheduler.turn import HANDLERS
from turbofan.scheduler.workers import reports

__all__ = [
    "HANDLERS",
    "assets",
    "backfills",
    "catalog",
    "clear",
    "create",
    "logs",
    "pools",
    "queries",
    "reports",
    "task_data",
    "timetables",
]
