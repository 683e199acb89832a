"""What comes out of the core: changes to store, and commands to carry out once they are stored."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from turbofan.core.model import Attempt, Deferral, Instance, Pool, Run
from turbofan.core.states import TaskState


@dataclass(frozen=True, slots=True)
class LaunchAttempt:
    instance: Instance
    attempt: Attempt


@dataclass(frozen=True, slots=True)
class KillAttempt:
    attempt: Attempt


@dataclass(frozen=True, slots=True)
class RunTrigger:
    instance: Instance
    deferral: Deferral


@dataclass(frozen=True, slots=True)
class CancelTrigger:
    trigger_id: str
    by_user: bool


@dataclass(frozen=True, slots=True)
class Notify:
    """Run the callbacks and listeners of a run's state, or of a task instance's."""

    run: Run
    instance: Instance | None
    state: str
    cause: str
    try_number: int = 0
    """The try that ended. With no retry delay, the instance has gone on to the next."""
    is_mark: bool = False
    due: datetime | None = None
    """Only for an alarm: the time that the run has missed."""


Command = LaunchAttempt | KillAttempt | RunTrigger | CancelTrigger | Notify


@dataclass(frozen=True, slots=True)
class EndedTry:
    """A try that the next one is about to replace."""

    instance: Instance
    try_number: int
    state: TaskState
    cause: str
    start_date: datetime | None
    end_date: datetime | None
    is_cleared: bool
    """Otherwise it has just failed, and is retried."""


@dataclass(slots=True)
class Effects:
    instances: dict[Instance, None] = field(default_factory=dict)
    runs: dict[Run, None] = field(default_factory=dict)
    dropped: list[Instance] = field(default_factory=list)
    ended_tries: list[EndedTry] = field(default_factory=list)
    finished: list[Instance] = field(default_factory=list)
    queued_runs: list[Run] = field(default_factory=list)
    """New, or cleared after they had finished."""
    lost: list[Instance] = field(default_factory=list)
    """Their process ended while they ran, without a report."""
    started_runs: list[Run] = field(default_factory=list)
    finished_runs: list[Run] = field(default_factory=list)
    released_runs: list[Run] = field(default_factory=list)
    """Finished or deleted, with no process left, and no longer in memory."""
    commands: list[Command] = field(default_factory=list)
    paced_pools: list[Pool] = field(default_factory=list)
    """Those whose pace has changed."""

    def rows_by_run(self) -> dict[Run, "Effects"]:
        """The changes to store, for each run."""
        parts: defaultdict[Run, Effects] = defaultdict(Effects)
        for instance in self.instances:
            parts[instance.run].instances[instance] = None
        for run in self.runs:
            parts[run].runs[run] = None
        for instance in self.dropped:
            parts[instance.run].dropped.append(instance)
        for ended in self.ended_tries:
            parts[ended.instance.run].ended_tries.append(ended)
        return parts

    def __bool__(self) -> bool:
        rows = self.instances or self.runs or self.dropped or self.paced_pools
        return bool(rows or self.released_runs or self.commands)
