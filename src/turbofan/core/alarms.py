"""Alarms: a callback for a run that is still not far enough at a given time. The run goes on.

A run remembers up to when its alarms have been looked at, and that is stored with the callbacks
that they caused. So each rings at most once, queued or running, whatever restarts or clears follow.
The core forgets a run that has ended, so the scheduler brings back one that is `still_to_ring`.
"""

from collections.abc import Iterator
from datetime import datetime

from turbofan.core.effects import Notify
from turbofan.core.model import Run
from turbofan.core.spec import AlarmSpec
from turbofan.core.states import TaskState
from turbofan.core.timers import after
from turbofan.core.world import World

_DONE = (TaskState.SUCCESS, TaskState.SKIPPED, TaskState.REMOVED)


def arm(world: World, run: Run) -> None:
    """Have the run reviewed when each of its alarms is due."""
    for due, _ in _pending(run):
        world.run_timers.set(due, run.id)


def ring(world: World, run: Run) -> None:
    for due, alarm in [each for each in _pending(run) if each[0] <= world.now]:
        run.alarms_checked_at = world.now
        world.effects.runs[run] = None
        if late := [task_id for task_id in alarm.task_ids if not _was_done(run, task_id, due)]:
            cause = f"not done in time: {', '.join(late)}"
        elif not alarm.task_ids:
            cause = "not done in time"
        else:
            continue
        world.effects.commands.append(Notify(run, None, alarm.name, cause, due=due))


def still_to_ring(run: Run, now: datetime) -> list[datetime]:
    """When a run that has ended will be late, unless someone mends its tasks before."""
    return [
        due
        for due, alarm in _pending(run)
        if due > now and not all(_was_done(run, task_id, due) for task_id in alarm.task_ids)
    ]


def _pending(run: Run) -> Iterator[tuple[datetime, AlarmSpec]]:
    for alarm in run.spec.alarms:
        start = _start(run, alarm)
        if start and (alarm.run_types is None or run.run_type in alarm.run_types):
            due = after(start, alarm.delay_s)
            if run.alarms_checked_at is None or due > run.alarms_checked_at:
                yield due, alarm


def _start(run: Run, alarm: AlarmSpec) -> datetime | None:
    start: datetime | None = getattr(run if alarm.start == "queued_at" else run.slot, alarm.start)
    return start


def _was_done(run: Run, task_id: str, due: datetime) -> bool:
    """No scheduler may have been there at that time, so the present state is not enough."""
    instances = run.nodes[task_id].instances.values() if task_id in run.nodes else ()
    return all(each.state in _DONE and (each.end_date or due) <= due for each in instances)
