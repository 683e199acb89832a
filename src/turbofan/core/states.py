"""States, under Airflow's names, and the one table of legal transitions."""

from enum import StrEnum


class TaskState(StrEnum):
    NONE = "none"
    SCHEDULED = "scheduled"
    QUEUED = "queued"
    RUNNING = "running"
    DEFERRED = "deferred"
    AWAITING_INPUT = "awaiting_input"
    UP_FOR_RETRY = "up_for_retry"
    UP_FOR_RESCHEDULE = "up_for_reschedule"
    RESTARTING = "restarting"
    SUCCESS = "success"
    FAILED = "failed"
    SKIPPED = "skipped"
    UPSTREAM_FAILED = "upstream_failed"
    REMOVED = "removed"


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"


class RunCause(StrEnum):
    """Why a run ended."""

    SUCCESS = "success"
    TASK_FAILURE = "task_failure"
    FAIL_FAST = "fail_fast"
    TIMED_OUT = "timed_out"
    DEADLOCK = "all_tasks_deadlocked"
    MARKED = "marked"
    ABORTED = "aborted"
    """Its `turbofan run` ended, or the scheduler could not work with it."""


class RunType(StrEnum):
    MANUAL = "manual"
    SCHEDULED = "scheduled"
    BACKFILL = "backfill"
    OPERATOR_TRIGGERED = "operator_triggered"
    ASSET_TRIGGERED = "asset_triggered"
    ASSET_MATERIALIZATION = "asset_materialization"


_S = TaskState

FINISHED = frozenset({_S.SUCCESS, _S.FAILED, _S.SKIPPED, _S.UPSTREAM_FAILED, _S.REMOVED})
RUN_FINISHED = frozenset({RunState.SUCCESS, RunState.FAILED})

# A clear, a mark, a skip or a shorter map can come in any state.
_IMPOSED = frozenset({_S.NONE, _S.RESTARTING, _S.SUCCESS, _S.FAILED, _S.SKIPPED, _S.REMOVED})

TRANSITIONS: dict[TaskState, frozenset[TaskState]] = {
    _S.NONE: _IMPOSED | {_S.SCHEDULED, _S.UPSTREAM_FAILED},
    _S.SCHEDULED: _IMPOSED | {_S.QUEUED, _S.DEFERRED},
    _S.QUEUED: _IMPOSED | {_S.RUNNING, _S.SCHEDULED},
    _S.RUNNING: _IMPOSED | {_S.DEFERRED, _S.AWAITING_INPUT, _S.UP_FOR_RETRY, _S.UP_FOR_RESCHEDULE},
    _S.DEFERRED: _IMPOSED | {_S.SCHEDULED, _S.UP_FOR_RETRY},
    _S.AWAITING_INPUT: _IMPOSED | {_S.SCHEDULED},
    _S.UP_FOR_RETRY: _IMPOSED | {_S.SCHEDULED, _S.UPSTREAM_FAILED},
    _S.UP_FOR_RESCHEDULE: _IMPOSED | {_S.SCHEDULED, _S.UPSTREAM_FAILED},
    _S.RESTARTING: _IMPOSED,
    **dict.fromkeys(FINISHED, _IMPOSED),
}
