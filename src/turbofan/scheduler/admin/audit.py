"""What the audit log says about each change that the scheduler applies.

Only the fields that are named here are recorded. A conf, a note, an XCom or any other value that
a user gives may hold a secret, and stays out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from turbofan.protocol import commands, taskdata
from turbofan.protocol.commands import Touched
from turbofan.protocol.messages import Change
from turbofan.protocol.questions import AnswerQuestion
from turbofan.store.access.audit import AuditEvent

MAX_NAMES = 20
"""An entry lists this many tasks or runs, and counts the rest."""


def events_of(command: Change[Any], result: Any) -> Iterator[AuditEvent]:
    """For a command that has succeeded with this result."""
    if getattr(command, "dry_run", False):
        return
    match command:
        case commands.TriggerRun():
            yield AuditEvent("trigger_run", command.dag_id, result, command.only_task)
        case commands.ClearTasks():
            event = "retry_failed_items" if command.retry_failed_items else "clear"
            options = _fields(command, "only_failed", "only_running", "latest_version")
            yield from _for_each_run(event, result, {k: v for k, v in options.items() if v})
        case commands.MarkTasks():
            marked = [each for each in result if not each.is_side_effect]
            if command.only_unfinished:
                yield from _for_each_run("cancel_tasks", marked, {})
            else:
                yield from _for_each_run("mark_tasks", marked, _fields(command, "state"))
        case commands.MarkRun(only_unfinished=True):
            yield AuditEvent("cancel_run", command.dag_id, command.run_id)
        case commands.MarkRun():
            state = _fields(command, "state")
            yield AuditEvent("mark_run", command.dag_id, command.run_id, details=state)
        case commands.SetNote(ref=ref):
            yield AuditEvent("set_note", ref.dag_id, ref.run_id, ref.task_id, _index(ref.map_index))
        case commands.DeleteRuns(run_ids=(run_id,)):
            yield AuditEvent("delete_runs", command.dag_id, run_id)
        case commands.DeleteRuns():
            runs = {"count": len(command.run_ids), "run_ids": command.run_ids[:MAX_NAMES]}
            yield AuditEvent("delete_runs", command.dag_id, details=runs)
        case commands.SetPaused():
            for dag_id in command.dag_ids:
                yield AuditEvent("pause_dag" if command.is_paused else "unpause_dag", dag_id)
        case commands.PutPools():
            for pool in command.pools:
                yield AuditEvent("set_pool", details=_fields(pool, "name", "slots", "rate"))
        case commands.EditPool():
            names = ("name", "new_name", "slots", "rate", "include_deferred")
            yield AuditEvent("edit_pool", details=_fields(command, *names))
        case commands.CreateBackfill():
            details = _fields(result, "backfill_id")
            details |= _fields(command, "from_date", "to_date", "reprocess_behavior")
            yield AuditEvent("create_backfill", command.dag_id, details=details)
        case commands.ControlBackfill():
            yield AuditEvent(f"{command.action}_backfill", details=_fields(command, "backfill_id"))
        case (
            taskdata.PutXCom(key=key)
            | taskdata.RemoveXCom(key=key)
            | taskdata.PutTaskState(key=key)
            | taskdata.RemoveTaskState(key=key)
        ):
            place = key.dag_id, key.run_id, key.task_id, _index(key.map_index)
            yield AuditEvent(_event_name(command), *place, _fields(command, "name"))
        case AnswerQuestion(key=key):
            place = key.dag_id, key.run_id, key.task_id, _index(key.map_index)
            yield AuditEvent("answer_question", *place, _fields(command, "chosen_options"))
        case _:
            details = _fields(command, "name", "asset_id")
            yield AuditEvent(
                _event_name(command), getattr(command, "dag_id", None), details=details
            )


def _for_each_run(
    event: str, touched: Sequence[Touched], details: dict[str, Any]
) -> Iterator[AuditEvent]:
    """A run's entry names its task, or its instance, if only one was touched."""
    by_run = defaultdict(list)
    for instance in touched:
        by_run[instance.ref.dag_id, instance.ref.run_id].append(instance.ref)
    for (dag_id, run_id), refs in by_run.items():
        task_ids = list(dict.fromkeys(ref.task_id for ref in refs))
        counted = details | {"instances": len(refs)}
        if len(task_ids) > 1:
            yield AuditEvent(
                event, dag_id, run_id, details=counted | {"tasks": task_ids[:MAX_NAMES]}
            )
        else:
            index = _index(refs[0].map_index) if len(refs) == 1 else None
            yield AuditEvent(event, dag_id, run_id, task_ids[0], index, counted)


def _fields(record: object, *names: str) -> dict[str, Any]:
    """Those of the fields that it has and that are set."""
    values = {name: getattr(record, name, None) for name in names}
    return {name: value for name, value in values.items() if value not in (None, msgspec.UNSET)}


def _event_name(command: Change[Any]) -> str:
    """`DeletePool` gives `delete_pool`."""
    words = re.findall("[A-Z]+[a-z]*", type(command).__name__)
    return "_".join(words).lower()


def _index(map_index: int) -> int | None:
    return map_index if map_index >= 0 else None
