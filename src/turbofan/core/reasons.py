"""Why something waits. The gates return these, and `turbofan why` shows the same ones."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct


class Blocker(StrEnum):
    PAUSED = "paused"
    NOT_SERVED = "not_served"
    NOT_DUE = "not_due"
    MAX_ACTIVE_RUNS = "max_active_runs"
    BACKFILL_LIMIT = "backfill_limit"
    BACKFILL_PAUSED = "backfill_paused"
    DEADLOCK = "deadlock"
    RUN_QUEUED = "run_queued"
    UPSTREAM = "upstream"
    DEPENDS_ON_PAST = "depends_on_past"
    RETRY_DELAY = "retry_delay"
    RESCHEDULE = "reschedule"
    DEFERRED = "deferred"
    AWAITING_INPUT = "awaiting_input"
    PROCESS_ENDING = "process_ending"
    POOL_FULL = "pool_full"
    POOL_MISSING = "pool_missing"
    POOL_TOO_SMALL = "pool_too_small"
    POOL_RATE = "pool_rate"
    BACK_OFF = "back_off"
    MAX_ACTIVE_TASKS = "max_active_tasks"
    MAX_ACTIVE_TIS_PER_DAG = "max_active_tis_per_dag"
    MAX_ACTIVE_TIS_PER_DAGRUN = "max_active_tis_per_dagrun"
    PARALLELISM = "parallelism"
    NO_WORKER = "no_worker"
    STARTING = "starting"


class Ref(Struct, frozen=True):
    """A run or, with a `task_id`, one of its task instances."""

    dag_id: str
    run_id: str
    task_id: str | None = None
    map_index: int = -1

    def __str__(self) -> str:
        if self.task_id is None:
            return self.run_id
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return f"{self.dag_id}.{self.task_id}{index}"


class Reason(Struct, frozen=True):
    kind: Blocker
    text: str
    """Completes a sentence about the waiter: "needs 2 slots of pool 'db'; ..."."""
    holders: tuple[Ref, ...] = ()
    """The first few of the runs or task instances that it waits for."""
    pool: str | None = None
    position: int | None = None
    """Its place in line, from 1."""
    until: datetime | None = None


class Waiter(Struct, frozen=True):
    ref: Ref
    state: str
    reason: Reason
    count: int = 1
    """How many instances of a mapped task wait for this kind of reason. `ref` is the first."""


def sentence(waiter: Waiter) -> str:
    ref = waiter.ref
    subject = ref.task_id or ("the run" if ref.run_id else "the DAG")
    if ref.map_index >= 0:
        subject += f"[{ref.map_index}]"
    if waiter.count > 1:
        subject += f" and {waiter.count - 1:,} more"
    state = "" if waiter.state in ("none", "") else f" ({waiter.state})"
    return f"{subject}{state}: {waiter.reason.text}"
